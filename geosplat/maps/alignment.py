"""Finding where one top-down picture lies in another, and knowing when the pictures do not say.

Transforms are 3 x 3 and act on OpenCV's pixel coordinates, in which the first pixel's centre is (0, 0).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, starmap

import cv2
import numpy as np
from jaxtyping import Float

from geosplat.maps.warp import Weighted, unweighted, weighted

_SEARCH_SIDE_PX = 160
_TURNS_DEG = (-5.0, -2.5, 0.0, 2.5, 5.0)
_ZOOMS = (0.92, 0.96, 1.0, 1.04, 1.08)
_FEWEST_PIXELS = 400
_LEAST_SIGNIFICANCE = 7.0
"""In standard deviations of the score at wrong offsets. The best of all wrong candidates reaches about 5."""
_MOST_AMBIGUITY = 0.75
"""The next peak's share of the best. Rows of crops and straight roads match at many offsets."""
_SIMILARITY_GAIN = 1.1
"""How much better the pictures must correlate for rotation and scale to be believed."""
_PEAK_RADIUS_PX = 4


@dataclass(frozen=True, eq=False)
class Alignment:
    layer_from_scene: Float[np.ndarray, "3 3"]
    correlation: float
    """Of the two pictures' fine detail, once aligned."""


def align(scene: Weighted, layer: Weighted, reach_px: float) -> Alignment | None:
    """The shift of at most `reach_px`, with rotation and scale if they clearly help, between two one-band pictures.

    Brightness and contrast may differ in any smooth way. None if no offset stands out.
    """
    levels = [(_detail(scene), _detail(layer))]
    while max(scene.shape[:2]) > 1.5 * _SEARCH_SIDE_PX and scene[..., 1].sum() > 40 * _FEWEST_PIXELS:
        scene, layer = cv2.pyrDown(scene), cv2.pyrDown(layer)
        levels.append((_detail(scene), _detail(layer)))
    start = _search(*levels[-1], max(round(reach_px / 2 ** (len(levels) - 1)), 2 * _PEAK_RADIUS_PX))
    if start is None:
        return None
    full = _refine(levels, start, np.eye(4))
    # The shift that agrees with the similarity at the middle of the scene.
    middle = np.append(_middle(levels[-1][0]), 1)
    start = np.column_stack([np.eye(3)[:, :2], start @ middle - middle * (1, 1, 0)])
    shift = _refine(levels, start, np.eye(4)[:, :2])
    return full if full.correlation > _SIMILARITY_GAIN * max(shift.correlation, 0) else shift


def moved(image: np.ndarray, image_from_result: Float[np.ndarray, "3 3"], size: Sequence[int]) -> np.ndarray:
    """An image interpolated linearly onto another grid of (width, height), and zero beyond its edges."""
    return cv2.warpAffine(image, image_from_result[:2], size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def _detail(image: Weighted) -> Weighted:
    """Band-passed and of even contrast, so that no bright roof or deep shadow outvotes the rest."""
    _, valid = unweighted(image)

    def mean(values: np.ndarray, sigma_px: float) -> np.ndarray:
        total = cv2.GaussianBlur(weighted(values[..., None], valid), (0, 0), sigma_px, borderType=cv2.BORDER_CONSTANT)
        return total[..., 0] / np.maximum(total[..., 1], 1e-6)

    values = unweighted(image)[0][..., 0]
    band = mean(values, 0.6) - mean(values, 1.5)
    contrast = np.sqrt(mean(band**2, 3.0))
    floor = 0.5 * np.median(contrast[valid]) + 1e-4 if valid.any() else 1.0
    # Both pictures' borders would look alike to the filter.
    inner = cv2.erode(valid.astype(np.uint8), np.ones((3, 3), np.uint8), borderValue=(0,)) > 0
    return weighted((band / (contrast + floor))[..., None], inner)


def _middle(image: Weighted) -> Float[np.ndarray, "2"]:
    return np.argwhere(image[..., 1] > 0).mean(axis=0)[::-1]


def _search(scene: Weighted, layer: Weighted, reach_px: int) -> Float[np.ndarray, "3 3"] | None:
    """Masked correlation at every whole offset, for a few rotations and scales."""
    if (scene[..., 1] > 0).sum() < _FEWEST_PIXELS:
        return None
    padded = cv2.copyMakeBorder(layer, reach_px, reach_px, reach_px, reach_px, cv2.BORDER_CONSTANT)
    detail, known = cv2.split(padded)
    middle = tuple(_middle(scene))

    def trial(turn_deg: float, zoom: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        turn = np.vstack([cv2.getRotationMatrix2D(middle, turn_deg, zoom), [0, 0, 1]])
        pattern, seen = cv2.split(moved(scene, np.linalg.inv(turn), scene.shape[1::-1]))
        overlap = cv2.matchTemplate(known, seen, cv2.TM_CCORR)
        # Dividing by the root of the overlap gives chance matches the same spread at every offset.
        scores = cv2.matchTemplate(detail, pattern, cv2.TM_CCORR) / np.sqrt(np.maximum(overlap, _FEWEST_PIXELS))
        return scores, overlap >= _FEWEST_PIXELS, turn

    scores, enough, turn = max(starmap(trial, product(_TURNS_DEG, _ZOOMS)), key=lambda result: result[0].max())
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    rows, columns = np.indices(scores.shape)
    elsewhere = scores[enough & (np.hypot(rows - row, columns - column) > _PEAK_RADIUS_PX)]
    inside = min(row, column) > 0 and max(row, column) < 2 * reach_px
    if not (inside and enough[row, column] and len(elsewhere) > 50):
        return None
    peak, chance = scores[row, column], 1.4826 * np.median(np.abs(elsewhere))
    if peak <= _LEAST_SIGNIFICANCE * chance or elsewhere.max() > _MOST_AMBIGUITY * peak:
        return None
    turn[:2, 2] += column - reach_px, row - reach_px
    return turn


def _refine(levels: list[tuple[Weighted, Weighted]], start: np.ndarray, free: Float[np.ndarray, "4 n"]) -> Alignment:
    """Robust Gauss-Newton from the coarsest level to the finest, over combinations of (x, y, scale, rotation)."""
    transform = start.copy()
    for index, (scene, layer) in enumerate(reversed(levels)):
        if index:
            transform[:2, 2] *= 2
        usable = cv2.erode(scene[..., 1], np.ones((3, 3), np.uint8)) > 0.99
        middle = _middle(scene)
        x, y = (np.argwhere(usable)[:, ::-1] - middle).T
        along_y, along_x = (slope[usable] for slope in np.gradient(scene[..., 0]))
        jacobian = np.column_stack([along_x, along_y, along_x * x + along_y * y, along_y * x - along_x * y]) @ free
        target = scene[usable, 0]
        for _ in range(20):
            values, known = moved(layer, transform, scene.shape[1::-1])[usable].T
            known = known > 0.99
            energy = max(float(target[known] @ target[known]), 1e-9)
            gain = max(float(values[known] @ target[known]) / energy, 0.2)
            correlation = float(
                values[known] @ target[known] / np.sqrt(energy * (values[known] @ values[known]) + 1e-9)
            )
            error = values - gain * target
            trust = known / (1 + (error / (2 * np.median(np.abs(error[known])) + 1e-6)) ** 2)
            trusted = jacobian.T * trust
            dx, dy, grow, turn = -free @ np.linalg.lstsq(gain * trusted @ jacobian, trusted @ error, rcond=None)[0]
            step = np.array([[1 + grow, -turn, dx], [turn, 1 + grow, dy], [0, 0, 1]])
            step[:2, 2] += middle - step[:2, :2] @ middle
            transform = transform @ step
            if np.hypot(dx, dy) + np.hypot(grow, turn) * np.abs(x).max() < 0.01:
                break
    return Alignment(transform, correlation)
