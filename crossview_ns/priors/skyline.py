"""Comparing a DSM with the skylines that the photos show."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.ndimage import maximum_filter1d

from crossview_ns.priors.shots import AZIMUTHS, azimuth_index, bearings, sample
from crossview_ns.priors.station import Station
from crossview_ns.priors.terrain import Terrain
from geosplat.parallel import serial

_NEAREST_M = 2.0
_TOLERANCE = np.radians(2.0)
_FREE_RADIUS_M = 1.0


@serial
def _steepest(top: np.ndarray, eyes: np.ndarray, steps: np.ndarray, nearest_px: float) -> np.ndarray:
    """The greatest rise per pixel of distance, from each (u, v, height) along each unit step."""
    slopes, highest = np.zeros((len(eyes), len(steps)), np.float32), top.max()
    for eye in range(len(eyes)):
        u, v, height = eyes[eye]
        for ray in range(len(steps)):
            distance, best = nearest_px, 0.0
            while highest - height > best * distance:
                column, row = u + distance * steps[ray, 0], v + distance * steps[ray, 1]
                if not (0 <= column < top.shape[1] and 0 <= row < top.shape[0]):
                    break
                rise = top[int(row), int(column)] - height
                if rise > best * distance:
                    best = rise / distance
                distance += 0.6 + 0.015 * distance
            slopes[eye, ray] = best
    return slopes


def skyline_mismatch(
    station: Station, terrain: Terrain, shifts_m: Float[np.ndarray, "shifts 2"], turns: Sequence[int], stride: int
) -> Float[np.ndarray, "shifts turns"]:
    """How badly the DSM explains the station's skyline, were it shifted east and north and turned clockwise.

    Every `stride`-th azimuth is compared, and `turns` count in those steps. The unit is a degree of skyline missed.
    """
    elevation, clear = station.skyline.elevation[::stride], station.skyline.clear[::stride]
    seen = np.flatnonzero(np.isfinite(elevation))
    needed, lookup = np.unique((seen + np.array(turns)[:, None]) % len(elevation), return_inverse=True)
    pixels = terrain.pixels(station.position[:2] + shifts_m)
    eyes = np.column_stack([pixels, sample(terrain.street, pixels[None])[0] + station.height_m]).astype(np.float64)
    steps = bearings()[::stride][needed].astype(np.float64) * (1, -1)
    predicted = np.arctan(
        _steepest(terrain.top, eyes, steps, _NEAREST_M / terrain.pixel_m) / np.float32(terrain.pixel_m)
    )
    error = predicted[:, lookup.reshape(len(turns), -1)] - elevation[seen].astype(np.float32)
    error = np.where(clear[seen], error, np.minimum(error, 0)) / np.float32(_TOLERANCE)
    return np.log1p(np.minimum(error**2, 40)).sum(axis=-1) * (stride * 360 / AZIMUTHS / np.log1p(40))


def carved(terrain: Terrain, stations: Sequence[Station]) -> Terrain:
    """Lower whatever stands where a photo saw sky, or where a photographer stood."""
    relief = terrain.relief
    raised = relief > 0
    places, street, heights = terrain.east_north()[raised], terrain.street[raised], relief[raised]
    for station in stations:
        limits = np.where(station.skyline.clear, station.skyline.elevation + _TOLERANCE / 4, 1.57)
        limits = np.tan(np.maximum(maximum_filter1d(limits, 7, mode="wrap"), 0))
        offsets = places - station.position[:2]
        distance = np.hypot(*offsets.T)
        room = station.position[2] + (distance + terrain.pixel_m) * limits[azimuth_index(offsets)] - street
        heights = np.where((room < 0.3 * heights) | (distance < _FREE_RADIUS_M), 0, np.minimum(heights, room))
    relief[raised] = heights
    return replace(terrain, top=terrain.street + relief)
