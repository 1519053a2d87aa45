"""Colour for what the photos do not show: the tile matched to them, walls, and the sky behind the camera."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from jaxtyping import Float

from crossview_ns.priors.depth import Sight
from crossview_ns.priors.model import PANORAMA_ELEVATION
from crossview_ns.priors.shots import cylinder
from crossview_ns.priors.station import Station
from crossview_ns.priors.terrain import Terrain
from geosplat.filling import pull_push
from geosplat.gaussians import SH_DC, Gaussians
from geosplat.maps.warp import Weighted, weighted

_DOME_GAUSSIANS = 1500
_GAINS = (0.7, 1.5)
"""Shadows differ between the tile and the photos, so a free regression would flatten the tile."""


def from_above(terrain: Terrain, sights: Sequence[Sight], weights: Sequence[np.ndarray]) -> Weighted:
    """The sum of the photos' weighted colours, and of the weights, that fall in each pixel of the terrain."""
    total = np.zeros((terrain.top.size, 4), np.float32)
    for sight, weight in zip(sights, weights, strict=True):
        shot, depth = sight.shot, sight.depth_m
        chosen = np.nonzero(weight[::2, ::2] * shot.view.usable[::2, ::2])
        chosen = (2 * chosen[0], 2 * chosen[1])
        pixels = terrain.pixels(shot.rays[chosen][:, :2] * depth[chosen][:, None] + shot.view.camera.position[:2])
        inside = terrain.camera.contains(pixels, depth[chosen])
        cells = pixels[inside, 1].astype(int) * terrain.camera.width + pixels[inside, 0].astype(int)
        share = weight[chosen][inside]
        for channel, values in enumerate((*(shot.view.rgb[chosen][inside].T / 255), 1.0)):
            total[:, channel] += np.bincount(cells, values * share, len(total))
    return total.reshape(*terrain.top.shape, 4)


def spread(total: Weighted, sigma_px: float) -> Float[np.ndarray, "h w c"]:
    """The local mean of what `from_above` gathered, continued to where nothing fell."""
    total = cv2.GaussianBlur(total, (0, 0), sigma_px)
    weight = total[..., -1]
    return pull_push(total[..., :-1] / np.maximum(weight[..., None], 1e-9), np.minimum(weight * 4, 1), 1.0)


def wall_panorama(station: Station, sights: Sequence[Sight], columns: int) -> Float[np.ndarray, "4 rows columns"]:
    """The station's entry in `TilePrior.panoramas`."""
    rows = round(columns * PANORAMA_ELEVATION / np.pi)
    elevations = PANORAMA_ELEVATION * (1 - 2 * (np.arange(rows) + 0.5) / rows)
    others = tuple(~sight.wall for sight in sights if sight.shot in station.shots)
    rgb, other, seen = replace(station, skies=others).look(cylinder(np.tan(elevations), columns), max(columns // 3, 8))
    walls = cv2.erode((seen & ~other).view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    return np.moveaxis(weighted(rgb, walls), -1, 0)


def matched_tile(terrain: Terrain, street_colours: Weighted) -> Float[np.ndarray, "h w 3"]:
    """The tile in the photos' light, judged on the streets that both show."""
    shared = (street_colours[..., 3] > 0) & terrain.imaged
    rgb = terrain.rgb
    if shared.sum() * terrain.pixel_m**2 > 10:
        ours, theirs = street_colours[shared, :3] / street_colours[shared, 3:], rgb[shared]
        grey = theirs.mean(axis=1)
        gain = np.clip(np.cov(ours.mean(axis=1), grey)[0, 1] / (grey.var() + 1e-6), *_GAINS)
        rgb = (rgb - theirs.mean(axis=0)) * np.float32(gain) + ours.mean(axis=0)
    return pull_push(rgb.clip(0, 1), terrain.imaged)


def dome(sights: Sequence[Sight], radius: float) -> Gaussians:
    """A sphere about the origin, in the mean colours of the sky at each height and of the land below it."""
    thin, shots = np.s_[::4, ::4], [sight.shot for sight in sights]
    rgb = np.concatenate([shot.view.rgb[thin].reshape(-1, 3) for shot in shots]) / 255
    sine = np.sin(np.arctan(np.concatenate([shot.slope[thin].ravel() for shot in shots])))
    sky = np.concatenate([sight.sky[thin].ravel() for sight in sights])
    usable = np.concatenate([shot.view.usable[thin].ravel() for shot in shots])
    up = 1 - 2 * (np.arange(_DOME_GAUSSIANS) + 0.5) / _DOME_GAUSSIANS
    turn = np.arange(_DOME_GAUSSIANS) * np.pi * (3 - np.sqrt(5))
    directions = np.column_stack([np.sqrt(1 - up**2) * np.sin(turn), np.sqrt(1 - up**2) * np.cos(turn), up])
    members = usable & (sky | (sine < 0.05) | ~sky.any())
    members = members if members.any() else np.ones_like(members)
    bins = np.rint(sine[members] * 20).astype(int) + 20
    counts = np.bincount(bins, minlength=41)
    seen = np.flatnonzero(counts)
    means = [np.bincount(bins, channel, 41)[seen] / counts[seen] for channel in rgb[members].T]
    colours = np.column_stack([np.interp(up * 20 + 20, seen, mean) for mean in means])
    sigma = 0.8 * radius * np.sqrt(4 * np.pi / _DOME_GAUSSIANS)
    normals = np.where(up[:, None] < 0, -directions, directions)
    attributes = (
        directions * radius,
        np.tile(np.log([sigma, sigma, 0.05 * sigma]), (len(up), 1)),
        np.column_stack([1 + normals[:, 2], -normals[:, 1], normals[:, 0], np.zeros_like(up)]),
        np.full((len(up), 1), 5.0),
        (colours - 0.5) / SH_DC,
        np.zeros((len(up), 0, 3)),
    )
    return Gaussians(*(torch.from_numpy(attribute.astype(np.float32)) for attribute in attributes))
