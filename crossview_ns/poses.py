"""Cameras as VGGT encodes them, and the seven numbers by which one camera differs from another."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import normalize, pad

from crossview_ns.priors import quaternions
from geosplat.camera import Camera

Poses = Float[Tensor, "photos 9"]
"""Camera from first camera: translation, quaternion in xyzw order, then vertical and horizontal field of view."""


def encode(cameras: Sequence[Camera], first: Camera, scale: float) -> Poses:
    rows = []
    for camera in cameras:
        pose = camera.camera_from_world @ first.world_from_camera
        fields = 2 * np.arctan([camera.height / (2 * camera.fy), camera.width / (2 * camera.fx)])
        rows.append([*pose[:3, 3] / scale, *Rotation.from_matrix(pose[:3, :3]).as_quat(), *fields])
    return torch.tensor(rows, dtype=torch.float32)


def offsets(start: Poses, end: Poses) -> Float[Tensor, "photos 7"]:
    """The turn and shift, about and along each camera's own axes, and the log zoom that take `start` to `end`."""
    first, second = (normalize(poses[:, 3:7].roll(1, dims=-1), dim=-1) for poses in (start, end))
    turn = quaternions.product(first, _inverse(second))
    moved = quaternions.product(quaternions.product(turn, pad(end[:, :3], (1, 0))), _inverse(turn))[:, 1:]
    half_widths = [(poses[:, 7:].clamp(0.02, 3.1) / 2).tan().log().mean(dim=-1, keepdim=True) for poses in (start, end)]
    cosine = turn[:, :1].abs().clamp_min(0.1).copysign(turn[:, :1])
    return torch.cat([2 * turn[:, 1:] / cosine, start[:, :3] - moved, half_widths[0] - half_widths[1]], dim=-1)


def _inverse(unit_wxyz: Tensor) -> Tensor:
    return unit_wxyz * unit_wxyz.new_tensor([1, -1, -1, -1])
