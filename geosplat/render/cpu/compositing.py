"""Alpha compositing and its gradient. A vector is a block of 4 x 4 pixels, which suits pixel-sized splats."""

import math
from typing import NamedTuple

import numpy as np
from numba import prange

from geosplat.lanes import (
    WIDTH,
    Lanes,
    aligned_empty,
    any_lane,
    exp2,
    lane_numbers,
    load,
    maximum,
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
from geosplat.render.cpu.binning import pixel_range
from geosplat.render.cpu.layout import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE, TILE, Bins, Image

_BLOCK = 4
_BLOCKS_ACROSS = TILE // _BLOCK
# A worker's canvas holds these vectors for each block of its tile. Backward, the channels hold the loss's gradients,
# and _BEHIND what the splats not yet visited add to the loss.
_TRANSMITTANCE, _RED, _GREEN, _BLUE, _DEPTH, _BEHIND = range(0, 6 * WIDTH, WIDTH)
_BLOCK_SIZE = 6 * WIDTH
_CANVAS_SIZE = _BLOCKS_ACROSS**2 * _BLOCK_SIZE
_SPLATS_PER_CHECK = 128
_HALF_LOG2_E = 0.5 / math.log(2)


class _Tile(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class _Splat(NamedTuple):
    """A splat in a tile: its attributes, the offsets of the first block's pixels, and the blocks that it reaches."""

    dx: Lanes
    dy: Lanes
    p: Lanes
    q: Lanes
    r: Lanes
    opacity: Lanes
    channels: tuple[Lanes, Lanes, Lanes, Lanes]
    blocks_x: tuple[int, int]
    blocks_y: tuple[int, int]


@inline
def _tile(index: int, image: Image) -> _Tile:
    height, width = image.alpha.shape
    across = (width + TILE - 1) // TILE
    left, top = index % across * TILE, index // across * TILE
    return _Tile(left, top, min(TILE, width - left), min(TILE, height - top))


@inline
def _splat(splats: np.ndarray, entries: np.ndarray, position: int, tile: _Tile) -> _Splat:
    # Depth order jumps about in memory.
    upcoming = (entries[min(position + 12, len(entries) - 1)] & 0xFFFFFFFF) * at.SPLAT_COLUMNS
    prefetch(splats, upcoming)
    prefetch(splats, upcoming + at.SPLAT_COLUMNS - 1)
    row = splats[entries[position] & 0xFFFFFFFF]
    x, y = row[at.X] - np.float32(tile.left), row[at.Y] - np.float32(tile.top)
    left, right = pixel_range(x, row[at.REACH_X], 0, tile.width)
    top, bottom = pixel_range(y, row[at.REACH_Y], 0, tile.height)
    return _Splat(
        to_floats(lane_numbers() & 3) + 0.5 - x,
        to_floats(lane_numbers() >> 2) + 0.5 - y,
        spread(row[at.P]),
        spread(row[at.Q]),
        spread(row[at.R]),
        spread(row[at.OPACITY]),
        (spread(row[at.RED]), spread(row[at.GREEN]), spread(row[at.BLUE]), spread(row[at.DEPTH])),
        (left // _BLOCK, right // _BLOCK + 1),
        (top // _BLOCK, bottom // _BLOCK + 1),
    )


@inline
def _cover(splat: _Splat, block_x: int, block_y: int, canvas: np.ndarray) -> tuple[int, Lanes, Lanes, Lanes, Lanes]:
    """Lay a splat over a block. Return the block's offset, the whitened offsets, alpha and the splat's weight.

    As in gsplat, a pixel ends before the splat that would make it all but opaque. Its transmittance is then negated.
    """
    block = (block_y * _BLOCKS_ACROSS + block_x) * _BLOCK_SIZE
    dx, dy = splat.dx + block_x * _BLOCK, splat.dy + block_y * _BLOCK
    u, v = splat.p * dx + splat.q * dy, splat.r * dy
    alpha = minimum(splat.opacity * exp2((u * u + v * v) * -_HALF_LOG2_E), MAX_ALPHA)
    before = load(canvas, block + _TRANSMITTANCE)
    weight = where(alpha >= MIN_ALPHA, alpha, 0.0) * before
    goes_on = before - weight > MIN_TRANSMITTANCE
    store(canvas, block + _TRANSMITTANCE, where(goes_on, before - weight, -abs(before)))
    return block, u, v, alpha, where(goes_on, weight, 0.0)


@inline
def _pixel(x: int, y: int) -> np.uint64:
    """Where a pixel of the tile lies within the first plane of the canvas."""
    return np.uint64((y // _BLOCK * _BLOCKS_ACROSS + x // _BLOCK) * _BLOCK_SIZE + y % _BLOCK * _BLOCK + x % _BLOCK)


@routine
def _clear(canvas: np.ndarray, tile: _Tile) -> None:
    for offset in range(0, _CANVAS_SIZE, WIDTH):
        store(canvas, offset, spread(0.0))
    for y in range(tile.height):
        for x in range(tile.width):
            canvas[_pixel(x, y)] = 1.0


@inline
def _is_finished(canvas: np.ndarray) -> bool:
    clearest = spread(0.0)
    for block in range(0, _CANVAS_SIZE, _BLOCK_SIZE):
        clearest = maximum(load(canvas, block + _TRANSMITTANCE), clearest)
    return not any_lane(clearest > 0.0)


@routine
def _composite_tile(
    splats: np.ndarray, bins: Bins, index: int, background: np.ndarray, canvas: np.ndarray, image: Image
) -> None:
    tile = _tile(index, image)
    _clear(canvas, tile)
    for position in range(bins.starts[index], bins.starts[index + 1]):
        if position % _SPLATS_PER_CHECK == 0 and _is_finished(canvas):
            break
        splat = _splat(splats, bins.entries, position, tile)
        for block_y in range(*splat.blocks_y):
            for block_x in range(*splat.blocks_x):
                block, _, _, _, weight = _cover(splat, block_x, block_y, canvas)
                for channel in range(4):
                    offset = block + _RED + channel * WIDTH
                    store(canvas, offset, load(canvas, offset) + weight * splat.channels[channel])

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
    splats: np.ndarray, bins: Bins, index: int, image: Image, d_image: Image, canvas: np.ndarray, sums: np.ndarray
) -> None:
    """Visit the splats front to back again, so that nothing but the image is kept from the forward pass."""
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

    finished = False
    for position in range(bins.starts[index], bins.starts[index + 1]):
        finished = finished or (position % _SPLATS_PER_CHECK == 0 and _is_finished(canvas))
        if finished:
            store(sums, position * WIDTH, spread(0.0))
            continue
        splat = _splat(splats, bins.entries, position, tile)
        red, green, blue, depth = splat.channels
        sum_u = sum_v = sum_uu = sum_uv = sum_vv = sum_one = sum_red = sum_green = sum_blue = sum_depth = spread(0.0)
        for block_y in range(*splat.blocks_y):
            for block_x in range(*splat.blocks_x):
                block, u, v, alpha, weight = _cover(splat, block_x, block_y, canvas)
                d_red, d_green = weight * load(canvas, block + _RED), weight * load(canvas, block + _GREEN)
                d_blue, d_depth = weight * load(canvas, block + _BLUE), weight * load(canvas, block + _DEPTH)
                own = d_red * red + d_green * green + d_blue * blue + d_depth * depth
                behind = load(canvas, block + _BEHIND) - own
                store(canvas, block + _BEHIND, behind)
                g = where((weight > 0.0) & (alpha < MAX_ALPHA), own - behind * alpha / (1.0 - alpha), 0.0)
                gu, gv = g * u, g * v
                sum_one, sum_u, sum_v = sum_one + g, sum_u + gu, sum_v + gv
                sum_uu, sum_uv, sum_vv = sum_uu + gu * u, sum_uv + gu * v, sum_vv + gv * v
                sum_red, sum_green = sum_red + d_red, sum_green + d_green
                sum_blue, sum_depth = sum_blue + d_blue, sum_depth + d_depth
        summed = totals(sum_u, sum_v, sum_uu, sum_uv, sum_vv, sum_one, sum_red, sum_green, sum_blue, sum_depth)
        store(sums, position * WIDTH, summed)


@kernel
def composite(splats: np.ndarray, bins: Bins, background: np.ndarray, image: Image, workers: int) -> None:
    """Fill `image`."""
    for worker in prange(workers):
        canvas = aligned_empty(_CANVAS_SIZE)
        for index in range(np.int64(worker), len(bins.starts) - 1, workers):
            _composite_tile(splats, bins, index, background, canvas, image)


@routine
def _add_up(entry_sums: np.ndarray, entries: np.ndarray, first: int, stop: int, sums: np.ndarray) -> None:
    for row in range(first, stop):
        store(sums, row * WIDTH, spread(0.0))
    for position in range(len(entries)):
        row = entries[position] & 0xFFFFFFFF
        if first <= row < stop:
            store(sums, row * WIDTH, load(sums, row * WIDTH) + load(entry_sums, position * WIDTH))


@kernel
def composite_backward(splats: np.ndarray, bins: Bins, image: Image, d_image: Image, workers: int) -> np.ndarray:
    """Each splat's vector of sums. Tiles are added in a fixed order, so threads do not change the result."""
    entry_sums = aligned_empty(len(bins.entries) * WIDTH)
    for worker in prange(workers):
        canvas = aligned_empty(_CANVAS_SIZE)
        for index in range(np.int64(worker), len(bins.starts) - 1, workers):
            _composite_tile_backward(splats, bins, index, image, d_image, canvas, entry_sums)
    sums = aligned_empty(len(splats) * WIDTH).reshape((len(splats), WIDTH))
    for worker in prange(workers):
        share = np.int64(worker)
        _add_up(entry_sums, bins.entries, len(sums) * share // workers, len(sums) * (share + 1) // workers, sums)
    return sums
