"""The street's cross-section, continued along it.

A photo shows the road well for a few car lengths, and a tile's pixels are too coarse for kerbs and lines. What stays
the same along the seen stretch is therefore drawn farther on, for as long as the tile shows the same street.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from jaxtyping import Float

from crossview_ns.priors.shots import sample
from crossview_ns.priors.station import Station
from crossview_ns.priors.terrain import Terrain
from geosplat.gaussians import SH_DC, Gaussians

_SEEN_HEIGHTS = 6.0
"""How far a photo shows the ground well, in camera heights."""
_REACH_M = 80.0
_SEGMENT_M = 0.8
_MOST_STRIPS = 500
_OPACITY = 0.9
_DEPTH_M = 0.25
"""Below the photos' Gaussians, and above the tile's."""
_LEAST_PROMINENCE = 3.0
_SAME_COLOUR = 0.07
_BRIGHTNESS_CHANGE, _HUE_CHANGE = 0.5, 0.06
"""The changes in the tile's colour, from 0 to 1, at which a strip has faded to 1/e."""


def ground_view(
    station: Station, east_north_m: Float[np.ndarray, "rows columns 2"], side_px: int
) -> tuple[np.ndarray, ...]:
    """The colour of level ground at these offsets from a station, and whether a photo shows it."""
    rgb, _, seen = station.look(np.insert(east_north_m, 2, -station.height_m, axis=-1), side_px)
    return rgb, seen


def street_direction(station: Station) -> Float[np.ndarray, "2"] | None:
    """The east and north of the direction along which the ground changes least, if one stands out."""
    steps = np.linspace(-1, 1, 200) * _SEEN_HEIGHTS * station.height_m
    places = np.stack(np.meshgrid(steps, steps), axis=-1)
    rgb, seen = ground_view(station, places, 256)
    grey = rgb.mean(axis=-1)
    seen = (cv2.erode(seen.view(np.uint8), np.ones((7, 7), np.uint8)) > 0) & (
        np.linalg.norm(places, axis=-1) < steps[-1]
    )
    if seen.sum() < 500:
        return None
    detail, places = np.tanh((grey - cv2.blur(grey, (7, 7))) * 15)[seen], places[seen] / (steps[1] - steps[0])

    def contrast(angle: float) -> float:
        bins = (places @ (np.cos(angle), -np.sin(angle)) + len(steps)).astype(int)
        return float((np.bincount(bins, detail) ** 2 / (np.bincount(bins) + 20)).sum())

    angles = np.radians(np.arange(0, 180, 1.5))
    scores = np.array([contrast(angle) for angle in angles])
    if scores.max() <= _LEAST_PROMINENCE * np.median(scores):
        return None
    angle = max(angles[scores.argmax()] + np.radians(np.arange(-1, 1.1, 0.25)), key=contrast)
    return np.array([np.sin(angle), np.cos(angle)])


def continued_lanes(stations: Sequence[Station], terrain: Terrain, units_per_m: float) -> list[Gaussians]:
    directions = [(station, street_direction(station)) for station in stations]
    found = [_strips(one, along, stations, terrain, units_per_m) for one, along in directions if along is not None]
    return [strips for strips in found if strips is not None]


def _strips(
    station: Station, along: np.ndarray, stations: Sequence[Station], terrain: Terrain, units_per_m: float
) -> Gaussians | None:
    right, seen_m = np.array([along[1], -along[0]]), _SEEN_HEIGHTS * station.height_m
    # Strips widen with their distance from the camera, as its pixels do.
    strips = min(round(2 * station.shots[0].view.camera.fx), _MOST_STRIPS)
    across = station.height_m * np.sinh(np.linspace(-1, 1, strips) * np.arcsinh(0.8 * _SEEN_HEIGHTS))

    def lattice(stops: np.ndarray) -> np.ndarray:
        return stops[:, None, None] * along + across[:, None] * right

    stretch = lattice(np.linspace(-1, 1, 61) * seen_m * 0.6)
    rgb, seen = ground_view(station, stretch, 518)
    counts = seen.sum(axis=0)
    if not counts.any():
        return None
    ordered = np.sort(np.where(seen[..., None], rgb, 2), axis=0)
    section = ordered[counts // 2, np.arange(len(across))]
    stops = np.arange(-_REACH_M, _REACH_M, _SEGMENT_M)
    offsets = lattice(stops)
    places = offsets + station.position[:2]
    pixels = terrain.pixels(places)
    tile = cv2.GaussianBlur(terrain.rgb, (0, 0), 1 / terrain.pixel_m)
    under = sample(tile, terrain.pixels(stretch + station.position[:2]))
    usual = (under * seen[..., None]).sum(axis=0) / np.maximum(counts, 1)[:, None]
    change = sample(tile, pixels) - usual
    # Shadows change brightness, so hue counts for more.
    strangeness = np.abs(change.mean(axis=-1)) / _BRIGHTNESS_CHANGE + change.std(axis=-1) / _HUE_CHANGE
    opacity = _OPACITY * np.exp(-(strangeness**2)) * np.minimum(4 * (1 - np.abs(stops) / _REACH_M), 1)[:, None]
    # A bus in the next lane is as constant as the lane, but the tile does not share its hue.
    hue_gap = section - usual - np.median((section - usual)[counts > 0], axis=0)
    opacity *= np.exp(-((hue_gap.std(axis=-1) / _HUE_CHANGE) ** 2))
    # Dashes, shadows and parked cars are not the same all along.
    constant = (seen & (np.abs(rgb - section).max(axis=-1) < _SAME_COLOUR)).sum(axis=0) / (counts + 10)
    opacity *= np.clip((constant - 0.2) / 0.25, 0, 1)
    distance = np.linalg.norm(offsets, axis=-1)
    nearest = np.min([np.linalg.norm(places - other.position[:2], axis=-1) for other in stations], axis=0)
    chosen = (
        (counts >= 8) & (opacity > 0.05) & (distance < nearest + 1e-3) & (np.abs(sample(terrain.relief, pixels)) < 0.1)
    )
    chosen &= ~(ground_view(station, offsets, 64)[1] & (distance < 0.9 * seen_m))
    columns = np.nonzero(chosen)[1]
    width = 0.6 * np.gradient(across)[columns]
    half_turn = np.arctan2(along[1], along[0]) / 2
    attributes = (
        np.column_stack([places[chosen], sample(terrain.street, pixels)[chosen] - _DEPTH_M]) * units_per_m,
        np.log(np.column_stack([np.full_like(width, 0.65 * _SEGMENT_M), width, 0.3 * width]) * units_per_m),
        np.tile([np.cos(half_turn), 0, 0, np.sin(half_turn)], (len(width), 1)),
        np.log(opacity[chosen] / (1 - opacity[chosen]))[:, None],
        (section[columns] - 0.5) / SH_DC,
        np.zeros((len(width), 0, 3)),
    )
    return Gaussians(*(torch.from_numpy(attribute.astype(np.float32)) for attribute in attributes))
