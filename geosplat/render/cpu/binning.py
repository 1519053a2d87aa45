"""Which splats each tile shows, nearest first."""

import numpy as np
from numba import prange

from geosplat.parallel import inline, kernel, routine
from geosplat.render.cpu import layout as at
from geosplat.render.cpu.layout import TILE, TILE_BLOCKS


@inline
def block_range(splats: np.ndarray, row: int, column: int) -> tuple[np.int64, np.int64]:
    """The first and last block that a splat reaches along one axis. The first is negative if it is not drawn."""
    bits = np.int64(np.float32(splats[np.uint64(row), column]).view(np.int32))
    return bits >> 16, bits & 0xFFFF


@routine
def _visit(splats: np.ndarray, share: int, width: int, cursors: np.ndarray, entries: np.ndarray, write: bool) -> None:
    """Advance the cursor of each tile that a splat of this share touches, writing the entry there if asked."""
    shares, tiles_across = len(cursors), (width + TILE - 1) // TILE
    for row in range(len(splats) * share // shares, len(splats) * (share + 1) // shares):
        (left, right), (top, bottom) = block_range(splats, row, at.BLOCKS_X), block_range(splats, row, at.BLOCKS_Y)
        if left < 0:
            continue
        # Positive floats order as their bits do.
        entry = np.int64(np.float32(splats[row, at.DEPTH]).view(np.int32)) << 32 | row
        for tile_y in range(top // TILE_BLOCKS, bottom // TILE_BLOCKS + 1):
            for tile_x in range(left // TILE_BLOCKS, right // TILE_BLOCKS + 1):
                tile = np.uint64(tile_y * tiles_across + tile_x)
                if write:
                    entries[np.uint64(cursors[share, tile])] = entry
                cursors[share, tile] += 1


@routine
def _sort_by_depth(entries: np.ndarray, spare: np.ndarray, counts: np.ndarray) -> None:
    """A stable radix sort on the high 32 bits, which skips the digits that no entry needs."""
    nearest, farthest = 2**31, 0
    for entry in entries:
        nearest, farthest = min(nearest, entry >> 32), max(farthest, entry >> 32)
    source, target, shift = entries, spare, 0
    while (farthest - nearest) >> shift > 0:
        for digit in range(256):
            counts[digit] = 0
        for entry in source:
            counts[((entry >> 32) - nearest) >> shift & 255] += 1
        total = 0
        for digit in range(256):
            counts[digit], total = total, total + counts[digit]
        for entry in source:
            digit = ((entry >> 32) - nearest) >> shift & 255
            target[np.uint64(counts[digit])] = entry
            counts[digit] += 1
        source, target, shift = target, source, shift + 8
    if shift % 16:
        for index in range(len(entries)):
            entries[index] = spare[index]


@kernel
def bin_splats(splats: np.ndarray, width: int, height: int, workers: int) -> tuple[np.ndarray, np.ndarray]:
    """The fields of `Bins`. Equal depths keep the splats' order, whatever the number of workers."""
    tiles = ((width + TILE - 1) // TILE) * ((height + TILE - 1) // TILE)
    cursors = np.empty((workers, tiles), np.int64)
    starts = np.empty(tiles + 1, np.int64)
    for worker in prange(workers):
        for tile in range(tiles):
            cursors[worker, tile] = 0
        _visit(splats, np.int64(worker), width, cursors, starts, False)

    total = longest = 0
    for tile in range(tiles):
        starts[tile] = total
        for share in range(workers):
            cursors[share, tile], total = total, total + cursors[share, tile]
        longest = max(longest, total - starts[tile])
    starts[tiles] = total

    entries = np.empty(total, np.int64)
    for worker in prange(workers):
        _visit(splats, np.int64(worker), width, cursors, entries, True)
    spare, counts = np.empty((workers, longest), np.int64), np.empty((workers, 256), np.int64)
    for worker in prange(workers):
        for tile in range(np.int64(worker), tiles, workers):
            start, stop = starts[tile], starts[tile + 1]
            _sort_by_depth(entries[start:stop], spare[worker, : stop - start], counts[worker])
    return starts, entries
