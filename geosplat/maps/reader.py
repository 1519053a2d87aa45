"""Reading a map layer onto a grid.

A source is a raster's path or URL, a tile URL template, "naip", "terrarium", or "env:NAME" for the source that an
environment variable holds. Only the one that is named is contacted.
"""

from pathlib import Path

import numpy as np

from geosplat.errors import NotCoveredError
from geosplat.geo.geodesy import ecef_from_enu
from geosplat.maps import raster
from geosplat.maps.addresses import public_name, resolve
from geosplat.maps.layers import Heights, Imagery, MapGrid
from geosplat.maps.tiles import Kind, find_service, warp_tiles
from geosplat.maps.warp import Warped, between_nodes, geodetic_nodes, unweighted


def read_imagery(source: str | Path, grid: MapGrid, *, enlarge: bool = True) -> Imagery:
    """An orthophoto on `grid`; or, without `enlarge`, on the same area with pixels no finer than the source's."""
    warped = _read(resolve(source), "imagery", grid, enlarge)
    colours, valid = unweighted(warped.image)
    rgb = np.rint(np.clip(colours, 0, 255)).astype(np.uint8)
    return Imagery(warped.grid, rgb, valid, warped.resolution_m, warped.credit)


def read_heights(source: str | Path, grid: MapGrid, *, enlarge: bool = True) -> Heights:
    """A terrain model as east-north-up heights, which fall away with the Earth's curvature. No datum is converted."""
    warped = _read(resolve(source), "heights", grid, enlarge)
    heights_m, valid = unweighted(warped.image)
    grid, nodes = warped.grid, geodetic_nodes(warped.grid)
    longitude, latitude = np.radians(nodes[..., 0]), np.radians(nodes[..., 1])
    verticals = np.dstack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )
    lean = between_nodes(verticals @ ecef_from_enu(grid.origin)[:3, 2], grid)
    up_m = grid.up_m + (heights_m[..., 0] - between_nodes(nodes[..., 2], grid)) / lean
    up_m = np.where(valid, up_m, np.nan).astype(np.float32)
    return Heights(grid, up_m, warped.resolution_m, warped.credit, warped.datum, warped.unit)


def _read(source: str, kind: Kind, grid: MapGrid, enlarge: bool) -> Warped:
    if service := find_service(source, kind):
        warped = warp_tiles(service, grid, enlarge)
    else:
        warped = (raster.warp_imagery if kind == "imagery" else raster.warp_heights)(source, grid, enlarge)
    if not unweighted(warped.image)[1].any():
        longitude, latitude, _ = geodetic_nodes(grid).mean(axis=(0, 1))
        raise NotCoveredError(
            f"{public_name(source)} does not cover the scene, at latitude {latitude:.5f} and longitude "
            f"{longitude:.5f}. Give a layer of this place, or check the coordinate systems of both."
        )
    return warped
