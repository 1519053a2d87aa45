"""The reliable Gaussians: one for each pixel that shows something new."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, UInt8

from geoprop_ns.surface import Surface
from geosplat.gaussians import Gaussians, Origin
from geosplat.surfels import surfels

_SIGMA_PX = 0.65
_OPACITY = 0.3
"""Low, because the nearest of opaque neighbours would hide the others, and shift the picture as the view turns."""
_SAME_SURFACE = 4.0
_IN_EMPTY_SPACE = 6.0
"""Both in parallax."""
_SHARPER = 1.3
"""How much finer a photo must resolve a surface to add Gaussians where there already are some."""
_MOST_PIXELS_FOR_TWO_LAYERS = 2_500_000
"""A second photo's Gaussians sharpen a surface a little, which is worth their cost only in a small scene."""


def reliable_gaussians(
    surfaces: Sequence[Surface], exposures: Float[np.ndarray, "photos"]
) -> tuple[Gaussians, UInt8[np.ndarray, "n"]]:
    """The dense cloud, and the origin of each of its Gaussians."""
    parts, origins = [], []
    layers = 2 if sum(surface.depth.size for surface in surfaces) <= _MOST_PIXELS_FOR_TWO_LAYERS else 1
    sizes_so_far: list[np.ndarray] = []
    for surface, exposure in zip(surfaces, exposures, strict=True):
        camera = surface.view.camera
        sizes = camera.pixel_size(surface.depth).astype(np.float32)
        chosen = _new_pixels(surface, sizes, surfaces, sizes_so_far, layers)
        sizes_so_far.append(np.where(chosen, sizes, np.inf))
        parts.append(surfels(camera, surface.depth, surface.view.rgb / (255 * exposure), chosen, _SIGMA_PX, _OPACITY))
        origins.append(np.where(surface.measured[chosen], Origin.MEASURED, Origin.ONE_PHOTO).astype(np.uint8))
    return Gaussians.concatenate(parts), np.concatenate(origins)


def _new_pixels(
    surface: Surface, sizes: np.ndarray, surfaces: Sequence[Surface], sizes_so_far: Sequence[np.ndarray], layers: int
) -> Bool[np.ndarray, "h w"]:
    """Leave out what enough earlier photos' Gaussians cover, and guessed depths that another photo measured past."""
    left = np.flatnonzero(surface.view.usable)
    points = surface.points().reshape(-1, 3)[left]
    covers = np.zeros(sizes.size, np.uint8)
    for index, other in enumerate(surfaces):
        if other is surface or not other.may_see(points):
            continue
        seen = other.sight(points)
        pixels = left[seen.indices]
        drop = (seen.lead > _IN_EMPTY_SPACE) & other.measured[seen.pixels] & ~surface.measured.flat[pixels]
        if index < len(sizes_so_far):
            sharp_enough = sizes_so_far[index][seen.pixels] < _SHARPER * sizes.flat[pixels]
            covers[pixels] += (np.abs(seen.lead) < _SAME_SURFACE) & sharp_enough
            drop |= covers[pixels] >= layers
        left, points = np.delete(left, seen.indices[drop]), np.delete(points, seen.indices[drop], axis=0)
    chosen = np.zeros(sizes.shape, bool)
    chosen.flat[left] = True
    return chosen
