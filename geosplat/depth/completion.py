"""Depth for every pixel: measured where possible, and elsewhere from whichever guess proves better."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from geosplat.depth.calibration import calibrate, cell_samples
from geosplat.depth.interpolation import interpolate_parallax
from geosplat.depth.monocular import DepthPrior
from geosplat.depth.parallax import ParallaxFrame

_FOLDS = 3
_TRIAL_CELLS = 20_000
_MARGIN = 0.85
"""The share of interpolation's error that the prior must stay under, since a narrow win may be luck."""


@dataclass(frozen=True, eq=False)
class Completion:
    depth: Float[np.ndarray, "h w"]
    prior_kept: bool
    prior_error: float | None = None
    """Mean error on withheld regions, in parallax: about pixels' sizes of height. None if no trial was possible."""
    interpolation_error: float | None = None


def complete_depth(
    rgb: UInt8[np.ndarray, "h w 3"],
    frame: ParallaxFrame,
    measured_depth: Float[np.ndarray, "h w"],
    prior: DepthPrior | None,
    *,
    samples: tuple[Float[np.ndarray, "n 2"], Float[np.ndarray, "n"]] | None = None,
    always: bool = False,
) -> Completion:
    """Keep the measured depths, and replace the NaN between them.

    They come from the calibrated prior if it predicts withheld depths better than interpolation, or if `always`; but
    never when next to nothing is known to calibrate it on. `samples` are further known points, as `Relief.samples`.
    """
    measured = np.isfinite(measured_depth)
    if measured.all():
        return Completion(measured_depth.astype(np.float32), False)
    dense = np.where(measured, frame.parallax(measured_depth), np.nan)
    known = dense.copy()
    if samples is not None:
        inside = frame.camera.contains(samples[0], np.ones(len(samples[0])))
        u, v = samples[0][inside].astype(int).T
        known[v, u] = np.where(measured[v, u], known[v, u], samples[1][inside])
    # Interpolation would spread a false point far and wide, so it gets the samples only if there is nothing else.
    spread = dense if measured.any() else known

    parallax, errors = None, None
    if prior is not None and np.isfinite(known).any():
        prediction = prior.predict(rgb)
        if calibrated := calibrate(prediction, prior.inverse, frame, known):
            errors = _trial(rgb, frame, known, spread, prediction, prior.inverse)
            if always or (errors and calibrated.scale > 0 and errors[0] < _MARGIN * errors[1]):
                parallax = calibrated.parallax
    depth = frame.depth(interpolate_parallax(spread, rgb) if parallax is None else parallax)
    depth = np.where(measured, measured_depth, depth).astype(np.float32)
    return Completion(depth, parallax is not None, *(errors or ()))


def _trial(
    rgb: np.ndarray, frame: ParallaxFrame, known: np.ndarray, spread: np.ndarray, prediction: np.ndarray, inverse: bool
) -> tuple[float, float] | None:
    """The mean errors of the prior and of interpolation, when each part of what is known is guessed from the rest."""
    have = np.isfinite(known)
    cells = cell_samples(have, _TRIAL_CELLS)
    small_rgb = cv2.resize(rgb, cells[0].shape[::-1], interpolation=cv2.INTER_AREA)
    folds = _folds(have)
    errors = []
    for withheld in (folds == fold for fold in range(_FOLDS)):
        if not (calibrated := calibrate(prediction, inverse, frame, np.where(withheld, np.nan, known))):
            return None
        interpolated = interpolate_parallax(np.where(withheld, np.nan, spread)[cells], small_rgb)
        guesses = np.stack([calibrated.parallax[cells], interpolated])
        errors.append(np.abs(guesses - known[cells])[:, (withheld & have)[cells]])
    prior_error, interpolation_error = np.hstack(errors).mean(axis=1)
    return float(prior_error), float(interpolation_error)


def _folds(have: Bool[np.ndarray, "h w"]) -> Int[np.ndarray, "h w"]:
    """Deal out bands across the known area, so wide that their pixels lie as far from the rest as unknown pixels do.

    On scattered samples interpolation would always win. With little overlap, each fold is one band.
    """
    distance = cv2.distanceTransform((~have).view(np.uint8), cv2.DIST_L2, 3)[~have]
    # Weighted by itself, distance is ruled by large areas and not by specks. In a band it then averages a third.
    width = max(3 * np.sum(distance**2) / max(np.sum(distance), 1), 0.05 * np.sqrt(have.size))
    points = np.argwhere(have)
    points = points[:: len(points) // 2000 + 1]
    axis = np.linalg.eigh(np.cov(points.T))[1][:, -1]
    along = axis[0] * np.arange(have.shape[0])[:, None] + axis[1] * np.arange(have.shape[1])
    bands = max(round(np.ptp(points @ axis) / width), _FOLDS)
    return np.digitize(along, np.quantile(points @ axis, np.arange(1, bands) / bands)) % _FOLDS
