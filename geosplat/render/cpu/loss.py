"""L1 + D-SSIM and its gradient in one pass over the image.

A row of interleaved channels is treated as a flat signal, with a pixel's neighbours three elements away. Each worker
streams down a band of rows and keeps only the last eleven of each intermediate, so they stay in its cache.
"""

import numpy as np
from numba import prange

from geosplat.lanes import WIDTH, Lanes, lane, lane_numbers, load, spread, store, to_floats, totals, where
from geosplat.parallel import inline, kernel, routine
from geosplat.render.rendering import SSIM_WINDOW

_BELL = np.exp(-0.5 * ((np.arange(SSIM_WINDOW) - SSIM_WINDOW // 2) / 1.5) ** 2)
_TAPS = (_BELL / _BELL.sum()).astype(np.float32)
_LAG = SSIM_WINDOW - 1
_MARGIN = 2 * WIDTH
"""Zeros on each side of a line: at least the 3 * _LAG elements that a window overhangs."""
_C1, _C2 = 0.01**2, 0.03**2

# The lines of a worker's scratch. x is the render and y the photo; rings hold the last SSIM_WINDOW rows.
_INPUTS = 0  # x, y, x² + y², x y
_MOMENT_RINGS = 4  # those four, blurred along the row
_SLOPES = _MOMENT_RINGS + 4 * SSIM_WINDOW  # the derivatives of SSIM in the local means of x, x² and x y
_SLOPE_RINGS = _SLOPES + 3  # those three, blurred along the row
_OUTPUT = _SLOPE_RINGS + 3 * SSIM_WINDOW
_LINES = _OUTPUT + 1


@inline
def _at(scratch: np.ndarray, line: int, column: int) -> int:
    return line * scratch.shape[1] + _MARGIN + column


@routine
def _blur_along(scratch: np.ndarray, line: int, shift: int, length: int, target: int) -> None:
    for column in range(0, length, WIDTH):
        total = spread(0.0)
        for tap in range(SSIM_WINDOW):
            total += load(scratch, _at(scratch, line, column + shift + 3 * tap)) * _TAPS[tap]
        store(scratch, _at(scratch, target, column), total)


@inline
def _blur_down(scratch: np.ndarray, ring: int, taps: np.ndarray, column: int) -> Lanes:
    total = spread(0.0)
    for slot in range(SSIM_WINDOW):
        total += load(scratch, _at(scratch, ring + slot, column)) * taps[slot]
    return total


@routine
def _read_row(rendered: np.ndarray, photo: np.ndarray, scratch: np.ndarray) -> None:
    for column in range(len(rendered)):
        scratch[_INPUTS, _MARGIN + column] = rendered[column]
    for column in range(len(photo)):
        scratch[_INPUTS + 1, _MARGIN + column] = photo[column]


@routine
def _push_moments(scratch: np.ndarray, slot: int, length: int) -> None:
    for column in range(0, length, WIDTH):
        x, y = load(scratch, _at(scratch, _INPUTS, column)), load(scratch, _at(scratch, _INPUTS + 1, column))
        store(scratch, _at(scratch, _INPUTS + 2, column), x * x + y * y)
        store(scratch, _at(scratch, _INPUTS + 3, column), x * y)
    for moment in range(4):
        _blur_along(scratch, _INPUTS + moment, 0, length, _MOMENT_RINGS + moment * SSIM_WINDOW + slot)


@routine
def _push_slopes(scratch: np.ndarray, taps: np.ndarray, slot: int, length: int, windows: int) -> float:
    """Evaluate the first `windows` windows that end on the newest row, and return the sum of their 1 - SSIM."""
    total = spread(0.0)
    for column in range(0, length, WIDTH):
        mean_x = _blur_down(scratch, _MOMENT_RINGS, taps, column)
        mean_y = _blur_down(scratch, _MOMENT_RINGS + SSIM_WINDOW, taps, column)
        squares = _blur_down(scratch, _MOMENT_RINGS + 2 * SSIM_WINDOW, taps, column)
        products = _blur_down(scratch, _MOMENT_RINGS + 3 * SSIM_WINDOW, taps, column)
        mean_squares, mean_product = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
        per_brightness, per_contrast = 1.0 / (mean_squares + _C1), 1.0 / (squares - mean_squares + _C2)
        luminance = (2.0 * mean_product + _C1) * per_brightness
        structure = (2.0 * (products - mean_product) + _C2) * per_contrast
        by_products = 2.0 * luminance * per_contrast
        by_squares = -0.5 * by_products * structure
        by_mean = 2.0 * structure * (mean_y - mean_x * luminance) * per_brightness
        by_mean -= by_products * mean_y + 2.0 * by_squares * mean_x
        whole = to_floats(lane_numbers()) < windows - column
        total += where(whole, 1.0 - luminance * structure, 0.0)
        for index, slope in enumerate((by_mean, by_squares, by_products)):
            store(scratch, _at(scratch, _SLOPES + index, column), where(whole, slope, 0.0))
    for index in range(3):
        _blur_along(scratch, _SLOPES + index, -3 * _LAG, length, _SLOPE_RINGS + index * SSIM_WINDOW + slot)
    return lane(totals(total), 0)


@routine
def _write_gradient(scratch: np.ndarray, taps: np.ndarray, per_l1: float, per_ssim: float, out: np.ndarray) -> float:
    """Write the gradient of the row in the input lines, and return the sum of its absolute errors."""
    total = spread(0.0)
    for column in range(0, len(out), WIDTH):
        x, y = load(scratch, _at(scratch, _INPUTS, column)), load(scratch, _at(scratch, _INPUTS + 1, column))
        d_ssim = _blur_down(scratch, _SLOPE_RINGS, taps, column)
        d_ssim += 2.0 * x * _blur_down(scratch, _SLOPE_RINGS + SSIM_WINDOW, taps, column)
        d_ssim += y * _blur_down(scratch, _SLOPE_RINGS + 2 * SSIM_WINDOW, taps, column)
        d_l1 = where(x > y, per_l1, where(x < y, -per_l1, 0.0))
        store(scratch, _at(scratch, _OUTPUT, column), d_l1 - per_ssim * d_ssim)
        total += abs(x - y)
    for column in range(len(out)):
        out[column] = scratch[_OUTPUT, _MARGIN + column]
    return lane(totals(total), 0)


@routine
def _band(
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    first: int,
    stop: int,
    per_l1: float,
    per_ssim: float,
    scratch: np.ndarray,
    taps: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Write the gradient and loss of the rows [first, stop). Row r is complete once row r + _LAG has been read."""
    rendered, photo, gradient = rows
    height, length = rendered.shape
    for line in range(_LINES):
        for column in range(scratch.shape[1]):
            scratch[line, column] = 0.0
    start = max(first - _LAG, 0)
    for newest in range(start, stop + _LAG):
        slot, row = newest % SSIM_WINDOW, newest - _LAG
        for age in range(SSIM_WINDOW):
            taps[(newest - age) % SSIM_WINDOW] = _TAPS[age]
        if newest < height:
            _read_row(rendered[newest], photo[newest], scratch)
            _push_moments(scratch, slot, length)
        if row >= start:
            dssim = _push_slopes(scratch, taps, slot, length, length - 3 * _LAG if newest < height else 0)
            if row >= first:
                _read_row(rendered[row], photo[row], scratch)
                losses[row] = per_ssim * dssim + per_l1 * _write_gradient(
                    scratch, taps, per_l1, per_ssim, gradient[row]
                )


@kernel
def l1_dssim(
    rendered: np.ndarray, photo: np.ndarray, gradient: np.ndarray, l1_weight: float, ssim_weight: float, workers: int
) -> float:
    """The weighted sum of the mean absolute error and of 1 - SSIM over whole windows. Fills `gradient`."""
    height, width, _ = rendered.shape
    flat = (height, 3 * width)
    x, y, d_x = rendered.reshape(flat), photo.reshape(flat), gradient.reshape(flat)
    per_l1, per_ssim = l1_weight / rendered.size, ssim_weight / (3 * (height - _LAG) * (width - _LAG))
    losses = np.empty(height, np.float64)
    for worker in prange(workers):
        scratch = np.empty((_LINES, (3 * width + WIDTH - 1) // WIDTH * WIDTH + 2 * _MARGIN), np.float32)
        share = np.int64(worker)
        first, stop = height * share // workers, height * (share + 1) // workers
        _band((x, y, d_x), first, stop, per_l1, per_ssim, scratch, np.empty(SSIM_WINDOW, np.float32), losses)
    total = 0.0
    for row in range(height):
        total += losses[row]
    return total
