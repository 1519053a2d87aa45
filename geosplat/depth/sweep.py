"""A plane sweep with semi-global aggregation: a coarse but robust first depth. Lanes run along the parallax."""

import numpy as np
from numba import prange

from geosplat.depth.sampling import UNSEEN_EVIDENCE, Sources, evidence, sample
from geosplat.lanes import WIDTH, Lanes, lane, lane_numbers, load, minimum, spread, store, to_floats, where
from geosplat.parallel import inline, kernel, launch, routine, worker_count

_RADIUS = 2
_STEP_PENALTY = 0.15
_JUMP_PENALTY = 2.0
_EDGE_CONTRAST = 20.0
"""The step in grey level across which a jump in depth costs half as much."""
_DIRECTIONS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)])


@routine
def _score_planes(
    grey: np.ndarray, sources: Sources, low: float, step: float, first: int, warped: np.ndarray, costs: np.ndarray
) -> None:
    """Write the costs of sixteen planes, from `first` on."""
    height, width, planes = costs.shape
    parallax = (to_floats(lane_numbers()) + first) * step + low
    per_pixel = np.float32(1 / (2 * _RADIUS + 1) ** 2)
    per_source = np.float32(1 / np.sqrt(len(sources.layouts)))
    for pixel in range(height * width):
        store(costs, pixel * planes + first, spread(0.0))
    for source in range(len(sources.layouts)):
        for y in range(height):
            for x in range(width):
                level, in_view = sample(sources, source, spread(x + 0.5), spread(y + 0.5), parallax)
                store(warped, (y * width + x) * WIDTH, where(in_view, level, np.nan))
        for y in range(height):
            for x in range(width):
                total = squares = products = spread(0.0)
                own_total = own_squares = np.float32(0)
                for dy in range(-_RADIUS, _RADIUS + 1):
                    row = min(max(y + dy, 0), height - 1)
                    for dx in range(-_RADIUS, _RADIUS + 1):
                        column = min(max(x + dx, 0), width - 1)
                        level, own = load(warped, (row * width + column) * WIDTH), grey[row, column]
                        total, squares, products = total + level, squares + level * level, products + level * own
                        own_total, own_squares = own_total + own, own_squares + own * own
                mean, own_mean = total * per_pixel, own_total * per_pixel
                own_variance = own_squares * per_pixel - own_mean * own_mean
                score = evidence(mean, squares * per_pixel, products * per_pixel - mean * own_mean, own_variance)
                offset = (y * width + x) * planes + first
                store(costs, offset, load(costs, offset) - where(squares >= 0.0, score, UNSEEN_EVIDENCE) * per_source)


@inline
def _least(lanes: Lanes) -> float:
    least = lane(lanes, 0)
    for index in range(1, WIDTH):
        least = min(least, lane(lanes, index))
    return least


@routine
def _aggregate_line(
    grey: np.ndarray, costs: np.ndarray, line: int, dx: int, dy: int, paths: np.ndarray, totals: np.ndarray
) -> None:
    """Add the cost of the best path along one line to each of its cells. A diagonal wraps round and starts afresh."""
    height, width, planes = costs.shape
    padded = planes + 2
    x, y = (line, 0 if dy > 0 else height - 1) if dy else (0 if dx > 0 else width - 1, line)
    for end in (0, planes + 1):
        paths[0, end] = paths[1, end] = np.inf
    least = np.float32(0)
    for step in range(height if dy else width):
        fresh = step == 0 or not 0 <= x - dx < width
        jump = 0.0 if fresh else _JUMP_PENALTY / (1 + abs(grey[y, x] - grey[y - dy, x - dx]) / _EDGE_CONTRAST)
        before, after, cell = step % 2 * padded + 1, (step + 1) % 2 * padded + 1, (y * width + x) * planes
        lowest = spread(np.inf)
        for plane in range(0, planes, WIDTH):
            path = load(costs, cell + plane)
            if not fresh:
                slide = minimum(load(paths, before + plane - 1), load(paths, before + plane + 1)) + _STEP_PENALTY
                path += minimum(minimum(load(paths, before + plane), slide) - least, jump)
            store(paths, after + plane, path)
            store(totals, cell + plane, load(totals, cell + plane) + path)
            lowest = minimum(lowest, path)
        least = _least(lowest)
        x, y = (x + dx) % width, y + dy


@kernel
def _aggregated_costs(
    grey: np.ndarray, sources: Sources, low: float, step: float, totals: np.ndarray, workers: int
) -> None:
    height, width, planes = totals.shape
    costs = np.empty(totals.shape, np.float32)
    for worker in prange(workers):
        warped = np.empty((height, width, WIDTH), np.float32)
        share, groups = np.int64(worker), planes // WIDTH
        for group in range(groups * share // workers, groups * (share + 1) // workers):
            _score_planes(grey, sources, low, step, group * WIDTH, warped, costs)
    for direction in range(len(_DIRECTIONS)):
        dx, dy = _DIRECTIONS[direction, 0], _DIRECTIONS[direction, 1]
        for line in prange(width if dy else height):
            _aggregate_line(grey, costs, np.int64(line), dx, dy, np.empty((2, planes + 2), np.float32), totals)


def sweep(grey: np.ndarray, sources: Sources, low: float, high: float, planes: int) -> np.ndarray:
    """The best parallax of each pixel of an 8-bit grey image, among at least this many planes from low to high."""
    planes = -(-planes // WIDTH) * WIDTH
    step = (high - low) / (planes - 1)
    totals = np.zeros((*grey.shape, planes), np.float32)
    launch(_aggregated_costs, grey.astype(np.float32) - 128, sources, float(low), float(step), totals, worker_count())
    return (low + step * totals.argmin(axis=-1)).astype(np.float32)
