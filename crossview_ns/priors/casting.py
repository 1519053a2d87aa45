"""Depth from a height map. All rays of one azimuth cross the same profile, so one table serves a whole station."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from crossview_ns.priors.shots import AZIMUTHS, Shot, bearings, sample
from crossview_ns.priors.terrain import Terrain

FAR_M = 400.0
RANGES_M = np.concatenate([np.geomspace(0.05, 2, 8)[:-1], np.arange(2, 40, 0.3), np.geomspace(40, FAR_M, 190)]).astype(
    np.float32
)
RAISED_M = 2.5
"""What stands higher than this above the street is a building or a tree."""


@dataclass(frozen=True, eq=False)
class Profiles:
    """The terrain around a station, by azimuth and range, with heights relative to the camera."""

    top: Float[np.ndarray, "azimuths ranges"]
    measured: Bool[np.ndarray, "azimuths ranges"]

    @classmethod
    def around(cls, position: Float[np.ndarray, "3"], terrain: Terrain) -> "Profiles":
        steps = bearings() * np.array([1, -1], np.float32) / np.float32(terrain.pixel_m)
        start = terrain.pixels(position[:2].astype(np.float32))
        pixels = np.dstack([start[axis] + steps[:, axis, None] * RANGES_M for axis in range(2)])
        street, top = (sample(image, pixels) - np.float32(position[2]) for image in (terrain.street, terrain.top))
        measured = sample(np.pad(terrain.measured, 1).view(np.uint8), pixels + 1) > 0
        return cls(np.where(measured, top, street), measured)


class Horizon:
    """The steepest sight line so far at each range of each profile, sorted for look-up."""

    def __init__(self, heights: Float[np.ndarray, "azimuths ranges"]) -> None:
        self._heights = heights.ravel()
        # Slopes are squeezed between -1 and 1, so that an offset per azimuth makes one sorted list of them all.
        steepest = np.maximum.accumulate(heights / (RANGES_M + np.abs(heights)), axis=1)
        self._keys = (steepest + 2.0 * np.arange(AZIMUTHS)[:, None]).ravel()

    def first_hits(self, shot: Shot) -> Float[np.ndarray, "h w"]:
        """The range over the ground at which each pixel's ray meets the terrain, or inf."""
        count, azimuth, slope = len(RANGES_M), shot.azimuth.T, shot.slope.T
        found = np.searchsorted(self._keys, slope / (1 + np.abs(slope)) + 2.0 * azimuth) - azimuth * count
        after = np.clip(found, 1, count - 1)
        near, far, cell = RANGES_M[after - 1], RANGES_M[after], azimuth * count + after
        over, under = slope * near - self._heights[cell - 1], slope * far - self._heights[cell]
        share = np.clip(over / np.maximum(over - under, 1e-9), 0, 1)
        return np.ascontiguousarray(np.where(found < count, near + share * (far - near), np.inf).T)
