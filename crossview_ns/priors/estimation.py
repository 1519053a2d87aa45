"""From a capture to its priors."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import torch

from crossview_ns.priors import colours
from crossview_ns.priors.depth import GUESSED, MATCHED, SKY_M, Sight, cast_sights
from crossview_ns.priors.lanes import continued_lanes
from crossview_ns.priors.model import PhotoPrior, Priors, TilePrior
from crossview_ns.priors.patches import merge_pixels, redundant
from crossview_ns.priors.refinement import with_monocular, with_stereo
from crossview_ns.priors.shots import rescaled, shots_of
from crossview_ns.priors.sky import SkySegmenter, skies_of
from crossview_ns.priors.skyline import carved
from crossview_ns.priors.station import Station, stations_of
from crossview_ns.priors.terrain import Terrain, terrain_of
from geosplat.capture import Capture
from geosplat.depth.monocular import DepthPrior
from geosplat.gaussians import Gaussians, Origin

_OPACITY = 0.99
_OUTLINE_OPACITY = 0.3
_GRAZING_SLOPES = (0.05, 0.1)
_STEEP_SLOPE = 0.45
_FAR_WALL_M = 45.0
"""Other views tend to enlarge the street above that slope, and walls beyond this depth."""
_PANORAMA_COLUMNS = 1024
_WALL_SETBACK_M = 1.0
_CLEARANCE_M = 0.6
"""Gaussians are sorted by their centres, so the terrain's large ones must lie well behind the photos' small ones."""
_WALL_COLOUR_REACH_M = 8.0


def estimate_priors(
    capture: Capture,
    camera_heights_m: Mapping[str, float] | None = None,
    *,
    photo_side_px: int = 518,
    tile_side_px: int = 518,
    sky_masks: Mapping[str, np.ndarray] | None = None,
    segmenter: SkySegmenter | None = None,
    monocular: DepthPrior | None = None,
    stereo: bool = True,
) -> Priors:
    """Depth for every photo, and height and colour for the tile, in the capture's scene frame.

    Args:
        camera_heights_m: Each photo's height above the street, by name. Hand height by default.
        photo_side_px: Larger photos are reduced to this longest side; `tile_side_px` does the same for the tile.
        sky_masks: Known skies, by name. Otherwise the `segmenter` finds them, and without one, geometry and colour.
        monocular: Refines what neither a map nor stereo gives.
        stereo: Whether to match photos with each other.
    """
    shots, scale = shots_of(capture, photo_side_px), capture.frame.scale
    stations = stations_of(shots, skies_of(shots, sky_masks or {}, segmenter), camera_heights_m or {})
    terrain = terrain_of(capture, np.array([station.foot for station in stations]), tile_side_px)
    if terrain.measured.any():
        terrain = carved(terrain, stations)
    sights = sorted(cast_sights(stations, terrain, stereo), key=lambda sight: shots.index(sight.shot))
    if stereo:
        sights = with_stereo(sights)
    if monocular:
        sights = [with_monocular(sight, monocular) for sight in sights]
    tiled = capture.maps.imagery is not None
    backdrop = [colours.dome(sights, 1.6 * SKY_M * scale)]
    if tiled:
        backdrop += continued_lanes(stations, terrain, scale)
    return Priors(
        tuple(_photo_prior(index, sights, tiled, scale) for index in range(len(sights))),
        _tile_prior(terrain, stations, sights, scale) if tiled else None,
        Gaussians.concatenate(backdrop),
        scale,
    )


def _photo_prior(index: int, sights: Sequence[Sight], tiled: bool, scale: float) -> PhotoPrior:
    sight, view = sights[index], sights[index].shot.view
    rgb = view.rgb / np.float32(255)
    opacity = (view.usable & ~redundant(index, sights)) * np.float32(_OPACITY)
    # An outline's pixels are partly sky, which would show as a halo from elsewhere.
    opacity[~sight.sky & (cv2.dilate(sight.sky.view(np.uint8), np.ones((3, 3), np.uint8)) > 0)] *= _OUTLINE_OPACITY
    if tiled:  # Near the horizon the tile shows the street better.
        opacity[sight.street] *= np.interp(-sight.shot.slope[sight.street], _GRAZING_SLOPES, (0.02, 1))
    magnified = (sight.street & (-sight.shot.slope < _STEEP_SLOPE)) | (sight.wall & (sight.depth_m > _FAR_WALL_M))
    patches = merge_pixels(rgb, sight.depth_m, opacity, magnified)
    origin = np.where(sight.measured, Origin.MEASURED, Origin.ONE_PHOTO).astype(np.uint8)
    arrays = (rgb, sight.depth_m * scale, sight.confidence, sight.sky, origin, *patches)
    return PhotoPrior(view.name, rescaled(view.camera, scale), *map(_tensor, arrays))


def _tile_prior(terrain: Terrain, stations: Sequence[Station], sights: Sequence[Sight], scale: float) -> TilePrior:
    street = colours.from_above(terrain, sights, [one.street & (one.shot.slope < -0.1) for one in sights])
    walls = colours.from_above(terrain, sights, [one.wall for one in sights])
    columns = min(round(2 * np.pi * sights[0].shot.view.camera.fx), _PANORAMA_COLUMNS)
    arrays = (
        colours.matched_tile(terrain, street),
        terrain.narrowed(_WALL_SETBACK_M).top * scale,
        np.where(terrain.measured, MATCHED, GUESSED),
        terrain.imaged,
        colours.spread(walls, _WALL_COLOUR_REACH_M / terrain.pixel_m),
        np.stack([colours.wall_panorama(station, sights, columns) for station in stations]),
        np.array([station.position for station in stations]) * scale,
        np.full(terrain.top.shape, _CLEARANCE_M * scale),
        terrain.street * scale,
    )
    return TilePrior(rescaled(terrain.camera, scale), *map(_tensor, arrays))


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array)
