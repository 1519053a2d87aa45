"""Depth as parallax over the ground: the coordinates in which stereo and interpolation work.

A camera's disparity is 1 / depth, or -depth if it is orthographic. Either way it grows toward the camera, and is affine
in the pixel coordinates across any plane. Parallax is disparity minus that of the ground plane. So ground is flat in
it for nadir and oblique views alike, walls and hills stay planar and smooth, and the horizon is an ordinary value.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from geosplat.camera import Camera
from geosplat.geo.plane import Plane


def disparity_from_depth(camera: Camera, depth: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
    with np.errstate(divide="ignore"):
        return np.asarray(-depth if camera.orthographic else 1 / depth)


def projective_matrix(camera: Camera) -> Float[np.ndarray, "4 4"]:
    """Takes homogeneous world points to (u, v, disparity, 1), up to a factor that is positive in front."""
    fx, fy, cx, cy = camera.fx, camera.fy, camera.cx, camera.cy
    if camera.orthographic:
        matrix = [[fx, 0, 0, cx], [0, fy, 0, cy], [0, 0, -1, 0], [0, 0, 0, 1]]
    else:
        matrix = [[fx, 0, cx, 0], [0, fy, cy, 0], [0, 0, 0, 1], [0, 0, 1, 0]]
    return np.array(matrix) @ camera.camera_from_world


@dataclass(frozen=True, eq=False)
class ParallaxFrame:
    """Coordinates (u, v, parallax) for one camera. Raising nearby ground by one pixel's size adds about 1 parallax."""

    camera: Camera
    ground_disparity: Float[np.ndarray, "3"]
    """The coefficients of u, v and 1."""
    unit: float
    """Disparity per unit of parallax."""
    far: float
    """The depth given to all that lies farther, such as the sky."""

    @classmethod
    def over(cls, ground: Plane, camera: Camera, typical_depth: float, far: float) -> "ParallaxFrame":
        equation = np.append(ground.normal, -ground.normal @ ground.point) @ np.linalg.inv(projective_matrix(camera))
        depth = np.array(typical_depth)
        # A camera that sees the plane edge on or from below gets nothing from it, and measures from the typical depth.
        edge_on = equation[2] < (0.05 if camera.orthographic else 0.01 * typical_depth)
        flat = np.array([0.0, 0.0, disparity_from_depth(camera, depth)])
        unit = float(camera.pixel_size(depth)) / (1 if camera.orthographic else typical_depth**2)
        return cls(camera, flat if edge_on else -equation[[0, 1, 3]] / equation[2], unit, far)

    @cached_property
    def from_world(self) -> Float[np.ndarray, "4 4"]:
        """Takes homogeneous world points to (u, v, parallax, 1), up to a factor that is positive in front."""
        shear = np.eye(4)
        shear[2] = np.insert(-self.ground_disparity, 2, 1) / self.unit
        return shear @ projective_matrix(self.camera)

    def into(self, other: "ParallaxFrame") -> Float[np.ndarray, "4 4"]:
        """Takes (u, v, parallax, 1) here to the same there, up to a factor that is positive in front."""
        return other.from_world @ np.linalg.inv(self.from_world)

    def resized(self, width: int, height: int) -> "ParallaxFrame":
        """The same parallax on another pixel grid."""
        stretch = (self.camera.width / width, self.camera.height / height, 1)
        return ParallaxFrame(self.camera.resized(width, height), self.ground_disparity * stretch, self.unit, self.far)

    def _ground(self, pixels: np.ndarray | None) -> np.ndarray:
        a, b, c = self.ground_disparity
        if pixels is None:
            return a * (np.arange(self.camera.width) + 0.5) + (b * (np.arange(self.camera.height) + 0.5) + c)[:, None]
        return a * pixels[..., 0] + b * pixels[..., 1] + c

    def parallax(self, depth: np.ndarray, pixels: np.ndarray | None = None) -> np.ndarray:
        """The parallax of depths at these pixel coordinates, or of a whole depth map."""
        return (disparity_from_depth(self.camera, depth) - self._ground(pixels)) / self.unit

    def depth(self, parallax: np.ndarray, pixels: np.ndarray | None = None) -> np.ndarray:
        """The inverse of `parallax`, limited to `far`."""
        disparity = self._ground(pixels) + parallax * self.unit
        if self.camera.orthographic:
            return -disparity
        return 1 / np.maximum(disparity, 1 / self.far)


def transfer(matrix: Float[np.ndarray, "4 4"], parallax: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "3 h w"]:
    """Carry a parallax map through `ParallaxFrame.into`: each pixel's u, v and parallax there, or NaN if behind."""
    matrix = matrix.astype(np.float32)[:, :, None, None]
    u, v = (np.arange(length, dtype=np.float32) + 0.5 for length in parallax.shape[::-1])
    moved = matrix[:, 0] * u + (matrix[:, 1] * v[:, None] + matrix[:, 3]) + matrix[:, 2] * parallax.astype(np.float32)
    return moved[:3] / np.where(moved[3] > 0, moved[3], np.float32(np.nan))
