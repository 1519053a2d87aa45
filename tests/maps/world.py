"""A made-up place whose colours and heights are known everywhere, placed by PROJ alone."""

from io import BytesIO

import numpy as np
import rasterio
from PIL import Image
from pyproj import Transformer

from geosplat.geo.frame import EnuOrigin
from geosplat.maps.layers import MapGrid

ORIGIN = EnuOrigin(30.17, -98.09, 310.0)
GRID = MapGrid.around(ORIGIN, (12.0, -7.0), (100.0, 80.0), 1.0)


def east_north_of(crs, x, y, origin=ORIGIN):
    local = f"+proj=aeqd +lat_0={origin.latitude_deg} +lon_0={origin.longitude_deg} +datum=WGS84"
    return Transformer.from_crs(crs, local, always_xy=True).transform(x, y)


def colours(east, north):
    return 128 + 100 * np.stack([np.sin(east / 7), np.sin(north / 5), np.cos((east + north) / 9)], axis=-1)


def heights(east, north):
    return 320 + 0.1 * east - 0.05 * north


def on_grid(function, grid=GRID):
    return function(*np.moveaxis(grid.east_north(grid.camera(0).pixel_centres()), -1, 0))


def write_raster(path, values, crs="EPSG:32614", pixel=1.0, size=200, turn_deg=0, origin=ORIGIN, dtype="uint8", **more):
    """Sample `values(east, north)` on a square about the origin. `pixel` is in the CRS's unit."""
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(origin.longitude_deg, origin.latitude_deg)
    affine = rasterio.Affine
    transform = affine.translation(x, y) @ affine.rotation(turn_deg) @ affine.scale(pixel, -pixel)
    transform = transform @ affine.translation(-size / 2, -size / 2)
    centres = transform @ np.meshgrid(np.arange(size) + 0.5, np.arange(size) + 0.5)
    bands = np.moveaxis(np.atleast_3d(values(*east_north_of(crs, *centres, origin))), 2, 0)
    with rasterio.open(path, "w", "GTiff", size, size, len(bands), crs, transform, dtype, **more) as file:
        file.write((bands if "float" in dtype else np.rint(bands)).astype(dtype))
    return path


def mercator_png(values, bounds, size, origin=ORIGIN):
    west, south, east, north = bounds
    steps = (np.arange(size) + 0.5) / size
    x, y = np.meshgrid(west + steps * (east - west), north - steps * (north - south))
    file = BytesIO()
    pixels = np.rint(values(*east_north_of(3857, x, y, origin))).astype(np.uint8)
    Image.fromarray(pixels).save(file, "PNG", compress_level=0)
    return file.getvalue()


def tile_png(values, zoom, x, y, size=256, origin=ORIGIN):
    half = 20037508.342789244
    side = 2 * half / 2**zoom
    bounds = (x * side - half, half - (y + 1) * side, (x + 1) * side - half, half - y * side)
    return mercator_png(values, bounds, size, origin)


def terrarium(east, north):
    code = np.rint((heights(east, north) + 32768) * 256).astype(int)
    return np.stack([code >> 16, code >> 8 & 255, code & 255], axis=-1)
