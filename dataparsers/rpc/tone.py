"""From a sensor's levels to 8 bits, so that the same ground looks alike in every image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float, UInt8

from dataparsers.rpc.view import SatelliteView
from geosplat.errors import InputError

_VIEWS_KEPT = 8
_CLIPPED_PERCENT = 0.1
_GAMMA = 1.5
"""Sensor levels are linear in light. A screen's full 2.2 would wash out ground that haze has already lifted."""


@dataclass(frozen=True, eq=False)
class _Exposure:
    """The statistics of each band of one image."""

    middle: Float[np.ndarray, "bands"]
    spread: Float[np.ndarray, "bands"]
    ends: Float[np.ndarray, "2 bands"]
    """The darkest and brightest levels, in spreads from the middle."""

    @classmethod
    def of(cls, levels: Float[np.ndarray, "pixels bands"]) -> "_Exposure":
        percents = [_CLIPPED_PERCENT, 20, 50, 80, 100 - _CLIPPED_PERCENT]
        darkest, low, middle, high, brightest = np.percentile(levels, percents, axis=0)
        spread = np.maximum(high - low, 0.01 * (brightest - darkest) + np.finfo(np.float32).tiny)
        return cls(middle, spread, (np.array([darkest, brightest]) - middle) / spread)


class Darkroom:
    """Makes working images. Only the training images decide what is black and white."""

    def __init__(self, training: Sequence[SatelliteView]) -> None:
        self._exposed = lru_cache(_VIEWS_KEPT)(_exposed)
        self._keeps_levels = all(view.image.eight_bit for view in training)
        ends = np.array([self._exposed(view)[2].ends for view in training])
        # Medians, so that cloud or glint in a few images does not darken the rest.
        self._black, self._white = np.median(ends[:, 0], axis=0), np.percentile(ends[:, 1], 50, axis=0, method="lower")

    def develop(self, view: SatelliteView) -> tuple[UInt8[np.ndarray, "h w 3"], Bool[np.ndarray, "h w"]]:
        """The image, and where it has data."""
        levels, valid, exposure = self._exposed(view)
        if not (self._keeps_levels and view.image.eight_bit):
            spreads = (levels - exposure.middle) / exposure.spread
            linear = (spreads - self._black) / np.maximum(self._white - self._black, 1e-6)
            levels = 255 * np.clip(linear, 0, 1) ** (1 / _GAMMA)
        return np.broadcast_to(np.clip(np.rint(levels), 0, 255), (*valid.shape, 3)).astype(np.uint8), valid


def _exposed(view: SatelliteView) -> tuple[np.ndarray, np.ndarray, _Exposure]:
    levels, valid = view.levels()
    if not valid.any():
        raise InputError(f"{view.image.path} has no data in the area. Move it out of the folder, or move --area.")
    return levels, valid, _Exposure.of(levels[valid])
