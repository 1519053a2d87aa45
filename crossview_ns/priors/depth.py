"""A depth for every pixel of every photo, from the terrain and from what stands around each station."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float

from crossview_ns.priors.casting import RAISED_M, RANGES_M, Horizon, Profiles
from crossview_ns.priors.facades import Facades, find_facades
from crossview_ns.priors.obstacles import stand_up
from crossview_ns.priors.shots import Shot, sample
from crossview_ns.priors.station import Station
from crossview_ns.priors.terrain import Terrain

SKY_M = 1500.0
GUESSED, MAPPED, MATCHED, CERTAIN = 0.2, 0.6, 0.8, 0.9
"""Confidences."""
_OVERHANG = 0.15
"""How far a building may stick out of its outline in the DSM, in radians."""
_MAPPED_SMOOTHING, _GUESSED_SMOOTHING = (0.06, 0.012), (0.2, 0.02)
"""The step in log depth that smoothing spares, and its reach in radians."""


@dataclass(frozen=True, eq=False)
class Sight:
    """What one photo shows, and how far away."""

    shot: Shot
    sky: Bool[np.ndarray, "h w"]
    street: Bool[np.ndarray, "h w"]
    obstacle: Bool[np.ndarray, "h w"]
    mapped: Bool[np.ndarray, "h w"]
    """Where the DSM gives the depth of something raised."""
    depth_m: Float[np.ndarray, "h w"]
    confidence: Float[np.ndarray, "h w"]
    measured: Bool[np.ndarray, "h w"]
    """Where another photo confirms the depth."""

    @property
    def wall(self) -> Bool[np.ndarray, "h w"]:
        return ~(self.sky | self.street | self.obstacle)


def cast_sights(stations: Sequence[Station], terrain: Terrain, stereo: bool) -> list[Sight]:
    raised = terrain.relief[terrain.relief > RAISED_M]
    typical_height_m = float(np.median(raised)) if len(raised) else None
    sights = []
    for station, facades in zip(stations, find_facades(stations, stereo, typical_height_m), strict=True):
        profiles = Profiles.around(station.position, terrain)
        # Whatever the DSM does not explain lies beyond it.
        mapped_m = np.where(profiles.measured, RANGES_M, 0).max(axis=1) if profiles.measured[:, 0].all() else 0
        beyond = Facades(np.maximum(facades.range_m, mapped_m), facades.matched & (facades.range_m > mapped_m))
        horizon = Horizon(profiles.top)
        sights += [
            _sight(shot, sky, horizon, beyond, terrain) for shot, sky in zip(station.shots, station.skies, strict=True)
        ]
    return sights


def _sight(shot: Shot, sky: np.ndarray, horizon: Horizon, beyond: Facades, terrain: Terrain) -> Sight:
    camera = shot.view.camera
    hits, facade = horizon.first_hits(shot), beyond.range_m[shot.azimuth]
    hit = hits <= facade
    distance = np.minimum(hits, facade)
    points = shot.rays * (distance / shot.reach)[..., None] + camera.position.astype(np.float32)
    pixels = terrain.pixels(points[..., :2])
    street = hit & (points[..., 2] - sample(terrain.street, pixels) < 0.15) & ~sky
    standing = hit & ~street
    if standing.any():
        gap, nearest = cv2.distanceTransformWithLabels(
            (~standing).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        distance = np.where(~hit & (gap < _OVERHANG * camera.fx), distance[standing][nearest - 1], distance)
    # Tabulated walls are staircases, which would open into slits from the side.
    depth_step, angle = _MAPPED_SMOOTHING if terrain.measured.any() else _GUESSED_SMOOTHING
    smooth = cv2.bilateralFilter(np.log(distance), -1, depth_step, max(angle * camera.fx, 1))
    distance = np.where(street, distance, np.exp(smooth))
    distance, obstacle = stand_up(shot, distance, street, sky, terrain, pixels)
    street &= ~obstacle
    depth = np.where(sky, SKY_M / np.hypot(shot.reach, shot.rays[..., 2]), distance / shot.reach)
    measured = ~hit & ~sky & ~obstacle & beyond.matched[shot.azimuth]
    # The farther the street, the likelier that something stands in front of it.
    level = np.clip(-3 * shot.slope, GUESSED, MAPPED)
    confidence = np.select([sky, obstacle, street, hit, measured], [CERTAIN, GUESSED, level, MAPPED, MATCHED], GUESSED)
    return Sight(
        shot,
        sky,
        street,
        obstacle,
        standing & ~sky & ~obstacle,
        depth.astype(np.float32),
        confidence.astype(np.float32),
        measured,
    )
