"""How far away the things around each station stand, where no DSM says.

A vertical line looks vertical from everywhere, however slanted its wall is. So whole columns are matched between
stations, over baselines at which square windows fail. Where none match, things are as tall as is typical.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import median_filter

from crossview_ns.priors.casting import FAR_M
from crossview_ns.priors.shots import AZIMUTHS, bearings, cylinder
from crossview_ns.priors.station import Station
from geosplat.parallel import serial

_COLUMNS = AZIMUTHS // 2
_LOWEST, _SLOPE_STEP, _ROWS = -0.4, 0.008, 200
_RANGES_M = np.geomspace(3.0, FAR_M, 330)
_PARTNERS = 3
_BASELINES_M = (0.5, 60.0)
_TYPICAL_HEIGHT_M = 12.0
"""Above the camera."""
_HEIGHTS_M = [5.0, 7.0, 10.0, 14.0, 19.0, 26.0, 36.0]
_CHANCE_DIFFERENCE = 0.8
"""Between unrelated pixels, on a scale up to 1. What no partner sees costs as much."""
_GUESS_WEIGHT, _SLIDE_COST, _JUMP_COST = 0.15, 0.04, 2.5
_LEAST_EVIDENCE = 0.25
_LEAST_PARALLAX = np.radians(2.0)
_UNSEEN, _SOLID, _SKY = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Facades:
    range_m: Float[np.ndarray, " azimuths"]
    matched: Bool[np.ndarray, " azimuths"]
    """Where another station confirms the range."""


def find_facades(stations: Sequence[Station], stereo: bool, typical_height_m: float | None) -> list[Facades]:
    """Unless it is given, the typical height is the one that suits the matches best."""
    costs = _match_columns(stations) if stereo and len(stations) > 1 else [None] * len(stations)
    slopes = [_skyline_slopes(station) for station in stations]
    if typical_height_m is None:
        heights_m = _HEIGHTS_M if any(cost is not None for cost in costs) else [_TYPICAL_HEIGHT_M]
    else:
        heights_m = [typical_height_m]
    trials = [[_best_ranges(*pair, height_m) for pair in zip(costs, slopes, strict=True)] for height_m in heights_m]
    best = min(trials, key=lambda trial: sum(cost for _, cost in trial))
    return [
        Facades(found.range_m, found.matched & _has_parallax(station, stations, found.range_m))
        for station, (found, _) in zip(stations, best, strict=True)
    ]


def _partners(station: Station, stations: Sequence[Station]) -> list[int]:
    baselines = np.linalg.norm([station.position - other.position for other in stations], axis=1)
    return [k for k in np.argsort(baselines) if _BASELINES_M[0] < baselines[k] < _BASELINES_M[1]][:_PARTNERS]


def _has_parallax(station: Station, stations: Sequence[Station], range_m: np.ndarray) -> Bool[np.ndarray, " azimuths"]:
    """Far along the line between two stations, their pictures agree at any range."""
    offsets = [stations[k].position - station.position for k in _partners(station, stations)]
    across_m = [np.abs(bearings() @ (north, -east)) for east, north, _ in offsets]
    return np.max(across_m, axis=0, initial=0) > _LEAST_PARALLAX * range_m


def _skyline_slopes(station: Station) -> np.ndarray:
    elevation = station.skyline.elevation
    seen = np.flatnonzero(np.isfinite(elevation))
    if not len(seen):
        return np.full(AZIMUTHS, 0.5)
    elevation = np.interp(np.arange(AZIMUTHS), seen, elevation[seen], period=AZIMUTHS)
    return np.tan(np.maximum(median_filter(elevation, 31, mode="wrap"), 0.01))


def _best_ranges(cost: np.ndarray | None, slopes: np.ndarray, height_m: float) -> tuple[Facades, float]:
    guess = np.clip(height_m / slopes, _RANGES_M[0], FAR_M)
    if cost is None:
        return Facades(guess.astype(np.float32), np.zeros(AZIMUTHS, bool)), 0.0
    doubt = np.log(_RANGES_M / guess[::2, None]).astype(np.float32) ** 2
    # Going a little more than once round ties the end to the start.
    lap = np.arange(-_COLUMNS // 8, _COLUMNS + _COLUMNS // 8) % _COLUMNS
    total = cost + np.float32(_GUESS_WEIGHT) * doubt * cost.any(axis=1, keepdims=True).clip(0.01)
    path = _cheapest_path(total[lap], _SLIDE_COST, _JUMP_COST)[_COLUMNS // 8 : -_COLUMNS // 8]
    evidence = cv2.blur(cost[np.arange(_COLUMNS), path][None], (15, 1))[0]
    ranges = np.exp(_smoothed(np.log(_RANGES_M[path])))
    facades = Facades(ranges.repeat(2).astype(np.float32), (evidence < -_LEAST_EVIDENCE).repeat(2))
    return facades, float(total[np.arange(_COLUMNS), path].sum())


def _smoothed(log_range: np.ndarray) -> np.ndarray:
    padded = np.pad(log_range, 16, mode="wrap").astype(np.float32)
    return cv2.bilateralFilter(padded[None], 25, 0.15, 5)[0, 16:-16]


def _match_columns(stations: Sequence[Station]) -> list[np.ndarray | None]:
    """For each station with a partner, the cost of each range in each column. Agreement makes it negative."""
    panoramas = [_panorama(station) for station in stations]
    costs: list[np.ndarray | None] = []
    for station, panorama in zip(stations, panoramas, strict=True):
        partners = _partners(station, stations)
        cost = np.zeros((_COLUMNS, len(_RANGES_M)), np.float32)
        for k in partners:
            offset = station.position - stations[k].position
            _add_column_costs(panorama, panoramas[k], offset, station.height_m, _RANGES_M, cost)
        costs.append(cost / np.float32(np.sqrt(len(partners))) if partners else None)
    return costs


def _panorama(station: Station) -> Float[np.ndarray, "columns rows 5"]:
    """Brightness, its vertical change, two colour differences and a label, on a cylinder."""
    slopes = _LOWEST + _SLOPE_STEP * np.arange(_ROWS)
    rgb, sky, seen = station.look(np.ascontiguousarray(cylinder(slopes, _COLUMNS).swapaxes(0, 1)), 256)
    red, green, blue = cv2.split(cv2.GaussianBlur(rgb, (0, 0), 0.8))
    grey = (red + green + blue) / 3
    labels = np.where(seen, np.where(sky, _SKY, _SOLID), _UNSEEN)
    features = [grey * 4.0, np.gradient(grey, axis=1) * 12.0, (red - green) * 4, (blue - green) * 4, labels]
    return np.dstack(features).astype(np.float32)


@serial
def _add_column_costs(
    own: np.ndarray, other: np.ndarray, offset: np.ndarray, height_m: float, ranges: np.ndarray, cost: np.ndarray
) -> None:
    columns, rows, _ = own.shape
    for column in range(columns):
        top = rows - 1
        while top >= 0 and own[column, top, 4] != _SOLID:
            top -= 1
        if top < 0:
            continue
        east, north = np.sin(2 * np.pi * column / columns), np.cos(2 * np.pi * column / columns)
        for index, distance in enumerate(ranges):
            x, y = offset[0] + distance * east, offset[1] + distance * north
            there = int(np.arctan2(x, y) / (2 * np.pi) * columns + columns + 0.5) % columns
            zoom = distance / max(np.hypot(x, y), 0.1)
            # Seen from behind, or from much nearer or farther, a wall is not the same picture.
            comparable = (x * east + y * north) * zoom > -0.2 * distance and 0.2 < zoom < 5
            start = (_LOWEST * (zoom - 1) + offset[2] * zoom / distance) / _SLOPE_STEP + 0.5
            foot = max(int((-0.5 * height_m / distance - _LOWEST) / _SLOPE_STEP), 0)
            end = min(top + 5, rows)
            total, count = 0.0, 0
            for row in range(foot, end, 1 + max(end - foot, 0) // 40):
                count += 1
                theirs = int(start + row * zoom)
                if not 0 <= theirs < rows:
                    continue
                label, their_label = own[column, row, 4], other[there, theirs, 4]
                if label == _SOLID and their_label == _SOLID and comparable:
                    difference = np.float32(0)
                    for channel in range(4):
                        difference += abs(own[column, row, channel] - other[there, theirs, channel])
                    total += np.minimum(difference, 1.0) - _CHANCE_DIFFERENCE
                elif label == _SOLID and their_label == _SKY:
                    total += 1.0
                elif label == _SKY and their_label == _SKY:
                    total -= _CHANCE_DIFFERENCE
            cost[column, index] += total / (count + 4)


@serial
def _cheapest_path(cost: np.ndarray, slide: float, jump: float) -> np.ndarray:
    """One label per row, paying `slide` for each step between the labels of neighbours, and at most `jump`."""
    rows, labels = cost.shape
    totals = cost.copy()
    for row in range(1, rows):
        best = np.minimum(totals[row - 1], totals[row - 1].min() + jump)
        for label in range(1, labels):
            best[label] = min(best[label], best[label - 1] + slide)
        for label in range(labels - 2, -1, -1):
            best[label] = min(best[label], best[label + 1] + slide)
        totals[row] += best - best.min()
    path = np.full(rows, totals[-1].argmin())
    for row in range(rows - 2, -1, -1):
        path[row] = (totals[row] + np.minimum(np.abs(np.arange(labels) - path[row + 1]) * slide, jump)).argmin()
    return path
