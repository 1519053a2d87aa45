"""Haze and sky: what colour to expect at each angle above or below the horizon."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import gaussian_filter1d

from geosplat.camera import Camera
from geosplat.capture import View

_BINS_PER_DEGREE = 4
_HAZE_DEG = 15
"""Farther below the horizon than this, colour depends on the ground and not on the angle."""
_BINS = (_HAZE_DEG + 90) * _BINS_PER_DEGREE
_PALE_SKY = (0.82, 0.89, 0.96)
_FLAT_LEVELS = 3.0
"""The mean difference in grey level between a pixel and its neighbours below which it may be sky."""


def elevations_deg(camera: Camera, up: Float[np.ndarray, "3"], stride: int = 1) -> Float[np.ndarray, "h w"]:
    """How far above the horizon each pixel looks."""
    lean = 0.0 if camera.orthographic else 1.0
    x = (lean * (np.arange(0.5, camera.width, stride) - camera.cx) / camera.fx).astype(np.float32)
    y = (lean * (np.arange(0.5, camera.height, stride) - camera.cy) / camera.fy).astype(np.float32)[:, None]
    a, b, c = (up @ camera.world_from_camera[:3, :3]).tolist()
    return np.degrees(np.arcsin(np.clip((a * x + (b * y + c)) / np.sqrt(x * x + (y * y + 1)), -1, 1)))


def find_sky(view: View, up: Float[np.ndarray, "3"]) -> Bool[np.ndarray, "h w"]:
    """The bright, smooth regions above the horizon that reach the picture's edge, as a pale wall seldom does."""
    if elevations_deg(view.camera, up, 8).max() < -2:
        return np.zeros(view.rgb.shape[:2], bool)
    grey = cv2.cvtColor(view.rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    roughness = cv2.blur(np.abs(grey - cv2.blur(grey, (3, 3))), (3, 3))
    bright = view.rgb[..., 2] > 1.2 * np.median(view.rgb[..., 2][roughness >= np.median(roughness)])
    candidates = (elevations_deg(view.camera, up) > 0) & (roughness < _FLAT_LEVELS) & bright & view.usable
    regions = cv2.connectedComponents(np.pad(candidates, 1, constant_values=True).view(np.uint8))[1]
    return regions[1:-1, 1:-1] == regions[0, 0]


@dataclass(frozen=True, eq=False)
class Backdrop:
    """The photos' mean colour at each elevation, continued to those that they do not show."""

    up: Float[np.ndarray, "3"]
    colours: Float[np.ndarray, "bins 3"]
    """From the haze's lower edge to the zenith."""
    sees_horizon: bool
    """Whether any photo reaches into the haze."""

    @classmethod
    def of(cls, views: Sequence[View], up: Float[np.ndarray, "3"]) -> "Backdrop":
        """Ground and sky are averaged apart, so that neither bleeds over the horizon."""
        horizon = _HAZE_DEG * _BINS_PER_DEGREE
        sums = np.zeros((_BINS, 4))
        for view in views:
            bins = _bins(elevations_deg(view.camera, up, 2))
            counted = view.usable[::2, ::2] & ((bins < horizon) | find_sky(view, up)[::2, ::2])
            channels = (*(view.rgb[::2, ::2][counted].T / 255), None)
            sums += np.column_stack([np.bincount(bins[counted], channel, _BINS) for channel in channels])
        colours = np.vstack([_profile(sums[:horizon], (0.5, 0.5, 0.5)), _profile(sums[horizon:], _PALE_SKY)])
        return cls(up, colours.astype(np.float32), bool(sums[1:, 3].any()))

    def draw(self, camera: Camera) -> tuple[Float[np.ndarray, "h w 3"], Bool[np.ndarray, "h w"]]:
        """The expected picture, and where it is sky."""
        angle = elevations_deg(camera, self.up)
        return self.colours[_bins(angle)], angle > 0


def _bins(elevations_deg: np.ndarray) -> np.ndarray:
    return np.clip((elevations_deg + _HAZE_DEG) * _BINS_PER_DEGREE, 0, _BINS - 1).astype(int)


def _profile(sums: Float[np.ndarray, "bins 4"], default: tuple[float, float, float]) -> Float[np.ndarray, "bins 3"]:
    """Mean colours from their sums and counts. Empty bins take after their neighbours."""
    sums = gaussian_filter1d(sums, 1.0, axis=0, mode="constant")
    seen = np.flatnonzero(sums[:, 3] > 10)
    if len(seen) == 0:
        return np.tile(default, (len(sums), 1))
    return np.column_stack([np.interp(np.arange(len(sums)), seen, mean) for mean in sums[seen, :3].T / sums[seen, 3]])
