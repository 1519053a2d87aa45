"""Row operations on the CPU. Neighbours in space are mostly neighbours in a table, so they work on runs of rows."""

import numpy as np
from numba import prange

from geosplat.parallel import inline, kernel, routine

_CHUNK = 4096
_TINY = np.float32(1e-30)
"""Keeps the moments of rows without gradient from decaying into slow subnormal numbers."""


@inline
def _run_end(rows: np.ndarray, start: int, limit: int) -> int:
    stop = start + 1
    while stop < limit and rows[stop] - rows[start] == stop - start:
        stop += 1
    return stop


@routine
def _take_chunk(table: np.ndarray, rows: np.ndarray, columns: int, start: int, taken: np.ndarray) -> None:
    limit = min(start + _CHUNK, len(rows))
    while start < limit:
        stop = _run_end(rows, start, limit)
        source, target = table[rows[start] * columns :], taken[start * columns : stop * columns]
        for index in range(len(target)):
            target[index] = source[index]
        start = stop


@kernel
def take(table: np.ndarray, rows: np.ndarray, columns: int, taken: np.ndarray) -> None:
    for chunk in prange((len(rows) + _CHUNK - 1) // _CHUNK):
        _take_chunk(table, rows, columns, np.int64(chunk) * _CHUNK, taken)


@routine
def _adam_chunk(
    tables: tuple[np.ndarray, ...],
    gradients: np.ndarray,
    rows: np.ndarray,
    columns: int,
    start: int,
    settings: np.ndarray,
) -> None:
    rate, eps, gain1, gain2 = settings[0], settings[1], np.float32(1) - settings[2], np.float32(1) - settings[3]
    limit = min(start + _CHUNK, len(rows))
    while start < limit:
        stop, first = _run_end(rows, start, limit), rows[start] * columns
        values, mean, square = tables[0][first:], tables[1][first:], tables[2][first:]
        gradient = gradients[start * columns : stop * columns]
        for index in range(len(gradient)):
            mean[index] += gain1 * (gradient[index] - mean[index]) + _TINY
            square[index] += gain2 * (gradient[index] * gradient[index] - square[index]) + _TINY
            values[index] -= rate * mean[index] / (np.sqrt(square[index]) + eps)
        start = stop


@kernel
def adam(
    table: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    gradient: np.ndarray,
    rows: np.ndarray,
    columns: int,
    settings: np.ndarray,
) -> None:
    for chunk in prange((len(rows) + _CHUNK - 1) // _CHUNK):
        _adam_chunk((table, mean, square), gradient, rows, columns, np.int64(chunk) * _CHUNK, settings)
