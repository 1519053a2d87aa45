"""Depth for the pixels that stereo could not measure, without any learned prior."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from geosplat.filling import smooth_within_edges

_NEAR_REACH = 0.03
_FAR_REACH = 0.2
"""In image sizes. The far reach counts only where the near one finds next to nothing."""
_FAR_WEIGHT = 0.03
_GROUND_WEIGHT = 1e-4
_CONTRAST = 4.0
_GUIDE_BLUR_PX = 0.7


def interpolate_parallax(
    parallax: Float[np.ndarray, "h w"], rgb: UInt8[np.ndarray, "h w 3"]
) -> Float[np.ndarray, "h w"]:
    """Replace NaN by the known values nearby that no edge of the photo cuts off, and far from any, by the ground."""
    known = np.isfinite(parallax)
    values, size = np.dstack([np.where(known, parallax, 0), known]), np.sqrt(parallax.size)
    guide = cv2.GaussianBlur(rgb, (0, 0), _GUIDE_BLUR_PX)
    near, far = (smooth_within_edges(values, guide, reach * size, _CONTRAST) for reach in (_NEAR_REACH, _FAR_REACH))
    total = near + _FAR_WEIGHT * far
    return np.where(known, parallax, total[..., 0] / (total[..., 1] + _GROUND_WEIGHT))
