"""What the network sees of a scene: encoded pictures, and hints that describe the priors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import interpolate

from crossview_ns import poses
from crossview_ns.network.model import Images
from crossview_ns.network.sizes import PATCH_PX, NetworkSize
from crossview_ns.priors import PhotoPrior, Priors, TilePrior

TYPICAL_DEPTH_M = 20.0
HEIGHT_UNIT_M = 10.0
"""These two bring what the network reads and writes to about 1."""

Encode = Callable[[Float[Tensor, "images 3 height width"]], Float[Tensor, "images rows columns channels"]]


@dataclass(frozen=True, eq=False)
class SceneInput:
    priors: Priors
    photos: Images
    tile: Images | None
    places_on_tile: Float[Tensor, "photos rows columns 2"] | None
    scale: float
    """The paper's shared scale: how far the photos' points lie from the first camera, on average, in scene units."""
    poses: poses.Poses


@torch.no_grad()
def scene_input(priors: Priors, size: NetworkSize, encode: Encode) -> SceneInput:
    """All photos are stretched to the first one's shape. Their hints give each pixel's true direction."""
    first = priors.photos[0].camera
    grid = _grid(first.height, first.width, size.photo_patches)
    points = [_points(photo) for photo in priors.photos]
    origin = points[0].new_tensor(first.position)
    distances = torch.cat([(p - origin).norm(dim=-1)[~one.sky] for p, one in zip(points, priors.photos, strict=True)])
    scale = float(distances.mean()) if len(distances) else TYPICAL_DEPTH_M * priors.units_per_m
    hints = [_photo_hints(photo, p, priors.units_per_m) for photo, p in zip(priors.photos, points, strict=True)]
    photos = _images([photo.rgb for photo in priors.photos], hints, grid, size, encode)

    tile = places = None
    if priors.tile:
        camera = priors.tile.camera
        side_m = max(camera.width, camera.height) / camera.fx / priors.units_per_m
        tile_grid = _grid(camera.height, camera.width, min(round(side_m / size.tile_patch_m), size.tile_patches))
        tile = _images([priors.tile.rgb], [_tile_hints(priors.tile, priors)], tile_grid, size, encode)
        centres = torch.cat([interpolate(p.permute(2, 0, 1)[None], grid, mode="nearest-exact") for p in points])
        pixels = camera.project(centres.permute(0, 2, 3, 1).numpy(force=True))[0]
        places = origin.new_tensor(pixels[..., ::-1] / (camera.height, camera.width) * tile_grid - 0.5)
    cameras = poses.encode([photo.camera for photo in priors.photos], first, scale).to(origin.device)
    return SceneInput(priors, photos, tile, places, scale, cameras)


def _grid(height: int, width: int, patches: int) -> tuple[int, int]:
    rows, columns = (max(round(patches * side / max(height, width)), 1) for side in (height, width))
    return rows, columns


def _images(rgb: list[Tensor], hints: list[Tensor], grid: tuple[int, int], size: NetworkSize, encode: Encode) -> Images:
    def resized(pictures: list[Tensor], patch_px: int) -> Tensor:
        shape = (grid[0] * patch_px, grid[1] * patch_px)
        batch = [interpolate(one.permute(2, 0, 1)[None], shape, mode="bilinear", antialias=True) for one in pictures]
        return torch.cat(batch).contiguous(memory_format=torch.channels_last)

    output_px = size.output_px_per_patch
    return Images(encode(resized(rgb, PATCH_PX)), resized(rgb, output_px), resized(hints, output_px))


def _points(photo: PhotoPrior) -> Float[Tensor, "height width 3"]:
    camera = photo.camera
    return photo.depth.new_tensor(camera.unproject(camera.pixel_centres(), photo.depth.numpy(force=True)))


def _photo_hints(photo: PhotoPrior, points: Tensor, units_per_m: float) -> Float[Tensor, "height width hints"]:
    offsets_m = (points - points.new_tensor(photo.camera.position)) / units_per_m
    east, north, up = (offsets_m / offsets_m.norm(dim=-1, keepdim=True)).unbind(-1)
    depth = (photo.depth / (TYPICAL_DEPTH_M * units_per_m)).log().clamp(-3, 3)
    rise = (offsets_m[..., 2] / HEIGHT_UNIT_M).clamp(-3, 3)
    return torch.stack([depth, rise, photo.confidence, photo.sky.float(), east, north, 2 * up, (10 * up).tanh()], -1)


def _tile_hints(tile: TilePrior, priors: Priors) -> Float[Tensor, "height width hints"]:
    """Heights are relative to the first photo. Each pixel also learns where the nearest camera stands and looks."""
    places = tile.camera.unproject(tile.camera.pixel_centres(), np.zeros(tile.height.shape))[..., :2]
    cameras = [photo.camera for photo in priors.photos]
    offsets_m = tile.height.new_tensor(places[:, :, None] - [camera.position[:2] for camera in cameras])
    offsets_m /= priors.units_per_m
    distances_m = offsets_m.norm(dim=-1).clamp_min(1e-3)
    directions = offsets_m / distances_m[..., None]
    ahead = (directions * offsets_m.new_tensor(np.array([camera.forward[:2] for camera in cameras]))).sum(dim=-1)
    distance_m, nearest = distances_m.min(dim=-1)
    east, north = directions.take_along_dim(nearest[..., None, None], dim=2)[:, :, 0].unbind(-1)
    height = (tile.height - cameras[0].position[2]) / (HEIGHT_UNIT_M * priors.units_per_m)
    nearness = [2 * (-distance_m / reach_m).exp() for reach_m in (8.0, 40.0)]
    hints = [height.clamp(-5, 5), tile.confidence, tile.valid.float(), *nearness, east, north, ahead.amax(dim=-1)]
    return torch.stack(hints, dim=-1)
