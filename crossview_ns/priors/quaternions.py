"""The few operations on wxyz quaternions that assembly needs, differentiable and on any device."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

Quaternions = Float[Tensor, "*#n 4"]


def product(a: Quaternions, b: Quaternions) -> Quaternions:
    """The turn `b`, followed by `a`."""
    (aw, ax, ay, az), (bw, bx, by, bz) = a.unbind(-1), b.unbind(-1)
    parts = (
        aw * bw - ax * bx - ay * by - az * bz,
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
    )
    return torch.stack(parts, dim=-1)


def from_turn(turn: Float[Tensor, "*#n 3"]) -> Quaternions:
    """The rotation about a vector by 2 atan(length / 2), which is smooth at zero and never wraps round."""
    return normalize(torch.cat([torch.ones_like(turn[..., :1]), turn / 2], dim=-1), dim=-1)


def to_matrix(quaternion: Float[Tensor, "4"]) -> Float[Tensor, "3 3"]:
    axes = torch.eye(4, dtype=quaternion.dtype, device=quaternion.device)[1:]
    conjugate = torch.cat([quaternion[:1], -quaternion[1:]])
    return product(product(quaternion, axes), conjugate)[:, 1:].T


def spanning(across: Float[Tensor, "n 3"], down: Float[Tensor, "n 3"]) -> tuple[Quaternions, Float[Tensor, "n 2"]]:
    """The orientation and half-axes of the ellipse into which two tangents map the unit circle. Its z is the normal."""
    normal = normalize(torch.linalg.cross(across, down), dim=-1, eps=1e-30)
    x, y, z = torch.where(normal[:, 2:] < 0, -normal, normal).unbind(-1)
    # The tangents' coordinates in the plane, after the shortest turn from the normal to z.
    (ax, ay), (dx, dy) = ((t[:, 0] - x * t[:, 2] / (1 + z), t[:, 1] - y * t[:, 2] / (1 + z)) for t in (across, down))
    xx, yy, xy = ax * ax + dx * dx, ay * ay + dy * dy, ax * ay + dx * dy
    major = ((xx + yy + torch.hypot(xx - yy, 2 * xy)) / 2).sqrt()
    half_twist = torch.atan2(2 * xy, xx - yy) / 4
    cos, sin = half_twist.cos(), half_twist.sin()
    quaternions = torch.stack([(1 + z) * cos, x * sin - y * cos, x * cos + y * sin, (1 + z) * sin], dim=-1)
    return normalize(quaternions, dim=-1), torch.stack([major, (ax * dy - ay * dx).abs() / major], dim=-1)
