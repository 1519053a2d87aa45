"""From priors and residuals to Gaussians, differentiably.

A Gaussian's shape follows the predicted surface, so that it stays a disc in its own picture wherever a network moves
it. No gradient flows through that shape into the neighbours' depths.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Float, UInt8
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from crossview_ns.priors import quaternions
from crossview_ns.priors.carving import ceiling
from crossview_ns.priors.model import PANORAMA_ELEVATION, PhotoPrior, PixelResiduals, Priors, Residuals, TilePrior
from geosplat.camera import Camera
from geosplat.gaussians import SH_DC, Gaussians, Origin

_SIGMA = 0.65
"""The standard deviation of a disc, in spacings between neighbours."""
_RENDERER_BLUR_PX = 0.27
"""Taken off a photo's discs, since renderers widen every splat."""
_THICKNESS = 0.3
"""Across the surface, as a share of the lesser standard deviation within it."""
_MOST_STRETCH = 20.0
_LONGEST_LYING_M, _LONGEST_STANDING_M = 0.5, 4.0
_TERRAIN_OPACITY = 0.98
_WALL_DROP_PX = 2.0
"""The step between neighbouring heights, in sizes of a tile pixel, from which a wall closes the gap."""
_MOST_WALL_GAUSSIANS_PER_PIXEL = 2
"""On average over the tile. Noisy predicted heights get coarser walls, and not millions of them."""


class Assembly(NamedTuple):
    ground: Gaussians
    """From the photos, and then the backdrop."""
    terrain: Gaussians
    """From the tile, and then its walls. Empty without a tile."""
    origins: UInt8[Tensor, " n"]
    """Values of `Origin` for `combined`."""

    @property
    def combined(self) -> Gaussians:
        return Gaussians.concatenate([self.ground, self.terrain])


def assemble(priors: Priors, residuals: Residuals | None = None) -> Assembly:
    """The scene's Gaussians, on the device that holds the priors."""
    residuals = residuals or Residuals()
    ground, origins, depths = [], [], []
    for index, photo in enumerate(priors.photos):
        changes = residuals.photos[index] if residuals.photos else PixelResiduals()
        depths.append(predicted_depth(photo, changes))
        pose = _camera_changes(photo, residuals, index)
        ground.append(_photo_gaussians(photo, depths[-1], changes, priors.units_per_m, *pose))
        origins.append(photo.origin[photo.patches[:, 1].long(), photo.patches[:, 0].long()])
    ground.append(priors.backdrop)
    origins.append(origins[0].new_full((len(priors.backdrop),), Origin.INVENTED))
    terrain = [priors.backdrop[:0]]
    if tile := priors.tile:
        height = predicted_height(tile, residuals.tile)
        height = height.clamp_max(ceiling(tile, height, priors.photos, depths)) - tile.clearance
        terrain += [_surface_gaussians(tile, height, residuals.tile), _wall_gaussians(tile, height, residuals.walls)]
        origins.append(torch.where(tile.valid.flatten(), Origin.MAP, Origin.INVENTED).to(torch.uint8))
        origins.append(origins[0].new_full((len(terrain[-1]),), Origin.INVENTED))
    harmonics = max(part.features_rest.shape[1] for part in ground + terrain)
    return Assembly(_joined(ground, harmonics), _joined(terrain, harmonics), torch.cat(origins))


def predicted_depth(photo: PhotoPrior, changes: PixelResiduals) -> Float[Tensor, "h w"]:
    return photo.depth if changes.geometry is None else photo.depth * _resized(changes.geometry, photo.depth).exp()


def predicted_height(tile: TilePrior, changes: PixelResiduals) -> Float[Tensor, "h w"]:
    return tile.height if changes.geometry is None else tile.height + _resized(changes.geometry, tile.height)


def _resized(image: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(image[None].to(like.dtype), like.shape, mode="bilinear")[0, 0]


def _camera_changes(photo: PhotoPrior, residuals: Residuals, index: int) -> tuple[Tensor, Tensor, Tensor]:
    """The camera's quaternion, position and focal lengths."""
    camera, tensor = photo.camera, photo.depth.new_tensor
    turn = tensor(Rotation.from_matrix(camera.world_from_camera[:3, :3]).as_quat()).roll(1)
    position, focal = tensor(camera.position), tensor([camera.fx, camera.fy])
    if residuals.shifts is not None:
        position = position + quaternions.to_matrix(turn) @ residuals.shifts[index].to(turn.dtype)
    if residuals.turns is not None:
        turn = quaternions.product(turn, quaternions.from_turn(residuals.turns[index].to(turn.dtype)))
    if residuals.log_zooms is not None:
        focal = focal * residuals.log_zooms[index].exp()
    return turn, position, focal


def _photo_gaussians(
    photo: PhotoPrior,
    depth_map: Tensor,
    changes: PixelResiduals,
    units_per_m: float,
    turn: Tensor,
    position: Tensor,
    focal: Tensor,
) -> Gaussians:
    camera, pixels, side = photo.camera, photo.patches[:, :2], photo.patches[:, 2:]
    nearness = 1 / depth_map
    columns, rows = pixels.long().unbind(-1)
    depth = 1 / nearness[rows, columns, None]
    rays = functional.pad((pixels - pixels.new_tensor([camera.cx, camera.cy])) / focal, (0, 1), value=1.0)
    with torch.no_grad():
        # Inverse depth is linear across a plane. These are the steps over that plane from one patch to the next.
        recession = -_gentle_slopes(nearness)[rows, columns] * depth * focal
        recession *= (_MOST_STRETCH / recession.norm(dim=-1, keepdim=True)).clamp_max(1)
        steps = torch.eye(3, device=rays.device)[:2] + recession[..., None] * rays[:, None]
        orientation, half_axes = quaternions.spanning(*(steps * (focal[0] / focal)[:, None]).unbind(1))
    sigmas = half_axes * ((_SIGMA * side - _RENDERER_BLUR_PX) * depth / focal[0])
    # Projection is linearised, so a long Gaussian that passes near a camera would veil its whole picture.
    longest_m = torch.where(recession[:, 1:].abs() > recession[:, :1].abs(), _LONGEST_LYING_M, _LONGEST_STANDING_M)
    sigmas = torch.minimum(sigmas, torch.maximum(sigmas[:, 1:], longest_m * units_per_m))
    gaussians = _discs(
        (rays * depth) @ quaternions.to_matrix(turn).T + position,
        quaternions.product(turn, orientation),
        sigmas,
        photo.patch_opacity,
        photo.patch_rgb,
    )
    return _changed(gaussians, changes, pixels, camera)


def _gentle_slopes(image: Float[Tensor, "h w"]) -> Float[Tensor, "h w 2"]:
    """The change per column and per row, on the gentler side of each pixel so as not to bridge an edge."""
    slopes = []
    for axis in (1, 0):
        steps = image.diff(dim=axis)
        before = torch.cat([steps.narrow(axis, 0, 1), steps], dim=axis)
        after = torch.cat([steps, steps.narrow(axis, -1, 1)], dim=axis)
        slopes.append(torch.where(before.abs() < after.abs(), before, after))
    return torch.stack(slopes, dim=-1)


def _surface_gaussians(tile: TilePrior, height: Tensor, changes: PixelResiduals) -> Gaussians:
    camera = tile.camera
    pixels = height.new_tensor(camera.pixel_centres()).flatten(0, 1)
    rise = (_gentle_slopes(height.detach()).flatten(0, 1) * camera.fx).clamp(-_WALL_DROP_PX, _WALL_DROP_PX)
    east, south = functional.pad(rise[:, :1], (2, 0)), functional.pad(rise[:, 1:], (2, 0))
    east[:, 0], south[:, 1] = 1, -1
    orientation, half_axes = quaternions.spanning(east, south)
    gaussians = _discs(
        tile.points(pixels, height.flatten()),
        orientation,
        half_axes * (_SIGMA / camera.fx),
        height.new_full((len(pixels),), _TERRAIN_OPACITY),
        tile.rgb.flatten(0, 1),
    )
    return _changed(gaussians, changes, pixels, camera)


def _wall_gaussians(tile: TilePrior, height: Tensor, changes: PixelResiduals) -> Gaussians:
    """A stack of upright discs under each pixel that stands well above a neighbour."""
    camera, padded = tile.camera, functional.pad(height[None], (1, 1, 1, 1), mode="replicate")[0]
    north, south, west, east = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    drop = height - torch.minimum(torch.minimum(north, south), torch.minimum(west, east))
    with torch.no_grad():
        rows, columns = torch.nonzero(drop * camera.fx > _WALL_DROP_PX, as_tuple=True)
        drop_px = drop[rows, columns] * camera.fx
        spacing_px = (drop_px.sum() / (_MOST_WALL_GAUSSIANS_PER_PIXEL * height.numel())).clamp_min(1.0)
        counts = (drop_px / spacing_px).ceil().long()
        stack = torch.repeat_interleave(counts)
        level = torch.arange(len(stack), device=stack.device) - (counts.cumsum(0) - counts)[stack]
        rows, columns, counts = rows[stack], columns[stack], counts[stack]
        slopes = torch.stack([east - west, north - south])
        eastward, northward = functional.avg_pool2d(slopes, 3, stride=1, padding=1)[:, rows, columns]
        # A quarter turn about x stands a disc up facing south, and a turn about z makes it face downhill.
        half_turn = torch.atan2(-eastward, northward) / 2
        orientation = torch.stack([half_turn.cos(), half_turn.cos(), half_turn.sin(), half_turn.sin()], -1) * 0.5**0.5
    pixels = torch.stack([columns, rows], dim=-1) + 0.5
    spacing = drop[rows, columns] / counts
    means = tile.points(pixels, height[rows, columns] - (level + 0.75) * spacing)
    gaussians = _discs(
        means,
        orientation,
        torch.stack([torch.full_like(spacing, 0.8 / camera.fx), spacing], dim=-1) * _SIGMA,
        torch.full_like(spacing, _TERRAIN_OPACITY),
        _wall_colours(tile, means.detach(), tile.wall_rgb[rows, columns]),
    )
    return _changed(gaussians, changes, pixels, camera)


def _wall_colours(tile: TilePrior, points: Tensor, plain: Tensor) -> Tensor:
    """What the nearest station that shows any wall in a point's direction shows there."""
    best, nearest = plain.new_zeros(len(points), 4), plain.new_full((len(points),), torch.inf)
    for panorama, viewpoint in zip(tile.panoramas, tile.viewpoints, strict=True):
        east, north, up = (points - viewpoint).unbind(-1)
        distance = torch.hypot(east, north)
        across = torch.atan2(-east, -north) / torch.pi + 1 / panorama.shape[-1]
        grid = torch.stack([across, torch.atan2(-up, distance) / PANORAMA_ELEVATION], dim=-1)
        seen = functional.grid_sample(panorama[None], grid[None, None], align_corners=False)[0, :, 0].T
        better = (seen[:, 3] > 0.5) & (distance < nearest)
        best, nearest = torch.where(better[:, None], seen, best), torch.where(better, distance, nearest)
    return plain + best[:, :3] - best[:, 3:] * plain


def _discs(means: Tensor, orientation: Tensor, sigmas: Tensor, opacity: Tensor, rgb: Tensor) -> Gaussians:
    sigmas = torch.cat([sigmas, _THICKNESS * sigmas.amin(dim=-1, keepdim=True)], dim=-1)
    rest = means.new_zeros(len(means), 0, 3)
    return Gaussians(means, sigmas.log(), orientation, opacity.logit()[:, None], (rgb - 0.5) / SH_DC, rest)


def _changed(gaussians: Gaussians, changes: PixelResiduals, pixels: Tensor, camera: Camera) -> Gaussians:
    grid = (2 * pixels / pixels.new_tensor([camera.width, camera.height]) - 1)[None, None]

    def sampled(image: Tensor) -> Tensor:
        values = functional.grid_sample(image[None].to(grid.dtype), grid, padding_mode="border", align_corners=False)
        return values[0, :, 0].T

    if changes.scales is not None:
        gaussians = replace(gaussians, scales=gaussians.scales + sampled(changes.scales))
    if changes.rotation is not None:
        turn = quaternions.from_turn(sampled(changes.rotation))
        gaussians = replace(gaussians, quats=quaternions.product(gaussians.quats, turn))
    if changes.opacity is not None:
        gaussians = replace(gaussians, opacities=gaussians.opacities + sampled(changes.opacity))
    if changes.harmonics is not None:
        values = sampled(changes.harmonics).unflatten(1, (-1, 3))
        gaussians = replace(gaussians, features_dc=gaussians.features_dc + values[:, 0], features_rest=values[:, 1:])
    return gaussians


def _joined(parts: list[Gaussians], harmonics: int) -> Gaussians:
    padded = [functional.pad(part.features_rest, (0, 0, 0, harmonics - part.features_rest.shape[1])) for part in parts]
    return Gaussians.concatenate([replace(part, features_rest=rest) for part, rest in zip(parts, padded, strict=True)])
