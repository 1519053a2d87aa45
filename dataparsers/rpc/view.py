"""The orthographic camera that stands in for an RPC, and the resampling that makes it true.

Over a small area, a satellite's lines of sight are all but parallel. Each pixel of the camera is carried to a smooth
terrain, and from there through the RPC to the image. That removes skew, perspective and curvature exactly on the
terrain. What stands above it is displaced by its height times the angle between the true ray and the camera's.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float
from scipy.interpolate import RectBivariateSpline
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from dataparsers.rpc.area import Area, hull, overlap
from dataparsers.rpc.image import SatelliteImage
from geosplat.camera import Camera
from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import enu_from_geodetic

_NODES = 33
_LEAST_RELIEF_M = 30.0
"""The error is stated for at least this far from the terrain, since tie points miss many roofs and trees."""
_HEADROOM_M = 200.0


@dataclass(frozen=True, eq=False)
class SatelliteView:
    image: SatelliteImage
    origin: EnuOrigin
    camera: Camera
    """In east-north-up metres, at the working size."""
    terrain_depth_m: Float[np.ndarray, "nodes nodes"]
    """On an even grid from corner to corner of the camera's image."""
    relief_m: float
    """How far the tie points lie from the terrain."""

    @classmethod
    def plan(
        cls, image: SatelliteImage, area: Area, points_enu: Float[np.ndarray, "n 3"], max_size_px: int
    ) -> "SatelliteView":
        """The view of an area that the image shows part of, no finer than the image itself."""
        camera = _camera(image, area, max_size_px)
        pixels, depths_m = camera.project(points_enu)
        nodes = _nodes(camera)
        nearest = KDTree(pixels).query(nodes, k=min(7, len(pixels)))[1]
        terrain_m = gaussian_filter(np.median(depths_m[nearest], axis=-1), 1.0, mode="nearest")
        inside = camera.contains(pixels, depths_m)
        rises_m = np.abs(_spline(camera, terrain_m).ev(*pixels[inside].T[::-1]) - depths_m[inside])
        relief_m = max(_LEAST_RELIEF_M, np.percentile(rises_m, 99) if inside.any() else 0)
        return cls(image, area.origin, camera, terrain_m, float(relief_m))

    def source_px(self, pixels: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
        """Where the camera's pixel coordinates are taken from in the file."""
        return np.column_stack([spline.ev(pixels[:, 1], pixels[:, 0]) for spline in self._warp])

    def errors_px(self, points_enu: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n"]:
        """How far points appear in the working image from where the camera projects them."""
        miss = self.source_px(self.camera.project(points_enu)[0]) - self.image.rpc.project_enu(points_enu, self.origin)
        return np.linalg.norm(miss @ np.linalg.inv(self.source_per_pixel).T, axis=1)

    @property
    def largest_error_px(self) -> float:
        """Over the whole image, and `relief_m` either side of the terrain."""
        nodes = _nodes(self.camera)
        points = [self.camera.unproject(nodes, self.terrain_depth_m + side * self.relief_m) for side in (-1, 1)]
        return float(self.errors_px(np.reshape(points, (-1, 3))).max())

    @cached_property
    def source_per_pixel(self) -> Float[np.ndarray, "2 2"]:
        """The derivative of `source_px` at the centre."""
        source = self.source_px(np.eye(3, 2) + np.array([self.camera.cx, self.camera.cy]))
        return (source[:2] - source[2]).T

    def levels(self) -> tuple[Float[np.ndarray, "height width bands"], Bool[np.ndarray, "height width"]]:
        """The working image in the file's own levels, and where the file has data."""
        size = self.camera.height, self.camera.width
        source = np.dstack([spline(*(np.arange(length) + 0.5 for length in size)) for spline in self._warp])
        step_px = np.linalg.norm(self.source_per_pixel, axis=1)
        # Every resampling softens, and a slight reduction does not alias.
        crop = self.image.read(source.reshape(-1, 2), np.where(step_px < 1.2, 1.0, step_px))
        # OpenCV puts the first pixel's centre at zero.
        x, y = np.moveaxis((source - crop.corner_px) / crop.step_px - 0.5, -1, 0).astype(np.float32)
        levels = cv2.remap(crop.levels, x, y, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE)
        return levels.reshape(*size, -1), cv2.remap(crop.valid.view(np.uint8), x, y, cv2.INTER_NEAREST) > 0

    @cached_property
    def _warp(self) -> list[RectBivariateSpline]:
        ground = self.camera.unproject(_nodes(self.camera), self.terrain_depth_m)
        source = self.image.rpc.project_enu(ground, self.origin)
        return [_spline(self.camera, source[..., axis]) for axis in range(2)]


def _camera(image: SatelliteImage, area: Area, max_size_px: int) -> Camera:
    """The smallest rectangle around what the image shows of the area, with its top as near north as can be."""
    part = area.part_in(image)
    assert part is not None
    centre = part.centre_enu
    forward = image.rpc.line_of_sight(centre, area.origin)
    metric = Camera.looking_at(
        centre, centre - forward, width=0, height=0, focal_px=1.0, up=(0.0, 1.0, 0.0), orthographic=True
    )
    edges = enu_from_geodetic(image.rpc.locate(image.corners_px, float(np.mean(area.heights_m))), area.origin)
    wanted = hull(metric.project(part.corners_enu)[0])
    shown = overlap(wanted, hull(metric.project(edges)[0]))
    shown = wanted if shown is None else shown

    roll = np.radians((cv2.minAreaRect(shown.astype(np.float32))[2] + 45) % 90 - 45)
    turn = np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
    axes, extent = metric.world_from_camera[:3, :2] @ turn, shown @ turn
    size_m = np.ptp(extent, axis=0)
    native = np.sqrt(abs(np.linalg.det(image.rpc.jacobian_enu(centre, area.origin) @ axes)))
    px_per_m = float(min(native, max_size_px / size_m.max()))
    width, height = np.maximum(np.rint(size_m * px_per_m), 1).astype(int).tolist()

    # Distance changes nothing in the picture. It only has to clear the ground, and keep the scene compact.
    nearest_m = ((area.corners_enu - centre) @ forward).min()
    distance_m = max(np.ptp(area.outline, axis=0).max() * 0.6, _HEADROOM_M - nearest_m)
    pose = np.eye(4)
    pose[:3] = np.column_stack(
        [axes, forward, centre + axes @ (extent.min(axis=0) + size_m / 2) - distance_m * forward]
    )
    sized = replace(metric, width=width, height=height, cx=width / 2, cy=height / 2)
    return replace(sized, fx=px_per_m, fy=px_per_m, world_from_camera=pose)


def _node_axes(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    return np.linspace(0, camera.width, _NODES), np.linspace(0, camera.height, _NODES)


def _nodes(camera: Camera) -> np.ndarray:
    return np.dstack(np.meshgrid(*_node_axes(camera)))


def _spline(camera: Camera, values: np.ndarray) -> RectBivariateSpline:
    """Takes the row first."""
    return RectBivariateSpline(*_node_axes(camera)[::-1], values)
