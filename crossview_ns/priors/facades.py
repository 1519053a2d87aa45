"""How far away the things around a station stand, where no DSM says."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import median_filter

from crossview_ns.priors.casting import FAR_M
from crossview_ns.priors.shots import AZIMUTHS, Shot
from crossview_ns.priors.tune import T

_POLE_AZIMUTHS = 31


def seen_skyline(
    shots: Sequence[Shot], skies: Sequence[np.ndarray]
) -> tuple[Float[np.ndarray, " azimuths"], Bool[np.ndarray, " azimuths"]]:
    """The slope below which photos from one spot show no sky, and whether they show any above it. NaN if unseen."""
    lowest, highest = np.full(AZIMUTHS, np.inf, np.float32), np.full(AZIMUTHS, -np.inf, np.float32)
    for shot, sky in zip(shots, skies, strict=True):
        solid = shot.view.usable & ~sky
        np.minimum.at(lowest, shot.azimuth[sky], shot.slope[sky])
        np.maximum.at(highest, shot.azimuth[solid], shot.slope[solid])
    seen = np.isfinite(highest)
    if not seen.any():
        return np.full(AZIMUTHS, np.nan), seen
    # A small photo has fewer columns than there are azimuths.
    known = np.flatnonzero(seen)
    nearest = known[np.rint(np.interp(np.arange(AZIMUTHS), known, np.arange(len(known)))).astype(int)]
    gap = np.abs(nearest - np.arange(AZIMUTHS)) * (2 * np.pi / AZIMUTHS) * min(shot.view.camera.fx for shot in shots)
    return np.where(gap < 2, np.minimum(lowest, highest)[nearest], np.nan), np.isfinite(lowest)[nearest] & (gap < 2)


def guess_ranges(skyline: Float[np.ndarray, " azimuths"]) -> Float[np.ndarray, " azimuths"]:
    """The distance at which a building of typical height would make this skyline."""
    seen = np.isfinite(skyline)
    if not seen.any():
        return np.full(AZIMUTHS, FAR_M)
    slope = np.interp(np.arange(AZIMUTHS), np.flatnonzero(seen), skyline[seen], period=AZIMUTHS)
    slope = median_filter(slope, _POLE_AZIMUTHS, mode="wrap")
    return np.minimum(T("H", 18.0) / np.maximum(slope, 1e-3), FAR_M)
