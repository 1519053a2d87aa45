"""Source photos in the form that the stereo kernels sample and score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geosplat.lanes import Lanes, Mask, clamp, floor, gather, maximum, sqrt, to_floats, to_ints
from geosplat.parallel import inline

NOISE_VARIANCE = 1.0
"""In grey levels squared. Added to each variance, so that flat patches correlate with nothing."""
UNSEEN_EVIDENCE = 0.04
"""About what unrelated patches score, so that leaving a source's image is neither rewarded nor punished."""


class Sources(NamedTuple):
    """The photos with which one reference photo is compared."""

    quads: np.ndarray
    """All their pixels in a row. Each int32 packs a pixel and its three lower right neighbours: one load per sample."""
    layouts: np.ndarray
    """For each photo: its offset in `quads`, width and height."""
    transfers: np.ndarray
    """For each photo: the matrix from the reference's (u, v, parallax, 1) to its own."""

    @classmethod
    def of(cls, greys: Sequence[np.ndarray], transfers: Sequence[np.ndarray]) -> "Sources":
        quads = []
        for grey in greys:
            padded = np.pad(grey, ((0, 1), (0, 1)), mode="edge").astype(np.uint32)
            quads.append(padded[:-1, :-1] | padded[:-1, 1:] << 8 | padded[1:, :-1] << 16 | padded[1:, 1:] << 24)
        offsets = np.cumsum([0] + [grey.size for grey in greys[:-1]])
        layouts = [(offset, grey.shape[1], grey.shape[0]) for offset, grey in zip(offsets, greys, strict=True)]
        packed = np.concatenate([quad.ravel() for quad in quads]).view(np.int32)
        return cls(packed, np.array(layouts, np.int32), np.array(transfers, np.float32))


@inline
def sample(sources: Sources, source: int, u: Lanes, v: Lanes, parallax: Lanes) -> tuple[Lanes, Mask]:
    """A source's grey level, less 128, at these points of the reference, and whether it has them in view."""
    m = sources.transfers[source]
    offset, width, height = sources.layouts[source, 0], sources.layouts[source, 1], sources.layouts[source, 2]
    zoom = 1.0 / (u * m[3, 0] + v * m[3, 1] + parallax * m[3, 2] + m[3, 3])
    x = (u * m[0, 0] + v * m[0, 1] + parallax * m[0, 2] + m[0, 3]) * zoom - 0.5
    y = (u * m[1, 0] + v * m[1, 1] + parallax * m[1, 2] + m[1, 3]) * zoom - 0.5
    clamped_x, clamped_y = clamp(x, 0.0, width - 1), clamp(y, 0.0, height - 1)
    in_view = (zoom > 0.0) & (abs(x - clamped_x) + abs(y - clamped_y) < 0.5)
    left, top = floor(clamped_x), floor(clamped_y)
    quad = gather(sources.quads, to_ints(top) * width + to_ints(left) + offset)
    across, down = clamped_x - left, clamped_y - top
    upper, lower = to_floats(quad & 255), to_floats(quad >> 16 & 255)
    upper += across * (to_floats(quad >> 8 & 255) - upper)
    lower += across * (to_floats(quad >> 24) - lower)
    return upper + down * (lower - upper) - 128.0, in_view


@inline
def evidence(mean: Lanes, mean_square: Lanes, covariance: Lanes, reference_variance: Lanes) -> Lanes:
    """The cube of the positive correlation. One good match outweighs any number of sources that are occluded."""
    variance = maximum(mean_square - mean * mean, 0.0)
    correlation = maximum(covariance / sqrt((variance + NOISE_VARIANCE) * (reference_variance + NOISE_VARIANCE)), 0.0)
    return correlation * correlation * correlation
