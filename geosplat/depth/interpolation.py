"""Depth for the pixels that stereo could not measure, without any learned prior."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from geosplat.filling import distance_from, smooth_within_edges

_PASSES = ((0.03, 1.0), (0.2, 0.03))
"""Each pass's reach in image sizes, and its weight."""
_CONTRAST = 4.0
_BLUR_DISTANCE = 0.25
"""In image sizes. This far from anything known, the photo's edges say little about depth, and are smoothed over."""
_GROUND_WEIGHT = 1e-4


def interpolate_parallax(
    parallax: Float[np.ndarray, "h w"], rgb: UInt8[np.ndarray, "h w 3"]
) -> Float[np.ndarray, "h w"]:
    """Replace NaN by the known values nearby that no edge of the photo cuts off, and far from any, by the ground."""
    known = np.isfinite(parallax)
    values, size = np.dstack([np.where(known, parallax, 0), known]), np.sqrt(parallax.size)
    guide, total = cv2.GaussianBlur(rgb, (0, 0), 0.7), np.zeros(values.shape)
    for reach, weight in _PASSES:
        total += weight * smooth_within_edges(values, guide, reach * size, _CONTRAST)
    sharp = total[..., 0] / (total[..., 1] + _GROUND_WEIGHT)
    smooth = cv2.blur(sharp, (int(0.1 * size) | 1,) * 2)
    remoteness = np.minimum(distance_from(known) / (_BLUR_DISTANCE * size), 1)
    return np.where(known, parallax, sharp + remoteness**2 * (smooth - sharp))
