"""Ideal perspective and orthographic cameras."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float


@dataclass(frozen=True, eq=False)
class Camera:
    """A camera without distortion, in OpenCV axes: x right, y down, z forward.

    Pixel coordinates start at the image's top left corner, so the first pixel's centre is (0.5, 0.5). Depth is the
    distance along z. For an orthographic camera, `fx` and `fy` are pixels per unit of length.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    world_from_camera: Float[np.ndarray, "4 4"]
    orthographic: bool = False

    @property
    def position(self) -> Float[np.ndarray, "3"]:
        return self.world_from_camera[:3, 3]

    @property
    def forward(self) -> Float[np.ndarray, "3"]:
        return self.world_from_camera[:3, 2]

    @property
    def intrinsics(self) -> Float[np.ndarray, "3 3"]:
        return np.array([[self.fx, 0.0, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    @cached_property
    def camera_from_world(self) -> Float[np.ndarray, "4 4"]:
        return np.linalg.inv(self.world_from_camera)

    def project(self, points: Float[np.ndarray, "*n 3"]) -> tuple[Float[np.ndarray, "*n 2"], Float[np.ndarray, "*n"]]:
        """The pixel coordinates and depth of world points. Coordinates mean nothing where depth is not positive."""
        local = points @ self.camera_from_world[:3, :3].T + self.camera_from_world[:3, 3]
        depth = local[..., 2]
        with np.errstate(divide="ignore", invalid="ignore"):
            xy = local[..., :2] if self.orthographic else local[..., :2] / depth[..., None]
        return xy * (self.fx, self.fy) + (self.cx, self.cy), depth

    def unproject(self, pixels: Float[np.ndarray, "*n 2"], depth: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n 3"]:
        """The world points at these pixel coordinates and depths."""
        xy = (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        if not self.orthographic:
            xy = xy * depth[..., None]
        return np.concatenate([xy, depth[..., None]], axis=-1) @ self.world_from_camera[:3, :3].T + self.position

    def contains(self, pixels: Float[np.ndarray, "*n 2"], depth: Float[np.ndarray, "*n"]) -> Bool[np.ndarray, "*n"]:
        """Whether projected points lie in front of the camera and within its image."""
        u, v = pixels[..., 0], pixels[..., 1]
        return (depth > 0) & (u >= 0) & (u < self.width) & (v >= 0) & (v < self.height)

    def pixel_centres(self, stride: int = 1) -> Float[np.ndarray, "rows columns 2"]:
        return np.stack(np.meshgrid(np.arange(0.5, self.width, stride), np.arange(0.5, self.height, stride)), axis=-1)

    def directions(self, pixels: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 3"]:
        """The unit vectors, in the world, along which the camera looks at these pixel coordinates."""
        xy = (pixels - (self.cx, self.cy)) / (self.fx, self.fy) * (not self.orthographic)
        rays = xy @ self.world_from_camera[:3, :2].T + self.forward
        return rays / np.sqrt(1 + xy[..., :1] ** 2 + xy[..., 1:] ** 2)

    def pixel_size(self, depth: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
        """The length that one pixel spans at these depths, across the viewing direction."""
        return (np.ones_like(depth) if self.orthographic else depth) / float(np.sqrt(self.fx * self.fy))

    def resized(self, width: int, height: int) -> "Camera":
        """The same view on another pixel grid."""
        sx, sy = width / self.width, height / self.height
        return replace(
            self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=self.cx * sx, cy=self.cy * sy
        )

    @classmethod
    def looking_at(
        cls,
        target: Float[np.ndarray, "3"],
        position: Float[np.ndarray, "3"],
        *,
        width: int,
        height: int,
        focal_px: float,
        up: tuple[float, float, float] = (0.0, 0.0, 1.0),
        orthographic: bool = False,
    ) -> "Camera":
        """A centred camera whose image top leans toward `up`, which must not lie along the line of sight."""
        forward = (target - position) / np.linalg.norm(target - position)
        right = np.cross(forward, up)
        right /= np.linalg.norm(right)
        pose = np.eye(4)
        pose[:3] = np.column_stack([right, np.cross(forward, right), forward, position])
        return cls(width, height, focal_px, focal_px, width / 2, height / 2, pose, orthographic)
