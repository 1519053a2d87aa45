"""Pictures and measurements of a town."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, UInt8

from geosplat.camera import Camera
from geosplat.parallel import launch
from geosplat.synthetic.lighting import shade
from geosplat.synthetic.raycast import SKY, cast_rays
from geosplat.synthetic.town import Town

_SAMPLE_OFFSETS_PX = np.array([(0, 0), (0.15, 0.4), (0.4, -0.15), (-0.15, -0.4), (-0.4, 0.15)])
"""The centre, which gives the depth, and a rotated square round it."""
_PIXELS_PER_BATCH = 8192
_SHADOW_REACH_M = 90.0
_SHADOW_CLEARANCE_M = 0.02


@dataclass(frozen=True, eq=False)
class Photograph:
    rgb: UInt8[np.ndarray, "height width 3"]
    depth: Float[np.ndarray, "height width"]
    """The exact distance along the camera's z axis at each pixel's centre, in metres; infinite for the sky."""


def photograph(town: Town, camera: Camera) -> Photograph:
    """An anti-aliased picture from a camera in east-north-up metres. An orthographic one sees through no haze."""
    pixels = camera.pixel_centres().reshape(-1, 2)
    rgb, depth = np.empty((len(pixels), 3), np.uint8), np.empty(len(pixels))
    for start in range(0, len(pixels), _PIXELS_PER_BATCH):
        batch = slice(start, start + _PIXELS_PER_BATCH)
        radiance, depths = _sample(town, camera, (pixels[batch, None] + _SAMPLE_OFFSETS_PX).reshape(-1, 2))
        rgb[batch] = _develop(radiance.reshape(-1, len(_SAMPLE_OFFSETS_PX), 3).mean(axis=1))
        depth[batch] = depths[:: len(_SAMPLE_OFFSETS_PX)]
    return Photograph(rgb.reshape(camera.height, camera.width, 3), depth.reshape(camera.height, camera.width))


def surface_height(town: Town, east_north: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n"]:
    """The height of the topmost surface, be it ground, roof or leaf; NaN beyond the terrain's edge."""
    above_m = town.grid.highest_m + 1
    origins = np.insert(east_north.reshape(-1, 2).astype(np.float64), 2, above_m, axis=1)
    drops_m, targets = cast_rays(town.grid, origins, np.tile((0.0, 0.0, -1.0), (len(origins), 1)))
    return np.where(targets == SKY, np.nan, above_m - drops_m).reshape(east_north.shape[:-1])


def camera_rays(
    camera: Camera, pixels: Float[np.ndarray, "n 2"]
) -> tuple[Float[np.ndarray, "n 3"], Float[np.ndarray, "n 3"]]:
    """The origins and directions of the rays through pixels, scaled so that distance along them is depth."""
    origins = camera.unproject(pixels, np.zeros(len(pixels)))
    return origins, camera.unproject(pixels, np.ones(len(pixels))) - origins


def _sample(
    town: Town, camera: Camera, pixels: Float[np.ndarray, "n 2"]
) -> tuple[Float[np.ndarray, "n 3"], Float[np.ndarray, " n"]]:
    """The linear colour and the depth of single rays."""
    origins, directions = camera_rays(camera, pixels)
    depths, targets = cast_rays(town.grid, origins, directions)
    reached = np.where(targets == SKY, 0.0, depths)
    points = origins + reached[:, None] * directions

    sunward = np.tile(town.daylight.sun_enu, (len(points), 1))
    _, obstacles = cast_rays(town.grid, points + _SHADOW_CLEARANCE_M * sunward, sunward, _SHADOW_REACH_M)

    footprints_m = camera.pixel_size(reached)
    haze_paths_m = np.zeros_like(reached) if camera.orthographic else reached * np.linalg.norm(directions, axis=1)
    radiance = np.empty_like(points)
    suns = sunward * (obstacles == SKY)[:, None]
    rays = (points, directions, targets, suns, footprints_m, haze_paths_m / town.daylight.haze_distance_m)
    launch(shade, town.grid, town.plan, float(town.daylight.cloud_cover), *rays, radiance)
    return radiance, depths


def _develop(radiance: Float[np.ndarray, "n 3"]) -> UInt8[np.ndarray, "n 3"]:
    """Encode linear light, rolling the highlights off as a camera does."""
    compressed = radiance / np.cbrt(1 + 0.7 * radiance**3)
    return np.rint(255 * np.sqrt(np.minimum(compressed, 1))).astype(np.uint8)
