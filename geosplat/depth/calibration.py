"""HCS, GeoProp-GS's hierarchical calibration: fitting a monocular prediction to the depths that are known.

The paper's steps are a global scale and shift, a local field of residuals that fades with distance, and a median filter
near the border. We depart from it twice, because networks bend the ground by more than buildings rise from it, and
what is known may be a narrow strip. The scale is fitted to local relief, which such a warp hardly touches. And the
prediction's own ground is straightened, as far as the known depths show it to be warped rather than hilly.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from geosplat.depth.parallax import ParallaxFrame, disparity_from_depth
from geosplat.filling import pull_push

_CELLS = 10_000
_FEWEST_CELLS = 8
# Lengths are shares of the image's size, the square root of its area.
_RELIEF_REACH = 0.08
_RESIDUAL_REACH = 0.015
_FADE = 0.22
"""The paper's 100 px."""
_BORDER = 0.01
_GROUND_DEGREE = 5
_GROUND_QUANTILE = 0.2
_WARP_CAUTION = 4.0
"""Keeping a warp costs more than flattening a hill, which interpolation does too."""


@dataclass(frozen=True, eq=False)
class Calibrated:
    parallax: Float[np.ndarray, "h w"]
    scale: float
    """Disparity or depth per unit of the prediction. Zero if the known depths show no relation to it."""


def calibrate(
    prediction: Float[np.ndarray, "h w"], inverse: bool, frame: ParallaxFrame, known: Float[np.ndarray, "h w"]
) -> Calibrated | None:
    """Fit a prediction of inverse depth, or else of depth, to a map of known parallax that is NaN elsewhere.

    None if too little is known, or if the prediction is not finite.
    """
    rows, columns = cell_samples(np.isfinite(known), _CELLS)
    target = known[rows, columns].astype(np.float64)
    have = np.isfinite(target)
    if have.sum() < _FEWEST_CELLS or not np.isfinite(prediction).all():
        return None
    pixels = np.dstack([columns, rows]) + 0.5

    # An orthographic camera's depth has no origin to invert about, and its disparity is linear in depth.
    in_disparity = inverse or frame.camera.orthographic
    guess = prediction.astype(np.float64) * (1 if inverse else -1)
    depth = frame.depth(target, pixels)
    nearness = disparity_from_depth(frame.camera, depth) if in_disparity else -depth
    # In depth, the same error of measurement grows with the square of distance.
    precision = np.where(have, 1.0 if in_disparity else np.minimum((np.nanmedian(depth) / depth) ** 2, 1), 0.0)
    scale, shift, weight = _global_fit(guess[rows, columns], np.nan_to_num(nearness), precision)
    fitted = scale * guess + shift
    if frame.camera.orthographic:
        parallax = frame.parallax(-fitted)
    elif inverse:
        parallax = frame.parallax(1 / np.maximum(fitted, 1 / frame.far))
    else:
        parallax = frame.parallax(np.clip(-fitted, 0.1 * np.nanmin(depth), frame.far))

    level = frame.parallax(frame.depth(np.zeros_like(target), pixels), pixels)  # Zero, but for the sky.
    correction = _local_correction(parallax[rows, columns] - level, np.nan_to_num(target - level), weight)
    parallax += cv2.resize(correction, parallax.shape[::-1], interpolation=cv2.INTER_LINEAR)
    return Calibrated(_filter_border(parallax.astype(np.float32), known), scale)


def cell_samples(preferred: Bool[np.ndarray, "h w"], cells: int) -> tuple[Int[np.ndarray, "r c"], ...]:
    """The row and column of one pixel in each cell of a coarser grid: its middle, unless only others are preferred."""
    step = max(np.sqrt(preferred.size / cells), 1)
    grid = [max(round(length / step), 1) for length in preferred.shape]
    middles = [((np.arange(n) + 0.5) * length / n).astype(int) for n, length in zip(grid, preferred.shape, strict=True)]
    rows, columns = np.meshgrid(*middles, indexing="ij")
    v, u = np.nonzero(preferred)
    i, j = v * grid[0] // preferred.shape[0], u * grid[1] // preferred.shape[1]
    moved = ~preferred[rows, columns][i, j]
    rows[i[moved], j[moved]], columns[i[moved], j[moved]] = v[moved], u[moved]
    return rows, columns


def _global_fit(guess: np.ndarray, truth: np.ndarray, precision: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Scale and shift by reweighted least squares on departures from the local mean, and each cell's final weight."""
    have = precision > 0
    size = np.sqrt(guess.size)
    reach = max(_RELIEF_REACH * size, size / np.sqrt(have.sum()))
    both = np.dstack([guess - np.median(guess[have]), truth - np.median(truth[have])])
    trust = have.astype(np.float64)
    for _ in range(8):
        x, y = (both - _local_mean(both, trust * precision**2, reach))[have].T * precision[have]
        xx, xy, yy = trust[have] @ (x * x), trust[have] @ (x * y), trust[have] @ (y * y)
        scale = xy / xx if xy > 0 else 0.0
        error = np.abs(y - scale * x)
        trust[have] = 1 / (1 + (error / (4 * np.median(error) + 1e-30)) ** 2)
    if scale > 0:
        # Over flat ground the fit is to noise. Shrink it by its uncertainty, counting neighbouring cells as one.
        independent = cv2.resize(trust, None, fx=1 / 4, fy=1 / 4, interpolation=cv2.INTER_AREA) if size > 8 else trust
        explained = xy**2 / (xx * yy)
        scale *= max(1 - 9 * (1 - explained) / (explained * np.count_nonzero(independent)), 0)
    return float(scale), float(np.median((truth - scale * guess)[have])), trust


def _local_correction(fitted: np.ndarray, target: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """What to add to the global fit: the known residuals nearby, and far from them, the undoing of its warp."""
    have, size = weight > 0, np.sqrt(weight.size)
    ground = _ground_trend(fitted)
    drift = _local_mean((target - fitted)[..., None], weight, _RELIEF_REACH * size)[have, 0]
    warp, hills = _WARP_CAUTION * np.var(drift), np.var(ground[have] + drift)
    distant = -ground * warp / (warp + hills + 1e-12)
    distant += np.median((target - fitted - distant)[have])

    residual = target - fitted - distant
    # A lone false point is its own local mean, so the global fit could not tell it from a true one.
    sound = (weight > 0.5) & (np.abs(residual) <= 8 * np.median(np.abs(residual[have])))
    nearby = pull_push(_local_mean(residual[..., None], sound, _RESIDUAL_REACH * size), sound)[..., 0]
    distance = cv2.distanceTransform((~sound).view(np.uint8), cv2.DIST_L2, 3)
    return distant + nearby * np.exp(-distance / (_FADE * size))


def _local_mean(values: np.ndarray, weight: np.ndarray, sigma: float) -> np.ndarray:
    sums, side = np.dstack([values * weight[..., None], weight]), 2 * round(sigma) + 1
    for _ in range(3):
        sums = cv2.blur(sums, (side, side), borderType=cv2.BORDER_CONSTANT)
    return sums[..., :-1] / np.maximum(sums[..., -1:], 1e-12)


def _ground_trend(surface: np.ndarray) -> np.ndarray:
    """A polynomial that runs beneath what stands on the ground, by quantile regression."""
    v, u = np.meshgrid(*(np.linspace(-1, 1, length) for length in surface.shape), indexing="ij")
    orders = np.arange(_GROUND_DEGREE + 1)
    basis = np.polynomial.legendre.legvander2d(u, v, [_GROUND_DEGREE] * 2)
    basis = basis[..., np.add.outer(orders, orders).ravel() <= _GROUND_DEGREE]
    terms, heights = basis[::2, ::2].reshape(-1, basis.shape[-1]), surface[::2, ::2].ravel()
    weight = np.ones_like(heights)
    for _ in range(15):
        weighted = terms.T * weight
        coefficients = np.linalg.solve(weighted @ terms + 1e-6 * np.eye(len(weighted)), weighted @ heights)
        above = heights - terms @ coefficients
        weight = np.where(above > 0, _GROUND_QUANTILE, 1 - _GROUND_QUANTILE) / np.maximum(np.abs(above), 0.3)
    return basis @ coefficients


def _filter_border(parallax: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Networks' padding spoils the outermost pixels. Take medians there, unless the known ones say that it harms."""
    width = max(round(_BORDER * np.sqrt(parallax.size)), 1)
    border = np.ones(parallax.shape, bool)
    border[width:-width, width:-width] = False
    v, u = np.nonzero(border)
    # Windows of 5 x 5 spaced samples, moved inward so that they lie within the image.
    offsets = np.arange(-2, 3) * max(width // 2, 1)
    rows, columns = (
        np.clip(np.clip(index, offsets[-1], length - 1 - offsets[-1])[:, None] + offsets, 0, length - 1)
        for index, length in zip((v, u), parallax.shape, strict=True)
    )
    medians = np.median(parallax[rows[:, :, None], columns[:, None]], axis=(1, 2))
    if np.nansum(np.abs(medians - known[border])) <= np.nansum(np.abs(parallax[border] - known[border])):
        parallax[border] = medians
    return parallax
