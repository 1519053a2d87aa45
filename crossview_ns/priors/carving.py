"""The terrain is cut down wherever a photo sees past it, so that its large Gaussians never veil the photo's own."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import max_pool2d

from crossview_ns.priors.model import PhotoPrior, TilePrior
from geosplat.camera import Camera

_LEVELS = 12
"""Heights at which each raised pixel of the tile is tried."""
_SETBACK_PX, _SETBACK_SHARE = 2.0, 0.03
"""How far behind what a photo shows the terrain must stay: in tile pixels, and as a share of the depth."""
_SLIVER_SHARE = 0.03
"""What is narrower than twice this share of a photo, such as a pole, shelters nothing behind it."""


@torch.no_grad()
def ceiling(
    tile: TilePrior, height: Float[Tensor, "h w"], photos: Sequence[PhotoPrior], depths: Sequence[Tensor]
) -> Float[Tensor, "h w"]:
    """For each pixel of the tile, the z from which some photo sees through it, or inf."""
    pixel_size = 1 / tile.camera.fx
    rows, columns = torch.nonzero(height - tile.street > tile.clearance, as_tuple=True)
    street = tile.street[rows, columns]
    feet = tile.points(torch.stack([columns, rows], dim=-1) + 0.5, street)
    step = (height[rows, columns] - street) / _LEVELS
    rises = step[:, None] * torch.arange(1, _LEVELS + 1, device=height.device)
    free = torch.zeros_like(rises, dtype=torch.bool)
    for photo, depth in zip(photos, depths, strict=True):
        reach_px = round(_SLIVER_SHARE * photo.camera.width)
        farthest = max_pool2d(depth[None], (1, 2 * reach_px + 1), 1, (0, reach_px))[0]
        _mark_free(free, feet, rises, photo.camera, farthest * (1 + _SETBACK_SHARE) + _SETBACK_PX * pixel_size)
    cut, solid_levels = free.max(dim=1)
    lowest = torch.where(cut, street + solid_levels * step, torch.inf)
    return torch.full_like(height, torch.inf).index_put_((rows, columns), lowest)


def _mark_free(
    free: Bool[Tensor, "n levels"],
    feet: Float[Tensor, "n 3"],
    rises: Float[Tensor, "n levels"],
    camera: Camera,
    limit: Float[Tensor, "height width"],
) -> None:
    projection = feet.new_tensor(np.array(camera.intrinsics @ camera.camera_from_world[:3]))
    u, v, z = (feet @ projection[:, :3].T + projection[:, 3]).T[..., None] + projection[:, 2, None, None] * rises
    inside = (u > 0) & (u < camera.width * z) & (v > 0) & (v < camera.height * z)
    u, v, z = u[inside], v[inside], z[inside]
    there = (v / z).long().clamp_max(camera.height - 1), (u / z).long().clamp_max(camera.width - 1)
    free[inside] |= z < limit[there]
