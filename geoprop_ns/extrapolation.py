"""The weight-free inpainter: it continues what the photos show into the holes.

Each hole pixel looks along many directions to the nearest known pixels, and trusts a direction the more, the less the
picture varies along it. So roads, shores and field edges run on, and fade into the regional mean with distance. Fine
grain is then borrowed from known ground of like colour nearby.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numba import prange
from scipy.ndimage import distance_transform_edt

from geoprop_ns.horizon import Backdrop
from geosplat.camera import Camera
from geosplat.filling import distance_from, pull_push
from geosplat.parallel import kernel, launch, routine

_ANGLES = np.linspace(0, 2 * np.pi, 40, endpoint=False)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_SAMPLES = 8
_CELLS = 280
"""Lines are followed on a copy with this long a side."""
_REACH_CELLS = 90.0
_GRAIN_SIGMA_PX = 1.5
_GRAIN_LIMIT = 0.05
_GRAIN_BLOCK_PX = 8
_DONOR_TRIALS = 8


@dataclass(frozen=True)
class Extrapolator:
    backdrop: Backdrop

    def inpaint(
        self, rgb: Float[np.ndarray, "h w 3"], holes: Bool[np.ndarray, "h w"], camera: Camera
    ) -> Float[np.ndarray, "h w 3"]:
        expected, sky = self.backdrop.draw(camera)
        ground, excess = ~holes & ~sky, rgb - expected
        filled = expected + _extended(excess, ground)
        filled += _borrowed_grain(rgb, ground, filled)
        if sky.any():
            filled[sky] = (expected + pull_push(excess, sky & ~holes))[sky]
        return np.where(holes[..., None], np.clip(filled, 0, 1), rgb)


@routine
def _known_at(distance: np.ndarray, x: float, y: float) -> float:
    """The distance to a known pixel, or -1 off the image."""
    return distance[int(y), int(x)] if 0 <= x < distance.shape[1] and 0 <= y < distance.shape[0] else -1.0


@routine
def _look_along(rgb: np.ndarray, distance: np.ndarray, x: float, y: float, way: np.ndarray, total: np.ndarray) -> None:
    """Add the colour that this direction suggests, and the trust in it, to `total`."""
    gap, ahead = 0.0, _known_at(distance, x, y)
    while ahead > 0:
        gap += max(ahead - 0.5, 0.7, 0.03 * gap)
        ahead = _known_at(distance, x + gap * way[0], y + gap * way[1])
    if ahead < 0:
        return
    weights = red = green = blue = squares = 0.0
    for index in range(_SAMPLES):
        reach = gap + index * (4 + 1.4 * gap) / _SAMPLES
        if _known_at(distance, x + reach * way[0], y + reach * way[1]) == 0:
            colour, weight = rgb[int(y + reach * way[1]), int(x + reach * way[0])], 1 / (1 + 0.8 * index)
            red, green, blue = red + weight * colour[0], green + weight * colour[1], blue + weight * colour[2]
            weights, squares = weights + weight, squares + weight * (colour[0] ** 2 + colour[1] ** 2 + colour[2] ** 2)
        else:
            squares += 4e-4
    variance = max(squares / weights - (red * red + green * green + blue * blue) / weights**2, 0.0)
    trust = 1 / ((variance + 1e-4) * (gap + 0.5))
    for channel, value in enumerate((red, green, blue, weights)):
        total[channel] += trust * value / weights


@kernel
def _continue_lines(rgb: np.ndarray, distance: np.ndarray, reach: float, totals: np.ndarray) -> None:
    for y in prange(len(distance)):
        for x in range(distance.shape[1]):
            if 0 < distance[y, x] < reach:
                for direction in range(len(_DIRECTIONS)):
                    _look_along(rgb, distance, x + 0.5, y + 0.5, _DIRECTIONS[direction], totals[y, x])


def _weighted(rgb: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.dstack([rgb * known[..., None], known]).astype(np.float32)


def _mean(weighted: np.ndarray) -> np.ndarray:
    return weighted[..., :3] / np.maximum(weighted[..., 3:], 1e-20)


def _extended(rgb: np.ndarray, known: np.ndarray) -> np.ndarray:
    zoom = min(_CELLS / max(known.shape), 1)
    small = cv2.resize(_weighted(rgb, known), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    colours, seen = _mean(small), small[..., 3] > 0.3
    if not seen.any():
        return np.zeros_like(rgb)
    distance, totals = distance_from(seen), np.zeros((*seen.shape, 4))
    launch(_continue_lines, colours, distance, _REACH_CELLS, totals)
    regional = pull_push(colours, seen, grip=0.5)
    share = np.maximum(1 - distance / _REACH_CELLS, 0) ** 2 * (totals[..., 3] > 0)
    lines = (regional + share[..., None] * (_mean(totals) - regional)).astype(np.float32)
    # Far from what is known, the separate directions would show as rays.
    lines += np.minimum(distance / 15, 1)[..., None] * (cv2.GaussianBlur(lines, (0, 0), 2) - lines)
    return cv2.resize(lines, known.shape[::-1], interpolation=cv2.INTER_LINEAR)


def _borrowed_grain(rgb: np.ndarray, known: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """Each block takes the fine detail of the one, of a few known blocks nearby, whose colour is most like its own."""
    block, (height, width) = _GRAIN_BLOCK_PX, known.shape
    size = (-(-width // block), -(-height // block))
    padding = ((0, size[1] * block - height), (0, size[0] * block - width), (0, 0))
    weighted = _weighted(rgb, known)
    grain = (rgb - _mean(cv2.GaussianBlur(weighted, (0, 0), _GRAIN_SIGMA_PX))) * known[..., None]
    means, wanted = (cv2.resize(np.pad(x, padding), size, interpolation=cv2.INTER_AREA) for x in (weighted, filled))
    donors = means[..., 3] > 0.95
    if not donors.any():
        return np.zeros_like(rgb)
    distance, nearest = distance_transform_edt(~donors, return_indices=True)
    scatter = np.random.default_rng(0).normal(size=(2, _DONOR_TRIALS, *donors.shape)) * (1.5 + 0.5 * distance)
    rows, columns = (np.clip(nearest[k] + scatter[k], 0, donors.shape[k] - 1).astype(int) for k in range(2))
    rows, columns = nearest[:, rows, columns]
    best = np.square(means[rows, columns, :3] - wanted).sum(axis=-1).argmin(axis=0)[None]
    blocks = np.pad(np.clip(grain, -_GRAIN_LIMIT, _GRAIN_LIMIT), padding).reshape(size[1], block, size[0], block, 3)
    chosen = blocks[np.take_along_axis(rows, best, 0)[0], :, np.take_along_axis(columns, best, 0)[0]]
    return chosen.swapaxes(1, 2).reshape(size[1] * block, size[0] * block, 3)[:height, :width]
