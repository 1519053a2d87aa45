"""Cameras that look where the photos did not, placed from the training cameras alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from geosplat.camera import Camera
from geosplat.depth.relief import Relief

_WIDENING = 2.2
_WIDE_RESOLUTION = 0.6
_LONG_SIDE_PX = 1152
_SIDESTEP = 0.5
"""In typical depths."""
_SIDE_RESOLUTION = 0.4


def pseudo_cameras(cameras: Sequence[Camera], relief: Relief, sees_horizon: bool) -> Iterator[Camera]:
    """Wider views, which extend the scene; views from the side, which look behind things; then views all around."""
    for camera in _stations(cameras, relief, spacing=0.15):
        yield _reframed(camera, _WIDENING, _WIDE_RESOLUTION)
    up = relief.ground.normal
    for camera in _stations(cameras, relief, spacing=0.4):
        right = camera.world_from_camera[:3, 0] - up * (camera.world_from_camera[:3, 0] @ up)
        right /= max(float(np.linalg.norm(right)), 1e-9)
        for side in (right, np.cross(up, right), -right, -np.cross(up, right)):
            yield _reframed(_sidestepped(camera, side, relief), 1.3, _SIDE_RESOLUTION)
    if sees_horizon:
        centre, east = np.mean([camera.position for camera in cameras], axis=0), np.linalg.svd(up[None])[2][1]
        north = np.cross(up, east)
        for forward, top in ((-up, north), (east, up), (north, up), (-east, up), (-north, up), (up, north)):
            yield Camera.looking_at(centre + forward, centre, width=192, height=192, focal_px=88, up=tuple(top))


def _stations(cameras: Sequence[Camera], relief: Relief, spacing: float) -> list[Camera]:
    """The cameras, without those that stand and look within `spacing` image widths of an earlier one."""
    depth = np.array(relief.typical_depth)
    poses = np.array([[*camera.position, *(camera.forward * depth)] for camera in cameras])
    kept: list[int] = []
    for index, camera in enumerate(cameras):
        limit = spacing * camera.pixel_size(depth) * max(camera.width, camera.height)
        if np.all(np.linalg.norm(poses[kept] - poses[index], axis=1) > limit):
            kept.append(index)
    return [cameras[index] for index in kept]


def _reframed(camera: Camera, widening: float, resolution: float) -> Camera:
    """The camera with a wider field, at a fraction of its resolution."""
    zoom = resolution * min(widening, _LONG_SIDE_PX / max(camera.width, camera.height))
    camera = camera.resized(max(round(camera.width * zoom), 16), max(round(camera.height * zoom), 16))
    return replace(camera, fx=camera.fx / widening, fy=camera.fy / widening)


def _sidestepped(camera: Camera, side: np.ndarray, relief: Relief) -> Camera:
    """The camera, moved to one side and turned back toward what it saw."""
    target = camera.position + relief.typical_depth * camera.forward
    position = camera.position + _SIDESTEP * relief.typical_depth * side
    top = tuple(-camera.world_from_camera[:3, 1])
    aimed = Camera.looking_at(target, position, width=camera.width, height=camera.height, focal_px=camera.fx, up=top)
    return replace(camera, world_from_camera=aimed.world_from_camera)
