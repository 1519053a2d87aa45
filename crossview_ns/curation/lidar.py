"""Surface models from LAS and LAZ point clouds, which are streamed, so that memory follows the grids alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np
from jaxtyping import Float
from pyproj import CRS
from scipy import ndimage

from geosplat.errors import InputError
from geosplat.geo.geodesy import crs_from_enu, height_datum_of, metres_per_height_unit
from geosplat.maps.layers import Heights, MapGrid

_CHUNK_POINTS = 1_000_000
_NOT_SURFACE = (7, 13, 14, 18)
"""The ASPRS classes of low noise, the two kinds of wire, and high noise."""
_VERTICAL_UNITS_KEY = 4099
_METRES_PER_UNIT_CODE = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}
_SPIKE_M = 15.0
_GAP_M = 2.0
"""Cells this near a point take its height. Larger gaps, such as water, stay unknown."""
_EARTH_RADIUS_M = 6_371_000.0


@dataclass(frozen=True, eq=False)
class Cloud:
    """A file's header."""

    path: Path
    crs: CRS
    metres_per_height_unit: float
    bounds: Float[np.ndarray, "2 2"]
    """The lowest and highest x and y."""

    @classmethod
    def open(cls, path: Path, crs: CRS | None = None) -> "Cloud":
        """`crs` replaces the file's own."""
        with _opened(path) as reader:
            header, unit_m = reader.header, None
            if crs is None:
                crs = header.parse_crs()
                # laspy leaves the heights' unit out of a system that is given as GeoTIFF keys.
                keys = (key for record in header.vlrs.get("GeoKeyDirectoryVlr") for key in record.geo_keys)
                codes = (key.value_offset for key in keys if key.id == _VERTICAL_UNITS_KEY)
                unit_m = _METRES_PER_UNIT_CODE.get(next(codes, 0))
        if crs is None or not (crs.is_projected or crs.is_geographic):
            raise InputError(f"{path} states no map coordinate system. Name it with --lidar-crs, such as EPSG:32611.")
        return cls(path, crs, unit_m or metres_per_height_unit(crs), np.array([header.mins[:2], header.maxs[:2]]))

    def chunks(self) -> Iterator[Float[np.ndarray, "n 3"]]:
        """The surface's points: x and y as stored, and heights in metres."""
        with _opened(self.path) as reader:
            count = 0
            for points in reader.chunk_iterator(_CHUNK_POINTS):
                count += len(points)
                kept = ~np.isin(points.classification, _NOT_SURFACE) & ~np.asarray(points.withheld, bool)
                if kept.any():
                    xyz = np.column_stack([points.x, points.y, points.z])
                    yield xyz[kept] * (1, 1, self.metres_per_height_unit)
            if count < reader.header.point_count:
                raise ValueError("the file is cut short")


def is_cloud(path: Path) -> bool:
    return path.suffix.lower() in (".las", ".laz")


def surface_models(clouds: Sequence[Cloud], grids: Sequence[MapGrid]) -> list[Heights | None]:
    """The highest point in each cell of each grid; None for a grid without points. Each file is read at most once."""
    tops = [np.full((grid.height, grid.width), -np.inf, np.float32) for grid in grids]
    sources: list[list[Cloud]] = [[] for _ in grids]
    windows_in = {crs: [_Window.of(grid, crs) for grid in grids] for crs in {cloud.crs for cloud in clouds}}
    for cloud in clouds:
        wanted = [(index, window) for index, window in enumerate(windows_in[cloud.crs]) if window.meets(cloud.bounds)]
        for points in cloud.chunks() if wanted else ():
            bounds = np.array([points[:, :2].min(axis=0), points[:, :2].max(axis=0)])
            for index, window in wanted:
                if window.meets(bounds) and window.drop(points, tops[index]) and cloud not in sources[index]:
                    sources[index].append(cloud)
    return [_heights(*parts) if parts[2] else None for parts in zip(grids, tops, sources, strict=True)]


@dataclass(frozen=True, eq=False)
class _Window:
    """A grid in a cloud's coordinates. Over a few hundred metres, a projection is affine to about a centimetre."""

    corners: Float[np.ndarray, "4 2"]
    corners_px: Float[np.ndarray, "4 2"]

    @classmethod
    def of(cls, grid: MapGrid, crs: CRS) -> "_Window":
        corners_px = np.array([(0, 0), (grid.width, 0), (0, grid.height), (grid.width, grid.height)], float)
        corners = crs_from_enu(np.insert(grid.east_north(corners_px), 2, grid.up_m, axis=1), crs, grid.origin)
        return cls(corners[:, :2], corners_px)

    def meets(self, bounds: Float[np.ndarray, "2 2"]) -> bool:
        low, high = self.corners.min(axis=0), self.corners.max(axis=0)
        return bool(np.isfinite(self.corners).all() and (low <= bounds[1]).all() and (high >= bounds[0]).all())

    def drop(self, points: Float[np.ndarray, "n 3"], top_m: Float[np.ndarray, "height width"]) -> bool:
        """Raise the cells to the points that fall in them, and say whether any did."""
        middle, middle_px = self.corners.mean(axis=0), self.corners_px.mean(axis=0)
        pixels_from_map = np.linalg.lstsq(self.corners - middle, self.corners_px - middle_px, rcond=None)[0]
        columns, rows = ((points[:, :2] - middle) @ pixels_from_map + middle_px).T
        inside = (columns >= 0) & (columns < top_m.shape[1]) & (rows >= 0) & (rows < top_m.shape[0])
        cells = rows[inside].astype(int) * top_m.shape[1] + columns[inside].astype(int)
        np.maximum.at(top_m.reshape(-1), cells, points[inside, 2].astype(np.float32))
        return bool(len(cells))


def _heights(grid: MapGrid, top_m: Float[np.ndarray, "height width"], sources: Sequence[Cloud]) -> Heights:
    # Birds and stray returns that nobody has classified stand alone, far above all round them.
    ring = np.ones((7, 7), bool)
    ring[3, 3] = False
    others_m = ndimage.maximum_filter(top_m, footprint=ring, mode="constant", cval=-np.inf)
    known = np.isfinite(top_m) & ~(np.isfinite(others_m) & (top_m > others_m + _SPIKE_M))
    distance_px, nearest = ndimage.distance_transform_edt(~known, return_indices=True)
    near = distance_px * grid.pixel_m <= _GAP_M
    curvature_m = (grid.east_north(grid.camera(0.0).pixel_centres()) ** 2).sum(axis=2) / (2 * _EARTH_RADIUS_M)
    up_m = np.where(near, top_m[tuple(nearest)] - grid.origin.height_m - curvature_m, np.nan)
    spacing_m = grid.pixel_m * float(np.sqrt(near.sum() / known.sum()))
    credit = ", ".join(cloud.path.name for cloud in sources)
    return Heights(grid, up_m.astype(np.float32), spacing_m, credit, height_datum_of(sources[0].crs))


@contextmanager
def _opened(path: Path) -> Iterator[laspy.LasReader]:
    try:
        with laspy.open(path) as reader:
            yield reader
    # pyproj's and the LAZ decoder's errors are runtime errors.
    except (laspy.LaspyException, OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} cannot be read as LAS or LAZ ({error}). Copy or download it again.") from error
