"""The ground that cameras see."""

from collections.abc import Sequence

import numpy as np

from geosplat.camera import Camera
from geosplat.geo.frame import SceneFrame
from geosplat.geo.plane import Plane
from geosplat.maps.layers import MapGrid

_REACH = 6.0
"""In flying heights. Beyond this, the ground is seen at under 10°."""
_LEAST_REACH_M = 100.0
_MAX_SIDE_M = 50_000.0


def footprint_grid(
    cameras: Sequence[Camera], frame: SceneFrame, ground: Plane, margin: float, margin_m: float, max_side_px: int
) -> MapGrid:
    """A grid over what scene-frame cameras see of the ground, with pixels no finer than theirs.

    On each side it adds `margin` times the footprint's longer side, and `margin_m`.
    """
    assert frame.origin is not None
    spots, pixel_sizes = [], []
    for camera in cameras:
        pixels = camera.resized(9, 9).pixel_centres().reshape(-1, 2)
        pixels = (pixels - 0.5) / 8 * (camera.width, camera.height)
        starts = camera.unproject(pixels, np.zeros(len(pixels)))
        rays = camera.unproject(pixels, np.ones(len(pixels))) - starts
        heights = np.abs(ground.height_of(starts))
        farthest = np.maximum(_REACH * heights, _LEAST_REACH_M * frame.scale) / np.linalg.norm(rays, axis=1)
        depths = np.minimum(heights / np.maximum(-rays @ ground.normal, 1e-9), farthest)
        spots.append(starts + depths[:, None] * rays)
        pixel_sizes.append(camera.pixel_size(depths).min())
    spots_m = frame.world_from_scene(np.concatenate(spots))[:, :2]
    size_m = np.ptp(spots_m, axis=0)
    size_m = np.minimum(size_m + 2 * (margin * size_m.max() + margin_m), _MAX_SIDE_M)
    pixel_m = max(float(np.median(pixel_sizes)) / frame.scale, size_m.max() / max_side_px)
    centre_m = (spots_m.min(axis=0) + spots_m.max(axis=0)) / 2
    return MapGrid.around(
        frame.origin, tuple(centre_m), tuple(size_m), pixel_m, frame.world_from_scene(ground.point)[2]
    )
