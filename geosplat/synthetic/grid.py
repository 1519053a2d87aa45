"""The terrain's cells, each listing the solids over it, so that a ray tests only those along its path."""

from typing import NamedTuple

import numpy as np

from geosplat.synthetic.solids import Shape
from geosplat.synthetic.terrain import Terrain


class Grid(NamedTuple):
    """All of a town's geometry. A tuple, for the kernels. Cells are indexed by east, then north."""

    edges_m: np.ndarray
    heights_m: np.ndarray
    solids: np.ndarray
    ceilings_m: np.ndarray
    """The height of the highest thing in each cell."""
    highest_m: float
    spans: np.ndarray
    """For each cell, where in `members` its standing solids start, where its patches start, and where they end."""
    members: np.ndarray
    """Indices into `solids`, cell after cell. Patches keep the order in which they are painted."""


def build_grid(terrain: Terrain, solids: np.ndarray) -> Grid:
    side = len(terrain.edges_m) - 1
    cos, sin = np.abs(solids["cos_yaw"]), np.abs(solids["sin_yaw"])
    length_m, width_m = solids["half_length_m"], solids["half_width_m"]
    centre_m = np.array([solids["east_m"], solids["north_m"]], np.float64)
    reach_m = np.array([cos * length_m + sin * width_m, sin * length_m + cos * width_m]) + 1e-3
    first, last = (np.searchsorted(terrain.edges_m[1:-1], centre_m + sign * reach_m) for sign in (-1, 1))

    columns, rows = last - first + 1
    counts = columns * rows
    members = np.repeat(np.arange(len(solids)), counts)
    rank = np.arange(len(members)) - (np.cumsum(counts) - counts)[members]
    cells = (first[0, members] + rank // rows[members]) * side + first[1, members] + rank % rows[members]

    keys = 2 * cells + (solids["shape"][members] == Shape.PATCH)
    order = np.argsort(keys, kind="stable")
    spans = np.searchsorted(keys[order], 2 * np.arange(side * side).reshape(side, side, 1) + np.arange(3))

    ceilings_m = np.lib.stride_tricks.sliding_window_view(terrain.heights_m, (2, 2)).max(axis=(2, 3))
    np.maximum.at(ceilings_m, np.divmod(cells, side), solids["top_m"][members])
    return Grid(terrain.edges_m, terrain.heights_m, solids, ceilings_m, ceilings_m.max(), spans, members[order])
