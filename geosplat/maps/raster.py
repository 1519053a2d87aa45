"""Map layers from any raster that rasterio opens, read by window and in strips."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import cv2
import numpy as np
import rasterio
from pyproj import CRS
from rasterio.enums import ColorInterp
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from geosplat.errors import InputError, NotCoveredError
from geosplat.geo.geodesy import crs_from_geodetic, height_datum_of, metres_per_height_unit
from geosplat.maps.addresses import is_remote, public_name, silenced
from geosplat.maps.layers import MapGrid
from geosplat.maps.warp import Placement, Warped, Weighted, are_heights, geodetic_nodes, unweighted, weighted

_STRIP_PIXELS = 2_000_000
_GDAL_OPTIONS = {"GDAL_CACHEMAX": 256 << 20}
_REMOTE_OPTIONS = {"GDAL_HTTP_TIMEOUT": 30, "GDAL_HTTP_MAX_RETRY": 2, "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}
_UNDECLARED_NODATA = (-9999, -32767, -32768)
_HEIGHT_UNITS = {
    "metre": (1.0, ("m", "meter", "meters", "metre", "metres")),
    "centimetre": (0.01, ("cm", "centimeter", "centimeters", "centimetre", "centimetres")),
    "millimetre": (0.001, ("mm", "millimeter", "millimeters", "millimetre", "millimetres")),
    "foot": (0.3048, ("ft", "foot", "feet", "internationalfoot", "internationalfeet")),
    "US survey foot": (1200 / 3937, ("usft", "ftus", "footus", "usfoot", "usfeet", "ussurveyfoot", "ussurveyfeet")),
}

_Decoder = Callable[[np.ndarray, np.ndarray], Weighted]
"""From the bands' stored values, channels last, and where the file calls them valid."""


def warp_imagery(source: str, grid: MapGrid, enlarge: bool) -> Warped:
    with _opened(source) as dataset:
        roles = dataset.colorinterp
        if roles[0] == ColorInterp.palette:
            bands, decode = [1], _palette_decoder(dataset)
        else:
            bands, decode = _colour_bands(roles), _decode_colours
        grid, image, resolution_m = _warp(source, dataset, grid, enlarge, bands, decode)
        if roles[0] != ColorInterp.palette and dataset.dtypes[bands[0] - 1] != "uint8":
            image = _stretched(image, dataset.dtypes[bands[0] - 1])
        return Warped(grid, image, resolution_m, _credit(source, dataset))


def warp_heights(source: str, grid: MapGrid, enlarge: bool) -> Warped:
    with _opened(source) as dataset:
        if dataset.count >= 3 and (dataset.dtypes[0] == "uint8" or ColorInterp.red in dataset.colorinterp):
            raise InputError(f"{public_name(source)} is a colour image. Give a raster whose first band holds heights.")
        crs = CRS.from_user_input(dataset.crs)
        unit, metres = _height_unit(source, dataset, crs)

        def decode(stored: np.ndarray, valid: np.ndarray) -> Weighted:
            with np.errstate(over="ignore"):
                heights_m = (stored * np.float64(dataset.scales[0]) + dataset.offsets[0]) * metres
            return weighted(heights_m, valid & (are_heights(heights_m) & ~np.isin(stored, _UNDECLARED_NODATA))[..., 0])

        warped = _warp(source, dataset, grid, enlarge, [1], decode)
        return Warped(*warped, _credit(source, dataset), height_datum_of(crs), unit)


@contextmanager
def _opened(source: str) -> Iterator[DatasetReader]:
    """Open a georeferenced raster, and explain any failure to read it inside the block."""
    name, remote = public_name(source), is_remote(source)
    try:
        with (
            silenced("rasterio") if remote else nullcontext(),
            rasterio.Env(**_GDAL_OPTIONS, **(_REMOTE_OPTIONS if remote else {})),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            warnings.simplefilter("ignore", NodataShadowWarning)
            with rasterio.open(source) as dataset:
                crs = dataset.crs
                on_earth = crs and (crs.is_projected or crs.is_geographic)
                if not (dataset.count and on_earth) or dataset.transform.is_identity or dataset.transform.is_degenerate:
                    raise InputError(
                        f"{name} is not an image with a coordinate system and a position. Export it as a GeoTIFF from "
                        "a GIS; one placed by control points or RPCs needs gdalwarp first."
                    )
                yield dataset
    except RasterioError as error:
        if remote:
            # GDAL's own message quotes the address.
            raise InputError(
                f"Cannot read a raster from {name}. Check the address and its key. One for tiles needs {{z}}, {{x}} "
                "and {y}."
            ) from None
        raise InputError(
            f"Cannot read {name} as a raster ({error.__cause__ or error}). Give a complete file that GDAL opens, such "
            "as a GeoTIFF, or a tile URL."
        ) from None


def _credit(source: str, dataset: DatasetReader) -> str:
    return dataset.tags().get("TIFFTAG_COPYRIGHT") or Path(public_name(source)).name


def _colour_bands(roles: tuple[ColorInterp, ...]) -> list[int]:
    colours = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
    if set(colours) <= set(roles):
        return [roles.index(colour) + 1 for colour in colours]
    return [1, 2, 3] if len(roles) >= 3 else [1, 1, 1]


def _decode_colours(stored: np.ndarray, valid: np.ndarray) -> Weighted:
    return weighted(stored, valid & np.isfinite(stored).all(axis=2) if stored.dtype.kind == "f" else valid)


def _palette_decoder(dataset: DatasetReader) -> _Decoder:
    palette = np.zeros((1 << 16, 4), np.uint8)
    for index, colour in dataset.colormap(1).items():
        palette[index] = colour

    def decode(stored: np.ndarray, valid: np.ndarray) -> Weighted:
        rgba = palette[stored[..., 0]]
        return weighted(rgba[..., :3], valid & (rgba[..., 3] > 0))

    return decode


def _stretched(image: Weighted, dtype: str) -> Weighted:
    """Sensors fill little of a deep type's range. All bands get one stretch, which keeps their balance."""
    values, valid = unweighted(image)
    if not valid.any():
        return image
    low, high = np.percentile(values[valid], [0.5, 99.5])
    if dtype == "uint16" and high > 1 << 15:
        low, high = 0, 65535
    return weighted((values - low) * (255 / max(high - low, 1e-9)), valid)


def _height_unit(source: str, dataset: DatasetReader, crs: CRS) -> tuple[str, float]:
    """The band's unit, else the CRS's, and its length in metres."""
    stated = "".join(filter(str.isalpha, (dataset.units[0] or "").lower()))
    if stated in ("", "unknown", "unspecified"):
        metres = metres_per_height_unit(crs)
        names = (name for name, (length, _) in _HEIGHT_UNITS.items() if abs(length - metres) < 1e-9)
        return next(names, f"{metres:g} m"), metres
    for name, (metres, spellings) in _HEIGHT_UNITS.items():
        if stated in spellings:
            return name, metres
    raise InputError(
        f"{public_name(source)} gives its values in {dataset.units[0]!r}, which is no known unit of height. Give a "
        "terrain model, or set its unit with gdal_edit -units m."
    )


def _place(source: str, dataset: DatasetReader, grid: MapGrid) -> Placement:
    crs = CRS.from_user_input(dataset.crs)
    try:
        x, y, _ = np.moveaxis(crs_from_geodetic(geodetic_nodes(grid), crs), -1, 0)
    except InputError as error:
        raise InputError(f"{public_name(source)}: {error}") from None
    with np.errstate(invalid="ignore"):
        if crs.is_geographic:
            # Longitudes may run from 0 to 360, or on past 180.
            x = x + 360 * np.round((dataset.xy(dataset.height // 2, dataset.width // 2)[0] - x) / 360)
        pixel_from_map = np.reshape(tuple(~dataset.transform), (3, 3))[:2]
        return Placement(grid, np.dstack([x, y, np.ones_like(x)]) @ pixel_from_map.T)


def _warp(
    source: str, dataset: DatasetReader, grid: MapGrid, enlarge: bool, bands: list[int], decode: _Decoder
) -> tuple[MapGrid, Weighted, float]:
    """The grid that was used, the pixels on it, and the source's resolution."""
    placement = _place(source, dataset, grid)
    if not placement.is_continuous:
        raise NotCoveredError(
            f"{public_name(source)} does not cover the scene, which lies at or beyond the edge of its coordinate "
            "system. Give a layer of this place, in its UTM zone for instance."
        )
    resolution_m = placement.resolution_m
    if not enlarge:
        placement = _place(source, dataset, grid.coarsened(resolution_m))
    # Overviews are often made by dropping pixels, so leave a factor of two to average over.
    levels = sum(factor <= placement.shrinkage.min() / 2 for factor in dataset.overviews(bands[0]))
    with rasterio.open(source, overview_level=levels - 1) if levels else nullcontext(dataset) as level:
        placement = placement.within(np.zeros(2), np.divide(dataset.shape, level.shape)[::-1])
        low, high = np.clip(placement.bounds(), 0, level.shape[::-1])
        if (low == high).any():
            return placement.grid, np.zeros((placement.grid.height, placement.grid.width, 2), np.float32), resolution_m
        reduction = np.maximum(placement.shrinkage / 1.5, 1).astype(int)
        alpha = dataset.colorinterp.index(ColorInterp.alpha) + 1 if ColorInterp.alpha in dataset.colorinterp else None
        rows = max(_STRIP_PIXELS // (high[0] - low[0]) // reduction[1], 1) * reduction[1]
        strips = []
        for top in range(low[1], high[1], rows):
            window = Window.from_slices((top, min(top + rows, high[1])), (low[0], high[0]))
            # Black in one band only is a colour. A fourth band marked as alpha is often near infrared.
            valid = level.read_masks(bands, window=window).any(axis=0)
            if alpha:
                valid &= level.read(alpha, window=window) > 0
            strips.append(_reduced(decode(np.moveaxis(level.read(bands, window=window), 0, 2), valid), reduction))
    return placement.grid, placement.within(low, reduction).resample(np.concatenate(strips)), resolution_m


def _reduced(image: Weighted, reduction: np.ndarray) -> Weighted:
    """The means of whole blocks of (columns, rows) pixels."""
    spare = -np.array(image.shape[1::-1]) % reduction
    image = cv2.copyMakeBorder(image, 0, spare[1], 0, spare[0], cv2.BORDER_CONSTANT)
    return cv2.resize(image, image.shape[1::-1] // reduction, interpolation=cv2.INTER_AREA)
