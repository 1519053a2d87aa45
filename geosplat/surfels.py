"""Turning the pixels of a depth map into Gaussians that lie in its surface."""

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation

from geosplat.camera import Camera
from geosplat.gaussians import SH_DC, Gaussians

_STEEPEST = 6.0
"""The greatest change of depth from one pixel to the next that a Gaussian spans, in pixel sizes."""
_THICKNESS = 0.5
"""As a share of the width."""


def surfels(
    camera: Camera,
    depth: Float[np.ndarray, "h w"],
    colours: Float[np.ndarray, "h w 3"],
    chosen: Bool[np.ndarray, "h w"],
    sigma_px: float,
    opacity: float,
) -> Gaussians:
    """One flat Gaussian for each chosen pixel, in row order, that this camera sees as a disc."""
    rows, columns = np.nonzero(chosen)
    pixels, own_depth = np.column_stack([columns, rows]) + 0.5, depth[rows, columns].astype(np.float64)
    points, pixel_size = camera.unproject(pixels, own_depth), camera.pixel_size(own_depth)
    padded = np.pad(depth, 1, mode="reflect", reflect_type="odd")

    def tangent(dx: int, dy: int) -> np.ndarray:
        """The step over the surface to the next pixel. It takes the gentler side, so as not to bridge a depth edge."""
        before = own_depth - padded[rows + 1 - dy, columns + 1 - dx]
        after = padded[rows + 1 + dy, columns + 1 + dx] - own_depth
        slope = np.where(before * after > 0, np.sign(after) * np.minimum(np.abs(before), np.abs(after)), 0)
        slope = np.clip(slope, -_STEEPEST * pixel_size, _STEEPEST * pixel_size)
        return (camera.unproject(np.add(pixels, (dx, dy)), own_depth + slope) - points) / pixel_size[:, None]

    across, down = tangent(1, 0), tangent(0, 1)
    # The two combinations of the tangents that are at right angles are the Gaussian's axes.
    angle = 0.5 * np.arctan2(2 * _dot(across, down), _dot(across, across) - _dot(down, down))
    major, minor = np.cos(angle) * across + np.sin(angle) * down, np.cos(angle) * down - np.sin(angle) * across
    lengths = np.sqrt(np.hstack([_dot(major, major), _dot(minor, minor)]))
    major, minor = major / lengths[:, :1], minor / lengths[:, 1:]
    sigmas = np.column_stack([lengths, np.full(len(lengths), _THICKNESS)]) * pixel_size[:, None] * sigma_px
    rotations = np.stack([major, minor, np.cross(major, minor)], axis=-1)
    quats_xyzw = Rotation.from_matrix(rotations).as_quat() if len(rows) else np.zeros((0, 4))
    return Gaussians(
        means=_tensor(points),
        scales=_tensor(np.log(sigmas)),
        quats=_tensor(np.roll(quats_xyzw, 1, axis=1)),
        opacities=torch.full((len(rows), 1), np.log(opacity / (1 - opacity))),
        features_dc=_tensor((colours[rows, columns] - 0.5) / SH_DC),
        features_rest=torch.zeros(len(rows), 0, 3),
    )


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ni,ni->n", a, b)[:, None]


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.float32))
