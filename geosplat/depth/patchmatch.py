"""PatchMatch stereo: a slanted plane for each pixel, which follows walls and slopes to a fraction of a pixel.

Lanes run over the samples of a pixel's window. Pixels are updated as on a chessboard, each colour reading only the
other, so the result does not depend on the threads.
"""

from typing import NamedTuple

import numpy as np
from numba import prange

from geosplat.depth.sampling import UNSEEN_EVIDENCE, Sources, evidence, sample
from geosplat.lanes import WIDTH, Ints, Lanes, clamp, exp, gather, lane, load, minimum, spread, to_ints, totals, where
from geosplat.parallel import inline, kernel, launch, routine

PARALLAX, SLOPE_U, SLOPE_V, EVIDENCE = range(4)
"""The channels of a plane map. Evidence, from 0 to 1, is that of the source that matches best."""


def _turned(*offsets: tuple[int, int]) -> np.ndarray:
    """Each offset in its four quarter turns, as a row of x and a row of y."""
    return np.array([turn for x, y in offsets for turn in ((x, y), (-y, x), (-x, -y), (y, -x))], np.float32).T.copy()


_INNER = _turned((1, 0), (1, 1), (2, 0), (2, 2))
_OUTER = _turned((3, 1), (1, 3), (4, 0), (3, 3))
_INNER[:, 15] = 0
_NEIGHBOURS = _turned((1, 0), (2, 1), (1, 2), (3, 0))
_DONORS = _turned((1, 0), (4, 3)).astype(np.int64)
_MAX_SLOPE = 6.0


class Settings(NamedTuple):
    pixel: float
    """The change of parallax that moves a point by one pixel in the sources."""
    low: float
    high: float
    smoothness: float
    colour_scale: float
    """The difference in colour, summed over 8-bit channels, at which a sample's weight falls to 1 / e."""


class _Window(NamedTuple):
    """Sixteen samples of the reference around a pixel."""

    dx: Lanes
    dy: Lanes
    weights: Lanes
    offsets: Ints


class _Patch(NamedTuple):
    """All that the score of a pixel's plane depends on, besides the sources."""

    u: float
    v: float
    inner: _Window
    outer: _Window
    inner_levels: Lanes
    outer_levels: Lanes
    """Grey levels less their mean, times the weights."""
    per_weight: float
    variance: float
    neighbours: _Window
    neighbour_parallax: Lanes


@inline
def _window(reference: np.ndarray, x: int, y: int, pattern: np.ndarray, settings: Settings) -> _Window:
    height, width, _ = reference.shape
    dx, dy = load(pattern, 0), load(pattern, WIDTH)
    # An offset that leaves the image is mirrored, which keeps its colour on the chessboard.
    dx = where(abs(dx + (x - (width - 1) / 2)) < width / 2, dx, -dx)
    dy = where(abs(dy + (y - (height - 1) / 2)) < height / 2, dy, -dy)
    offsets = (to_ints(clamp(dy + y, 0, height - 1)) * width + to_ints(clamp(dx + x, 0, width - 1))) * 4
    difference = spread(0.0)
    for channel in range(1, 4):
        difference += abs(gather(reference, offsets + channel) - reference[y, x, channel])
    return _Window(dx, dy, exp(difference * (-1 / settings.colour_scale)) + 0.02, offsets)


@inline
def _patch(reference: np.ndarray, planes: np.ndarray, x: int, y: int, settings: Settings) -> _Patch:
    inner, outer = _window(reference, x, y, _INNER, settings), _window(reference, x, y, _OUTER, settings)
    a, b = gather(reference, inner.offsets), gather(reference, outer.offsets)
    weighted_a, weighted_b = inner.weights * a, outer.weights * b
    sums = totals(inner.weights + outer.weights, weighted_a + weighted_b, weighted_a * a + weighted_b * b)
    per_weight = np.float32(1) / lane(sums, 0)
    mean = lane(sums, 1) * per_weight
    neighbours = _window(reference, x, y, _NEIGHBOURS, settings)
    return _Patch(
        x + 0.5,
        y + 0.5,
        inner,
        outer,
        inner.weights * (a - mean),
        outer.weights * (b - mean),
        per_weight,
        max(lane(sums, 2) * per_weight - mean * mean, 0.0),
        neighbours,
        gather(planes, neighbours.offsets + PARALLAX),
    )


@inline
def _on_plane(plane: tuple[float, float, float], window: _Window) -> Lanes:
    return window.dx * plane[SLOPE_U] + window.dy * plane[SLOPE_V] + plane[PARALLAX]


@inline
def _score(
    patch: _Patch, sources: Sources, plane: tuple[float, float, float], settings: Settings
) -> tuple[float, float]:
    """How well a plane explains the sources and continues its neighbours; and the best source's evidence."""
    inner, outer = patch.inner, patch.outer
    total = best = 0.0
    for source in range(len(sources.layouts)):
        a, in_view = sample(sources, source, inner.dx + patch.u, inner.dy + patch.v, _on_plane(plane, inner))
        if lane(where(in_view, 1.0, 0.0), WIDTH - 1) == 0:
            total += UNSEEN_EVIDENCE
            continue
        b, _ = sample(sources, source, outer.dx + patch.u, outer.dy + patch.v, _on_plane(plane, outer))
        weighted_a, weighted_b = inner.weights * a, outer.weights * b
        products = patch.inner_levels * a + patch.outer_levels * b
        means = totals(weighted_a + weighted_b, weighted_a * a + weighted_b * b, products) * patch.per_weight
        score = lane(evidence(means, spread(lane(means, 1)), spread(lane(means, 2)), patch.variance), 0)
        total, best = total + score, max(best, score)
    gaps = minimum(abs(_on_plane(plane, patch.neighbours) - patch.neighbour_parallax) * (0.5 / settings.pixel), 1.0)
    roughness = totals(gaps * patch.neighbours.weights, patch.neighbours.weights)
    return total / np.sqrt(len(sources.layouts)) - settings.smoothness * lane(roughness, 0) / lane(roughness, 1), best


@inline
def _noise(key: int) -> float:
    """A repeatable number in [-1, 1)."""
    key = (key ^ key >> 15) * 0x2C1B3C6D & 0xFFFFFFFF
    key = (key ^ key >> 12) * 0x297A2D39 & 0xFFFFFFFF
    return (key ^ key >> 15) / 2**31 - 1


@routine
def _improve_row(
    reference: np.ndarray, sources: Sources, planes: np.ndarray, y: int, turn: int, settings: Settings
) -> None:
    height, width, _ = planes.shape
    donors = _DONORS.shape[1]
    for x in range((y + turn) % 2, width, 2):
        patch = _patch(reference, planes, x, y, settings)
        best = (float(planes[y, x, PARALLAX]), float(planes[y, x, SLOPE_U]), float(planes[y, x, SLOPE_V]))
        best_score, best_evidence = -np.inf, 0.0
        for trial in range(-1, donors + 4):
            plane = best
            if 0 <= trial < donors:
                dx, dy = _DONORS[0, trial], _DONORS[1, trial]
                if not (0 <= x + dx < width and 0 <= y + dy < height):
                    continue
                donor = planes[y + dy, x + dx]
                slope_u, slope_v = float(donor[SLOPE_U]), float(donor[SLOPE_V])
                plane = (donor[PARALLAX] - slope_u * dx - slope_v * dy, slope_u, slope_v)
                change = abs(plane[0] - best[0]) + 2 * (abs(plane[1] - best[1]) + abs(plane[2] - best[2]))
                if change < 0.1 * settings.pixel:
                    continue
            elif trial >= donors:
                key = (((turn * height + y) * width + x) * 16 + trial) * 3 & 0xFFFFFFFF
                lift, tilt = ((0.7, 0.0), (0.0, 0.8), (0.2, 0.0), (0.1, 0.15))[trial - donors]
                lift, tilt = lift * settings.pixel, tilt * settings.pixel
                plane = (
                    best[0] + lift * _noise(key),
                    best[1] + tilt * _noise(key + 1),
                    best[2] + tilt * _noise(key + 2),
                )
            steepness = max(abs(plane[1]), abs(plane[2]))
            if trial >= 0 and not (
                settings.low <= plane[0] <= settings.high and steepness < _MAX_SLOPE * settings.pixel
            ):
                continue
            score, found = _score(patch, sources, plane, settings)
            if score > best_score:
                best, best_score, best_evidence = plane, score, found
        for channel in range(3):
            planes[y, x, channel] = best[channel]
        planes[y, x, EVIDENCE] = best_evidence


@kernel
def _improve(reference: np.ndarray, sources: Sources, planes: np.ndarray, turns: int, settings: Settings) -> None:
    for turn in range(turns):
        for y in prange(len(planes)):
            _improve_row(reference, sources, planes, np.int64(y), turn, settings)


def refine(
    grey: np.ndarray, rgb: np.ndarray, sources: Sources, planes: np.ndarray, rounds: int, settings: Settings
) -> np.ndarray:
    """Improve a plane map of the 8-bit reference image, whose channels are PARALLAX, SLOPE_U, SLOPE_V and EVIDENCE."""
    reference = np.dstack([grey, rgb]).astype(np.float32) - 128
    planes = np.array(planes, np.float32, order="C")
    launch(_improve, reference, sources, planes, 2 * rounds, Settings(*map(float, settings)))
    return planes
