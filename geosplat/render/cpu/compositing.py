"""Alpha compositing and its gradient. A vector is a block of 4 x 4 pixels, which suits pixel-sized splats.

A splat's blocks within a tile are the bits of one integer. The loop over them then waits on no floating-point result,
so the processor recovers from mispredicting its end while the vector units are still at work.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import prange
from numba.cpython.unsafe.numbers import trailing_zeros

from geosplat.lanes import (
    WIDTH,
    Lanes,
    Mask,
    aligned_empty,
    any_lane,
    exp2_in_range,
    lane_numbers,
    load,
    minimum,
    prefetch,
    spread,
    store,
    to_floats,
    totals,
    where,
)
from geosplat.parallel import inline, kernel, routine
from geosplat.render.cpu import layout as at
from geosplat.render.cpu.binning import block_range
from geosplat.render.cpu.layout import BLOCK, MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE, TILE, TILE_BLOCKS, Bins, Image

# A worker's canvas holds these vectors for each block of its tile. Backward, the channels hold the loss's gradients,
# and _BEHIND what the splats not yet visited add to the loss.
_TRANSMITTANCE, _RED, _GREEN, _BLUE, _DEPTH, _BEHIND = range(0, 6 * WIDTH, WIDTH)
_BLOCK_SIZE = 6 * WIDTH
# After the blocks come the x of the pixels in each column of blocks, and the y in each row, from the tile's corner.
_XS = TILE_BLOCKS**2 * _BLOCK_SIZE
_YS = _XS + TILE_BLOCKS * WIDTH
_CANVAS_SIZE = _YS + TILE_BLOCKS * WIDTH
_SPLATS_PER_CHECK = 128
_LEAST_POWER, _MOST_POWER = math.log2(MIN_ALPHA), math.log2(MAX_ALPHA)
_FIRST_COLUMN = np.uint64(0x0101010101010101)


class _Tile(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class _Splat(NamedTuple):
    """A splat in a tile. `u` and `v` are the whitened offsets of the tile's corner."""

    u: Lanes
    v: Lanes
    p: Lanes
    q: Lanes
    r: Lanes
    log2_opacity: Lanes
    channels: tuple[Lanes, Lanes, Lanes, Lanes]


class _Cover(NamedTuple):
    """A splat on one block."""

    block: int
    """The offset in the canvas."""
    u: Lanes
    v: Lanes
    alpha: Lanes
    unclamped: Mask
    weight: Lanes
    touches: bool
    """Whether any pixel changed."""


@inline
def _tile(index: int, image: Image) -> _Tile:
    height, width = image.alpha.shape
    across = (width + TILE - 1) // TILE
    left, top = index % across * TILE, index // across * TILE
    return _Tile(left, top, min(TILE, width - left), min(TILE, height - top))


@inline
def _row(splats: np.ndarray, entries: np.ndarray, position: int) -> np.uint64:
    # Depth order jumps about in memory.
    upcoming = (entries[np.uint64(min(position + 12, len(entries) - 1))] & 0xFFFFFFFF) * at.SPLAT_COLUMNS
    prefetch(splats, upcoming)
    prefetch(splats, upcoming + at.SPLAT_COLUMNS - 1)
    return np.uint64(entries[np.uint64(position)] & 0xFFFFFFFF)


@inline
def _splat(row: np.ndarray, tile: _Tile) -> _Splat:
    p, q, r = spread(row[at.P]), spread(row[at.Q]), spread(row[at.R])
    dx, dy = tile.left - spread(row[at.X]), tile.top - spread(row[at.Y])
    channels = (spread(row[at.RED]), spread(row[at.GREEN]), spread(row[at.BLUE]), spread(row[at.DEPTH]))
    return _Splat(p * dx + q * dy, r * dy, p, q, r, spread(row[at.LOG2_OPACITY]), channels)


@inline
def _bits(blocks: tuple[int, int], corner: int, step: int) -> int:
    """`step` bits for each of a tile's columns or rows of blocks, which are set within this range."""
    first, last = max(blocks[0] - corner // BLOCK, 0), min(blocks[1] - corner // BLOCK, TILE_BLOCKS - 1)
    return (-1 << (step * first)) & ~((-1 << step) << (step * last))


@inline
def _box(splats: np.ndarray, row: int, tile: _Tile) -> int:
    columns = _bits(block_range(splats, row, at.BLOCKS_X), tile.left, 1)
    rows = _bits(block_range(splats, row, at.BLOCKS_Y), tile.top, TILE_BLOCKS)
    return np.int64(np.uint64(columns) * _FIRST_COLUMN) & rows


@inline
def _pop(blocks: int) -> tuple[int, np.int64]:
    """The lowest bit that is set, and the others. Signed arithmetic may not overflow."""
    return trailing_zeros(blocks), blocks & np.int64(np.uint64(blocks) - np.uint64(1))  # type: ignore[call-arg]


@inline
def _cover(splat: _Splat, bit: int, canvas: np.ndarray) -> _Cover:
    """Lay a splat over a block.

    As in gsplat, a pixel ends before the splat that would make it all but opaque. Its transmittance is then negated.
    """
    block = bit * _BLOCK_SIZE
    x, y = load(canvas, _XS + bit % TILE_BLOCKS * WIDTH), load(canvas, _YS + bit // TILE_BLOCKS * WIDTH)
    u, v = splat.p * x + (splat.q * y + splat.u), splat.r * y + splat.v
    power = splat.log2_opacity - v * v - u * u
    alpha = where(power >= _LEAST_POWER, exp2_in_range(minimum(power, _MOST_POWER)), 0.0)
    before = load(canvas, block + _TRANSMITTANCE)
    weight = alpha * before
    goes_on = before - weight > MIN_TRANSMITTANCE
    store(canvas, block + _TRANSMITTANCE, where(goes_on, before - weight, -abs(before)))
    return _Cover(block, u, v, alpha, power < _MOST_POWER, where(goes_on, weight, 0.0), any_lane(weight > 0.0))


@inline
def _pixel(x: int, y: int) -> np.uint64:
    """Where a pixel of the tile lies within the first plane of the canvas."""
    return np.uint64((y // BLOCK * TILE_BLOCKS + x // BLOCK) * _BLOCK_SIZE + y % BLOCK * BLOCK + x % BLOCK)


@routine
def _clear(canvas: np.ndarray, tile: _Tile) -> None:
    for step in range(TILE_BLOCKS):
        store(canvas, _XS + step * WIDTH, to_floats(lane_numbers() & 3) + (step * BLOCK + 0.5))
        store(canvas, _YS + step * WIDTH, to_floats(lane_numbers() >> 2) + (step * BLOCK + 0.5))
    for bit in range(TILE_BLOCKS**2):
        x, y = load(canvas, _XS + bit % TILE_BLOCKS * WIDTH), load(canvas, _YS + bit // TILE_BLOCKS * WIDTH)
        store(canvas, bit * _BLOCK_SIZE + _TRANSMITTANCE, where((x < tile.width) & (y < tile.height), 1.0, 0.0))
        for plane in range(_RED, _BLOCK_SIZE, WIDTH):
            store(canvas, bit * _BLOCK_SIZE + plane, spread(0.0))


@inline
def _unfinished(canvas: np.ndarray) -> np.int64:
    blocks = np.int64(0)
    for bit in range(TILE_BLOCKS**2):
        blocks |= np.int64(any_lane(load(canvas, bit * _BLOCK_SIZE + _TRANSMITTANCE) > 0.0)) << bit
    return blocks


@routine
def _composite_tile(
    splats: np.ndarray,
    bins: Bins,
    index: int,
    background: np.ndarray,
    canvas: np.ndarray,
    image: Image,
    touched: np.ndarray,
) -> None:
    tile, unfinished = _tile(index, image), -1
    _clear(canvas, tile)
    for position in range(bins.starts[index], bins.starts[index + 1]):
        if unfinished and position % _SPLATS_PER_CHECK == 0:
            unfinished = _unfinished(canvas)
        changed = 0
        if unfinished:
            row = _row(splats, bins.entries, position)
            splat, blocks = _splat(splats[row], tile), _box(splats, row, tile) & unfinished
            while blocks:
                bit, blocks = _pop(blocks)
                cover = _cover(splat, bit, canvas)
                changed |= np.int64(cover.touches) << bit
                for channel in range(4):
                    offset = cover.block + _RED + channel * WIDTH
                    store(canvas, offset, load(canvas, offset) + cover.weight * splat.channels[channel])
        touched[np.uint64(position)] = changed

    for y in range(tile.height):
        colour, depth, alpha = image.colour[tile.top + y], image.depth[tile.top + y], image.alpha[tile.top + y]
        for x in range(tile.width):
            pixel, column = canvas[_pixel(x, y) :], np.uint64(tile.left + x)
            transmittance = abs(pixel[_TRANSMITTANCE])
            for channel in range(3):
                colour[column, channel] = pixel[_RED + channel * WIDTH] + transmittance * background[channel]
            depth[column] = pixel[_DEPTH]
            alpha[column] = np.float32(1) - transmittance


@routine
def _composite_tile_backward(
    splats: np.ndarray,
    bins: Bins,
    touched: np.ndarray,
    index: int,
    image: Image,
    d_image: Image,
    canvas: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Visit the splats front to back again, on just the blocks that they changed."""
    tile = _tile(index, image)
    _clear(canvas, tile)
    for y in range(tile.height):
        for x in range(tile.width):
            pixel, row, column = canvas[_pixel(x, y) :], np.uint64(tile.top + y), np.uint64(tile.left + x)
            pixel[_DEPTH] = d_image.depth[row, column]
            behind = pixel[_DEPTH] * image.depth[row, column]
            behind -= d_image.alpha[row, column] * (np.float32(1) - image.alpha[row, column])
            for channel in range(3):
                pixel[_RED + channel * WIDTH] = d_image.colour[row, column, channel]
                behind += d_image.colour[row, column, channel] * image.colour[row, column, channel]
            pixel[_BEHIND] = behind

    for position in range(bins.starts[index], bins.starts[index + 1]):
        splat, blocks = _splat(splats[_row(splats, bins.entries, position)], tile), touched[np.uint64(position)]
        red, green, blue, depth = splat.channels
        sum_u = sum_v = sum_uu = sum_uv = sum_vv = sum_one = sum_red = sum_green = sum_blue = sum_depth = spread(0.0)
        while blocks:
            bit, blocks = _pop(blocks)
            block, u, v, alpha, unclamped, weight, _ = _cover(splat, bit, canvas)
            d_red, d_green = load(canvas, block + _RED), load(canvas, block + _GREEN)
            d_blue, d_depth = load(canvas, block + _BLUE), load(canvas, block + _DEPTH)
            own = weight * (d_red * red + d_green * green + d_blue * blue + d_depth * depth)
            behind = load(canvas, block + _BEHIND) - own
            store(canvas, block + _BEHIND, behind)
            g = where((weight > 0.0) & unclamped, own - behind * (alpha / (1.0 - alpha)), 0.0)
            gu, gv = g * u, g * v
            sum_one, sum_u, sum_v = sum_one + g, sum_u + gu, sum_v + gv
            sum_uu, sum_uv, sum_vv = sum_uu + gu * u, sum_uv + gu * v, sum_vv + gv * v
            sum_red, sum_green = sum_red + weight * d_red, sum_green + weight * d_green
            sum_blue, sum_depth = sum_blue + weight * d_blue, sum_depth + weight * d_depth
        summed = totals(sum_u, sum_v, sum_uu, sum_uv, sum_vv, sum_one, sum_red, sum_green, sum_blue, sum_depth)
        store(sums, position * WIDTH, summed)


@kernel
def composite(splats: np.ndarray, bins: Bins, background: np.ndarray, image: Image, workers: int) -> np.ndarray:
    """Fill `image`, and return for each entry the blocks that it changed."""
    touched = np.empty(len(bins.entries), np.int64)
    for worker in prange(workers):
        canvas = aligned_empty(_CANVAS_SIZE)
        for index in range(np.int64(worker), len(bins.starts) - 1, workers):
            _composite_tile(splats, bins, index, background, canvas, image, touched)
    return touched


@routine
def _add_up(entry_sums: np.ndarray, entries: np.ndarray, first: int, stop: int, sums: np.ndarray) -> None:
    for row in range(first, stop):
        store(sums, row * WIDTH, spread(0.0))
    for position in range(len(entries)):
        row = entries[position] & 0xFFFFFFFF
        if first <= row < stop:
            store(sums, row * WIDTH, load(sums, row * WIDTH) + load(entry_sums, position * WIDTH))


@kernel
def composite_backward(
    splats: np.ndarray, bins: Bins, touched: np.ndarray, image: Image, d_image: Image, workers: int
) -> np.ndarray:
    """Each splat's vector of sums. Tiles are added in a fixed order, so threads do not change the result."""
    entry_sums = aligned_empty(len(bins.entries) * WIDTH)
    for worker in prange(workers):
        canvas = aligned_empty(_CANVAS_SIZE)
        for index in range(np.int64(worker), len(bins.starts) - 1, workers):
            _composite_tile_backward(splats, bins, touched, index, image, d_image, canvas, entry_sums)
    sums = aligned_empty(len(splats) * WIDTH).reshape((len(splats), WIDTH))
    for worker in prange(workers):
        share = np.int64(worker)
        _add_up(entry_sums, bins.entries, len(sums) * share // workers, len(sums) * (share + 1) // workers, sums)
    return sums
