"""Photos as the priors work on them: in metres about the scene's centre, with rays in compass terms."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Float, Int

from geosplat.camera import Camera
from geosplat.capture import Capture, View

AZIMUTHS = 2048
"""The number of directions in which distances around a station are tabulated."""


@dataclass(frozen=True, eq=False)
class Shot:
    view: View
    """Its camera is in metres."""

    @cached_property
    def rays(self) -> Float[np.ndarray, "h w 3"]:
        """The step in the world, per unit of depth, at each pixel."""
        camera = self.view.camera
        right, down, forward = camera.world_from_camera[:3, :3].T.astype(np.float32)
        x = (np.arange(camera.width, dtype=np.float32) + np.float32(0.5 - camera.cx)) / np.float32(camera.fx)
        y = (np.arange(camera.height, dtype=np.float32) + np.float32(0.5 - camera.cy)) / np.float32(camera.fy)
        return x[None, :, None] * right + (y[:, None, None] * down + forward)

    @cached_property
    def reach(self) -> Float[np.ndarray, "h w"]:
        """The distance over the ground, per unit of depth."""
        return np.sqrt(self.rays[..., 0] ** 2 + self.rays[..., 1] ** 2 + 1e-12)

    @cached_property
    def slope(self) -> Float[np.ndarray, "h w"]:
        """The tangent of the elevation."""
        return self.rays[..., 2] / self.reach

    @cached_property
    def azimuth(self) -> Int[np.ndarray, "h w"]:
        return azimuth_index(self.rays)


def azimuth_index(directions: np.ndarray) -> np.ndarray:
    """Clockwise from north, as an index below `AZIMUTHS`."""
    turns = np.arctan2(directions[..., 0], directions[..., 1]) * np.float32(AZIMUTHS / (2 * np.pi))
    return np.rint(turns).astype(np.int32) % AZIMUTHS


def shots_of(capture: Capture, longest_side_px: int) -> list[Shot]:
    return [Shot(_in_metres(shrunk(view, longest_side_px), capture.frame.scale)) for view in capture.views]


def shrunk(view: View, longest_side_px: int) -> View:
    camera = view.camera
    zoom = longest_side_px / max(camera.width, camera.height)
    if zoom >= 1:
        return view
    size = (max(round(camera.width * zoom), 2), max(round(camera.height * zoom), 2))
    rgb = cv2.resize(view.rgb, size, interpolation=cv2.INTER_AREA)
    return View(view.name, camera.resized(*size), rgb, None if view.mask is None else resized_mask(view.mask, size))


def resized_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.5


def rescaled(camera: Camera, factor: float) -> Camera:
    """The camera that takes the same picture of a world whose coordinates are multiplied by `factor`."""
    pose, zoom = camera.world_from_camera.copy(), 1 / factor if camera.orthographic else 1.0
    pose[:3, 3] *= factor
    return replace(camera, world_from_camera=pose, fx=camera.fx * zoom, fy=camera.fy * zoom)


def _in_metres(view: View, units_per_m: float) -> View:
    return replace(view, camera=rescaled(view.camera, 1 / units_per_m))


def bearings(count: int = AZIMUTHS) -> Float[np.ndarray, "count 2"]:
    """The east and north components of each tabulated direction."""
    angles = np.arange(count) * (2 * np.pi / count)
    return np.column_stack([np.sin(angles), np.cos(angles)]).astype(np.float32)


def cylinder(slopes: Float[np.ndarray, " rows"], columns: int) -> Float[np.ndarray, "rows columns 3"]:
    """The directions with these slopes, all round the compass."""
    return np.dstack(
        [np.broadcast_to(bearings(columns), (len(slopes), columns, 2)), slopes[:, None].repeat(columns, 1)]
    )


def sample(image: np.ndarray, pixels: Float[np.ndarray, "rows columns 2"]) -> np.ndarray:
    """Interpolate an image linearly at pixel coordinates. Its border continues outward."""
    return cv2.remap(image, (pixels - 0.5).astype(np.float32), None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
