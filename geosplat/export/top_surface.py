"""The topmost surface of a set of Gaussians, on a map's grid.

Heights come from the Gaussians' centres. A depth render would blend a roof with the ground beneath it, since each
Gaussian is partly transparent.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from rasterio.windows import Window

from geosplat.export.geometry import covariances
from geosplat.export.raster import NO_ORIGIN, RasterGrid
from geosplat.export.reconstruction import Reconstruction
from geosplat.export.selection import best_known, typical_spacing
from geosplat.parallel import inline, launch, serial

_BATCH = 200_000
_REACH_SIGMAS = 2.6
_MOST_REACH_CELLS = 128.0
_TOP_SHARE = 0.4
"""The surface lies where this share of a cell's weight is above it, so a few floating Gaussians do not raise it."""
_LAYER_CELLS = 4.0
"""Heights within this many cell sizes of that level are averaged. A greater step is an edge."""
_LEAST_WEIGHT = 0.3
"""Of a typical Gaussian's at its centre. Less would let a surface spread beyond its last Gaussians."""
_MEDIAN_CELLS = 5

# The columns of the table of footprints. Lengths are in cells, and heights in the map's unit.
_X, _Y, _HEIGHT, _WEIGHT, _XX, _XY, _YY, _REACH_X, _REACH_Y, _RED = range(10)


@dataclass(frozen=True, eq=False)
class SurfaceBlock:
    window: Window
    heights: Float[np.ndarray, "rows columns"]
    """In the map's unit; NaN where there is no surface."""
    origins: UInt8[np.ndarray, "rows columns"]
    """The best evidence that each pixel has, which alone gives its height."""
    rgb: UInt8[np.ndarray, "rows columns 3"]


class TopSurface:
    """Works in square cells as large as the Gaussians' spacing or the map's pixels, whichever is larger."""

    def __init__(self, reconstruction: Reconstruction, grid: RasterGrid, rgb: UInt8[np.ndarray, "n 3"] | None = None):
        self._grid = grid
        jacobian, transform = grid.map_frame.jacobian, grid.transform
        pixels_from_scene = jacobian[:2] / [[transform.a], [transform.e]]
        pixels_per_unit = np.sqrt(abs(np.linalg.det(pixels_from_scene[:, :2])))
        self._cell_px = max(1.0, typical_spacing(reconstruction) * pixels_per_unit)
        self._layer = _LAYER_CELLS * self._cell_px / pixels_per_unit * jacobian[2, 2]

        table = np.zeros((len(reconstruction.gaussians), _RED + 3), np.float32)
        for start in range(0, len(table), _BATCH):
            rows = slice(start, start + _BATCH)
            gaussians = reconstruction.gaussians[rows]
            x, y, table[rows, _HEIGHT] = grid.map_frame.map_from_scene(gaussians.means.numpy()).T
            table[rows, :2] = np.column_stack(~transform * (x, y)) / self._cell_px
            cells_from_scene = pixels_from_scene / self._cell_px
            spreads = cells_from_scene @ covariances(gaussians) @ cells_from_scene.T
            table[rows, _WEIGHT:_RED] = _footprints(spreads, gaussians.opacities[:, 0].sigmoid().numpy())
        table[:, _WEIGHT] /= np.median(table[best_known(reconstruction), _WEIGHT])
        if rgb is not None:
            table[:, _RED:] = rgb
        highest_first = np.argsort(-table[:, _HEIGHT])
        self._table, self._origins = table[highest_first], reconstruction.origins.numpy()[highest_first]

    def blocks(self) -> Iterator[SurfaceBlock]:
        """Those that hold any surface. No value depends on where the blocks are cut."""
        for strip in self._grid.strips():
            cell_rows, top, bottom = self._cells(strip[0].row_off, strip[0].height)
            near = _reaching(self._table, _Y, top, bottom)
            table, origins = self._table[near], self._origins[near]
            for window in strip:
                cell_columns, left, right = self._cells(window.col_off, window.width)
                near = _reaching(table, _X, left, right)
                if near.any():
                    heights, evidence, rgb = self._in_cells(table[near], origins[near], (left, top, right, bottom))
                    block = self._resampled(window, heights, evidence, rgb, cell_rows - top, cell_columns - left)
                    if (block.origins != NO_ORIGIN).any():
                        yield block

    def _cells(self, first_px: int, count: int) -> tuple[np.ndarray, int, int]:
        """The fractional cell index of each pixel along an axis, and the range of cells that they depend on."""
        indices = (first_px + np.arange(count) + 0.5) / self._cell_px - 0.5
        return indices, int(indices[0]) - _MEDIAN_CELLS, int(indices[-1]) + _MEDIAN_CELLS + 1

    def _in_cells(
        self, table: np.ndarray, origins: np.ndarray, box: tuple[int, int, int, int]
    ) -> tuple[np.ndarray, ...]:
        left, top, right, bottom = box
        values = np.full((bottom - top, right - left, 4), np.nan, np.float32)
        evidence = np.full(values.shape[:2], NO_ORIGIN, np.uint8)
        for origin in np.flatnonzero(np.bincount(origins)):
            launch(_fill_empty_cells, table[origins == origin], left, top, self._layer, values)
            evidence[(evidence == NO_ORIGIN) & np.isfinite(values[..., 0])] = origin
        heights = launch(_median_of_known, np.ascontiguousarray(values[..., 0]), _MEDIAN_CELLS // 2)
        return heights, evidence, np.rint(np.nan_to_num(values[..., 1:])).astype(np.uint8)

    def _resampled(
        self,
        window: Window,
        heights: np.ndarray,
        origins: np.ndarray,
        rgb: np.ndarray,
        rows: np.ndarray,
        columns: np.ndarray,
    ) -> SurfaceBlock:
        """Bilinear within a surface, and nearest across its edges, where a blend would be a height that nothing has."""
        nearest = np.ix_(np.floor(rows + 0.5).astype(int), np.floor(columns + 0.5).astype(int))
        top, left = np.floor(rows).astype(int), np.floor(columns).astype(int)
        down, across = (rows - top).astype(np.float32)[:, None], (columns - left).astype(np.float32)
        between = heights[top] + down * (heights[top + 1] - heights[top])
        blended = between[:, left] + across * (between[:, left + 1] - between[:, left])
        known, square = np.nan_to_num(heights), np.ones((2, 2), np.uint8)
        steps = cv2.morphologyEx(known, cv2.MORPH_GRADIENT, square, anchor=(0, 0))[np.ix_(top, left)]
        smooth = np.isfinite(blended) & (steps < self._layer)
        return SurfaceBlock(window, np.where(smooth, blended, heights[nearest]), origins[nearest], rgb[nearest])


def _footprints(spreads: Float[np.ndarray, "n 2 2"], opacities: Float[np.ndarray, "n"]) -> Float[np.ndarray, "n 6"]:
    """Weight, inverse covariance and reach, after a blur of half a cell that closes the gaps between neighbours.

    The blur keeps each Gaussian's mass, so the many that stand in a wall count for the little that they cover.
    """
    xx, xy, yy = spreads[:, 0, 0], spreads[:, 0, 1], spreads[:, 1, 1]
    area = np.sqrt(np.maximum(xx * yy - xy * xy, 1e-12))
    shrink = np.minimum(1, (_MOST_REACH_CELLS / _REACH_SIGMAS) ** 2 / np.maximum(np.maximum(xx, yy), 1e-12))
    xx, xy, yy = xx * shrink + 0.25, xy * shrink, yy * shrink + 0.25
    determinant = xx * yy - xy * xy
    inverse = np.column_stack([yy, -2 * xy, xx]) / (determinant[:, None] * _REACH_SIGMAS**2)
    weight = opacities * area * shrink / np.sqrt(determinant)
    return np.column_stack([weight, inverse, _REACH_SIGMAS * np.sqrt(xx), _REACH_SIGMAS * np.sqrt(yy)])


def _reaching(table: np.ndarray, axis: int, first: int, end: int) -> np.ndarray:
    centres, reach = table[:, axis], table[:, _REACH_X + axis]
    return (centres + reach > first) & (centres - reach < end)


@inline
def _span(centre: float, reach: float, count: int) -> range:
    return range(max(0, int(np.ceil(centre - reach))), min(count, int(np.floor(centre + reach)) + 1))


@serial
def _fill_empty_cells(table: np.ndarray, left: int, top: int, layer: float, values: np.ndarray) -> None:
    """Give cells that are NaN their height and colour. Three sweeps, highest Gaussian first, spare sorting each."""
    rows, columns = values.shape[:2]
    total, above, level = np.zeros((rows, columns)), np.zeros((rows, columns)), np.zeros((rows, columns))
    sums = np.zeros((rows, columns, 5))
    for sweep in range(3):
        for index in range(len(table)):
            x, y = np.float64(table[index, _X]) - left - 0.5, np.float64(table[index, _Y]) - top - 0.5
            height = table[index, _HEIGHT]
            for row in _span(y, table[index, _REACH_Y], rows):
                for column in _span(x, table[index, _REACH_X], columns):
                    dx, dy = column - x, row - y
                    rest = 1 - (table[index, _XX] * dx + table[index, _XY] * dy) * dx - table[index, _YY] * dy * dy
                    if rest <= 0:
                        continue
                    weight = table[index, _WEIGHT] * rest * rest
                    if sweep == 0:
                        total[row, column] += weight
                    elif sweep == 1:
                        if above[row, column] < _TOP_SHARE * total[row, column]:
                            above[row, column] += weight
                            level[row, column] = height
                    elif abs(height - level[row, column]) <= layer:
                        sums[row, column, 0] += weight * height
                        for channel in range(3):
                            sums[row, column, 1 + channel] += weight * table[index, _RED + channel]
                        sums[row, column, 4] += weight
    for row in range(rows):
        for column in range(columns):
            if np.isnan(values[row, column, 0]) and total[row, column] >= _LEAST_WEIGHT:
                for channel in range(4):
                    values[row, column, channel] = sums[row, column, channel] / sums[row, column, 4]


@serial
def _median_of_known(heights: np.ndarray, radius: int) -> np.ndarray:
    """A median filter that fills nothing. A cell counts only with its opposite, so that borders keep their slope."""
    result = heights.copy()
    ranked = np.empty((2 * radius + 1) ** 2, np.float32)
    for row in range(radius, heights.shape[0] - radius):
        for column in range(radius, heights.shape[1] - radius):
            if np.isnan(heights[row, column]):
                continue
            count = 0
            for down in range(-radius, radius + 1):
                for across in range(-radius, radius + 1):
                    height = heights[row + down, column + across]
                    if np.isnan(height + heights[row - down, column - across]):
                        continue
                    place = count
                    while place and ranked[place - 1] > height:
                        ranked[place] = ranked[place - 1]
                        place -= 1
                    ranked[place] = height
                    count += 1
            result[row, column] = ranked[count // 2]
    return result
