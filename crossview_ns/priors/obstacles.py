"""Vehicles, people and poles, which no map holds and which would otherwise be smeared over the street."""

import cv2
import numpy as np
from jaxtyping import Bool, Float

from crossview_ns.priors.shots import Shot, sample
from crossview_ns.priors.terrain import Terrain

_HUE_GAP = 0.12
"""How far a colour's hue must lie from the tile's for it not to be ground."""
_FOOT_SLOPE = -0.08
"""Nearer the horizon than this, a foot says too little about distance."""
_LEAST_AREA = 0.001
"""As a share of the photo."""


def stand_up(
    shot: Shot,
    distance_m: Float[np.ndarray, "h w"],
    street: Bool[np.ndarray, "h w"],
    sky: Bool[np.ndarray, "h w"],
    terrain: Terrain,
    tile_pixels: Float[np.ndarray, "h w 2"],
) -> tuple[Float[np.ndarray, "h w"], Bool[np.ndarray, "h w"]]:
    """Raise what has a hue foreign to the street and reaches up to the horizon. Returns the new ranges, and a mask."""
    raised = np.zeros_like(street)
    if not street.any():
        return distance_m, raised
    hue = _hue(shot.view.rgb / np.float32(255))
    offset = hue - np.median(hue[street][::16], axis=0)
    foreign = np.hypot(offset[..., 0], offset[..., 1]) > _HUE_GAP
    mapped = _hue(sample(terrain.rgb, tile_pixels))
    mapped -= np.median(mapped[street][::16], axis=0)
    foreign &= ~sky & ((offset * mapped) @ np.ones(2, np.float32) < 0.2 * (offset**2) @ np.ones(2, np.float32))
    side = max(round(shot.view.camera.fx / 20), 1) | 1
    foreign = cv2.morphologyEx(foreign.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    foreign = cv2.morphologyEx(foreign, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    count, labels, stats, _ = cv2.connectedComponentsWithStats(foreign)
    distance_m = distance_m.copy()
    for label in range(1, count):
        left, top, width, height, area = stats[label]
        box = np.s_[top : top + height, left : left + width]
        own = labels[box] == label
        grounded = (own & street[box] & (shot.slope[box] < _FOOT_SLOPE)).any()
        if area < _LEAST_AREA * street.size or not grounded or shot.slope[box][own].max() < 0:
            continue
        outline = np.zeros(own.shape, np.uint8)
        cv2.fillConvexPoly(outline, cv2.convexHull(cv2.findNonZero(own.view(np.uint8))), (1,))
        own = (outline > 0) & ~sky[box]
        foot_m = np.where(own, distance_m[box], np.inf).min(axis=0)
        distance_m[box] = np.where(own, foot_m, distance_m[box])
        raised[box] |= own
    return distance_m, raised


def _hue(rgb: np.ndarray) -> np.ndarray:
    return cv2.transform(rgb, np.array([[1, -1, 0], [0.5, 0.5, -1]], np.float32))
