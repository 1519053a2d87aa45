"""nerfstudio's cameras and rays as our `Camera`."""

import numpy as np
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.cameras.rays import RayBundle

from geosplat.camera import Camera
from geosplat.errors import InputError

SWAP_OPENCV_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])
"""Multiplied onto a pose from the right, this turns either convention's camera axes into the other's."""


def camera_from_nerfstudio(camera: Cameras) -> Camera:
    """The ideal camera for a batch of one. Distortion is ignored."""
    kind = CameraType(camera.camera_type.item())
    if kind not in (CameraType.PERSPECTIVE, CameraType.ORTHOPHOTO):
        raise InputError(
            f"Gaussians cannot be drawn through a camera of type {kind.name.lower()}. "
            "Use a perspective or orthographic one."
        )
    pose = np.eye(4)
    pose[:3] = camera.camera_to_worlds.numpy(force=True).reshape(3, 4)
    return Camera(
        width=int(camera.width.item()),
        height=int(camera.height.item()),
        fx=camera.fx.item(),
        fy=camera.fy.item(),
        cx=camera.cx.item(),
        cy=camera.cy.item(),
        world_from_camera=pose @ SWAP_OPENCV_OPENGL,
        orthographic=kind is CameraType.ORTHOPHOTO,
    )


def camera_along(origin: Float[np.ndarray, "3"], direction: Float[np.ndarray, "3"], focal_px: float) -> Camera:
    """The camera of one pixel that looks along a ray."""
    across = np.eye(3)[np.abs(direction).argmin()]
    return Camera.looking_at(origin + direction, origin, width=1, height=1, focal_px=focal_px, up=tuple(across))


def camera_from_rays(rays: RayBundle) -> Camera | None:
    """The ideal camera that casts these rays, one per pixel, if there is one."""
    origins, directions = (part.numpy(force=True).astype(np.float64) for part in (rays.origins, rays.directions))
    if rays.size == 1:
        return camera_along(origins.reshape(3), directions.reshape(3), focal_px=500.0)
    if len(rays.shape) != 2 or min(rays.shape) < 2 or "directions_norm" not in (rays.metadata or {}):
        return None

    height, width = rays.shape
    orthographic = not np.array_equal(origins[0, 0], origins[-1, -1])
    # Either way the pixels form an even grid on a plane: of origins, or of directions scaled to unit depth.
    grid = origins if orthographic else directions * rays.metadata["directions_norm"].numpy(force=True)
    right, down = (grid[0, -1] - grid[0, 0]) / (width - 1), (grid[-1, 0] - grid[0, 0]) / (height - 1)
    columns, rows = np.meshgrid(np.arange(width), np.arange(height))
    unevenness = np.abs(grid[0, 0] + columns[..., None] * right + rows[..., None] * down - grid).max()
    if not unevenness < 0.1 * min(np.linalg.norm(right), np.linalg.norm(down)):
        return None
    fx, fy = 1 / float(np.linalg.norm(right)), 1 / float(np.linalg.norm(down))
    right, down = right * fx, down * fy
    pose = np.eye(4)
    pose[:3] = np.column_stack([right, down, np.cross(right, down), origins[0, 0]])
    corner = np.zeros(3) if orthographic else grid[0, 0]
    cx, cy = 0.5 - fx * float(corner @ right), 0.5 - fy * float(corner @ down)
    return Camera(width, height, fx, fy, cx, cy, pose, orthographic)
