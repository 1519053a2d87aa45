"""Spreading known values over the unknown parts of an image."""

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from numba import prange

from geosplat.parallel import kernel, launch, routine


def distance_from(known: Bool[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
    """Each pixel's distance to the nearest known one; huge if there is none."""
    return cv2.distanceTransform((~known).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


def pull_push(image: Float[np.ndarray, "h w c"], weight: Float[np.ndarray, "h w"], grip: float = 2.0) -> np.ndarray:
    """Keep pixels of weight 1, and give those of weight 0 a mean over an area that grows with their distance.

    A higher `grip` lets the nearest known pixels hold on for longer. Zeros if nothing is known.
    """
    weight = weight.astype(np.float32)
    levels: list[np.ndarray] = [
        np.dstack([np.where(weight[..., None] > 0, image, 0) * weight[..., None], weight]).astype(np.float32)
    ]
    while max(levels[-1].shape[:2]) > 1:
        levels.append(cv2.pyrDown(levels[-1]))
    filled = levels[-1][..., :-1] / np.maximum(levels[-1][..., -1:], 1e-12)
    for depth, level in reversed(list(enumerate(levels[:-1]))):
        known = level[..., -1:]
        mean = level[..., :-1] / np.maximum(known, 1e-12)
        coarse = cv2.pyrUp(filled, dstsize=level.shape[1::-1]).reshape(mean.shape)
        filled = coarse + np.minimum(known * (grip if depth else 1.0), 1) * (mean - coarse)
    return filled


@routine
def _relax_line(values: np.ndarray, links: np.ndarray, stiffness: float, carry: np.ndarray) -> None:
    """Solve the tridiagonal system that ties each sample to its old value, and to the next by its link."""
    length, channels = values.shape
    before = 0.0
    for index in range(length):
        after = stiffness * links[index] if index < length - 1 else 0.0
        pivot = 1 / (1 + after + (before * (1 - carry[index - 1]) if index else 0.0))
        carry[index] = after * pivot
        for channel in range(channels):
            values[index, channel] = (values[index, channel] + before * values[max(index - 1, 0), channel]) * pivot
        before = after
    for index in range(length - 2, -1, -1):
        for channel in range(channels):
            values[index, channel] += carry[index] * values[index + 1, channel]


@kernel
def _relax_rows(values: np.ndarray, links: np.ndarray, stiffness: float) -> None:
    for row in prange(len(values)):
        _relax_line(values[row], links[row], stiffness, np.empty(values.shape[1]))


def smooth_within_edges(
    values: Float[np.ndarray, "h w c"], guide: UInt8[np.ndarray, "h w 3"], reach_px: float, contrast: float
) -> Float[np.ndarray, "h w c"]:
    """Blur by about `reach_px` where the guide is flat, and less across steps of more than `contrast` levels.

    This is the fast global smoother of Min et al. (2014).
    """
    colours = guide.astype(np.float32)
    links = [
        np.ascontiguousarray(np.exp(-np.linalg.norm(np.diff(image, axis=1), axis=2) / contrast) + 1e-5)
        for image in (colours, colours.swapaxes(0, 1))
    ]
    values = values.astype(np.float64)
    for share in (16 / 42, 4 / 42, 1 / 42):
        for direction in links:
            values = np.ascontiguousarray(values)
            launch(_relax_rows, values, direction, float(share * reach_px**2))
            values = values.swapaxes(0, 1)
    return values
