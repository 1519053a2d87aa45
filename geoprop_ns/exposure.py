"""Each photo's exposure, relative to the others.

White balance is left alone: grass changes hue with the direction of view, and would tint all else in a photo.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float

from geoprop_ns.surface import Surface

_STRIDE = 8
_SAME_SURFACE = 3.0
"""In parallax."""
_DOUBT = 0.3
"""The weight that holds each gain at 1, where a pair of photos that overlap wholly has weight 1."""


def relative_exposures(surfaces: Sequence[Surface]) -> Float[np.ndarray, "photos"]:
    """The gain of each photo that best explains how differently they show the same measured points."""
    blurred = [cv2.blur(surface.view.rgb, (5, 5)) for surface in surfaces]
    normal, target = _DOUBT * np.eye(len(surfaces)), np.zeros(len(surfaces))
    for i, surface in enumerate(surfaces):
        measured = surface.measured[::_STRIDE, ::_STRIDE]
        points, colours = surface.points(_STRIDE)[measured], blurred[i][::_STRIDE, ::_STRIDE][measured]
        for j, other in enumerate(surfaces):
            if j == i:
                continue
            seen = other.sight(points)
            ours, theirs = colours[seen.indices], blurred[j][seen.pixels]
            unclipped = (np.minimum(ours, theirs).min(axis=1) > 8) & (np.maximum(ours, theirs).max(axis=1) < 250)
            shared = unclipped & (np.abs(seen.lead) < _SAME_SURFACE)
            if shared.any():
                weight = shared.sum() / measured.size
                normal[np.ix_([i, j], [i, j])] += weight * np.array([[1, -1], [-1, 1]])
                target[[i, j]] += weight * np.array([1, -1]) * np.median(np.log(ours[shared] / theirs[shared]))
    return np.exp(np.linalg.solve(normal, target))
