"""Map layers from Web Mercator tile services."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from typing import Literal

import cv2
import numpy as np

from geosplat.errors import InputError
from geosplat.maps.addresses import is_remote, public_name
from geosplat.maps.download import Downloader, Tile
from geosplat.maps.layers import MapGrid
from geosplat.maps.warp import Placement, Warped, Weighted, are_heights, geodetic_nodes, weighted

MAX_TILES = 1024
"""At the finest zoom that is used."""
_MAX_ZOOM = 22
_ZOOMS_TRIED = 10
_ZOOMS_FILLING_GAPS = 3
_EQUATOR_M = 2 * math.pi * 6378137
_MAX_LATITUDE_DEG = 85.05
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")

Kind = Literal["imagery", "heights"]
_Index = tuple[int, int]
"""A tile's column and row."""


@dataclass(frozen=True, repr=False)
class Service:
    name: str
    kind: Kind
    template: str
    credit: str
    max_zoom: int = _MAX_ZOOM
    tile_px: int = 256
    """Expected; the tiles themselves decide."""
    finest_m: float = 0.0
    """The resolution of the data behind a service that enlarges them to any zoom."""

    def url(self, zoom: int, index: _Index) -> str:
        x, y, count = index[0] % 2**zoom, index[1], 2**zoom
        corners = (x / count - 0.5, 0.5 - (y + 1) / count, (x + 1) / count - 0.5, 0.5 - y / count)
        box = ",".join(f"{corner * _EQUATOR_M:.4f}" for corner in corners)
        values = {"z": zoom, "x": x, "y": y, "-y": count - 1 - y, "s": "a", "r": "", "bbox-epsg-3857": box}
        if not set(_PLACEHOLDER.findall(self.template.lower())) <= values.keys():
            raise InputError(
                f"The address at {self.name} has an unknown placeholder. Fill in all but {{z}}, {{x}} and {{y}}."
            )
        return _PLACEHOLDER.sub(lambda match: str(values[match[1].lower()]), self.template)


SERVICES = {
    "naip": Service(
        "NAIP (United States only)",
        "imagery",
        "https://imagery.nationalmap.gov/arcgis/rest/services/USGSNAIPImagery/ImageServer/exportImage"
        "?bbox={bbox-epsg-3857}&bboxSR=3857&imageSR=3857&size=512,512&format=jpgpng&f=image",
        "USDA National Agriculture Imagery Program, served by the USGS (public domain)",
        tile_px=512,
        finest_m=0.6,
    ),
    "terrarium": Service(
        "Terrain Tiles",
        "heights",
        "https://s3.amazonaws.com/elevation-tiles-prod/terrarium/{z}/{x}/{y}.png",
        "Mapzen Terrain Tiles, from the sources credited at github.com/tilezen/joerd",
        max_zoom=15,
    ),
}


def find_service(source: str, kind: Kind) -> Service | None:
    """The service that a name or URL template stands for. None for anything else."""
    if service := SERVICES.get(source.lower()):
        if service.kind != kind:
            raise InputError(f"{source} serves {service.kind}, not {kind}. Give it as the other layer.")
        return service
    # Browsers escape the braces of an address that is copied from them.
    template = re.sub("%7B(.*?)%7D", r"{\1}", source, flags=re.IGNORECASE)
    fields = set(_PLACEHOLDER.findall(template.lower()))
    if not (is_remote(source) and fields):
        return None
    name = public_name(source)
    if not ("bbox-epsg-3857" in fields or ({"z", "x"} <= fields and fields & {"y", "-y"})):
        raise InputError(f"The address at {name} does not say which tile to fetch. Give it {{z}}, {{x}} and {{y}}.")
    return Service(name, kind, template, f"Tiles from {name}")


class _Tiles:
    """A service's real tiles. Imagery of one colour, or repeated exactly, is a server's way to say that it has none."""

    def __init__(self, service: Service, downloader: Downloader) -> None:
        self.service, self.downloader = service, downloader
        self._urls_by_content: defaultdict[int, set[str]] = defaultdict(set)

    def fetch(self, zoom: int, wanted: Sequence[_Index]) -> dict[_Index, Tile]:
        urls = [self.service.url(zoom, index) for index in wanted]
        tiles = {}
        for index, url, tile in zip(wanted, urls, self.downloader.fetch(urls), strict=True):
            if tile is not None:
                tiles[index] = tile
                self._urls_by_content[hash(tile.tobytes())].add(url)
        return {index: tile for index, tile in tiles.items() if self.service.kind == "heights" or self._is_real(tile)}

    def _is_real(self, tile: Tile) -> bool:
        return len(self._urls_by_content[hash(tile.tobytes())]) == 1 and bool((tile != tile[0, 0]).any())


def warp_tiles(service: Service, grid: MapGrid, enlarge: bool) -> Warped:
    """From the finest zoom that the grid needs and the server has. Coarser ones stand in for missing tiles."""
    with closing(Downloader(service.name)) as downloader:
        source = _Tiles(service, downloader)
        zoom, tile_px = _find_zoom(source, grid)
        finest_m = max(_place(grid, zoom, tile_px).resolution_m, service.finest_m)
        grid = grid if enlarge else grid.coarsened(finest_m)
        wanted = _tiles_under(grid, zoom, tile_px)
        if len(wanted) > MAX_TILES:
            raise InputError(
                f"The area needs {len(wanted):,} tiles from {service.name}, and the limit is {MAX_TILES:,}. Choose a "
                "smaller area or a coarser resolution, or download the layer as a file."
            )
        image = np.zeros((grid.height, grid.width, 4 if service.kind == "imagery" else 2), np.float32)
        areas = {finest_m: 0.0}
        for level in range(zoom, max(zoom - _ZOOMS_FILLING_GAPS, 0) - 1, -1):
            tiles = source.fetch(level, wanted)
            if tiles:
                placement = _place(grid, level, tile_px)
                added = _mosaic(service, tiles, placement, tile_px) * np.maximum(1 - image[..., -1:], 0)
                image += added
                areas[max(placement.resolution_m, service.finest_m)] = float(added[..., -1].sum())
            wanted = sorted({(x // 2, y // 2) for x, y in set(wanted) - tiles.keys()})
    return Warped(grid, image, max(areas, key=areas.__getitem__), service.credit)


def _place(grid: MapGrid, zoom: int, tile_px: int) -> Placement:
    """In the image of the whole world at this zoom, continued past the antimeridian."""
    longitude, latitude, _ = np.moveaxis(geodetic_nodes(grid), -1, 0)
    if np.abs(latitude).max() > _MAX_LATITUDE_DEG:
        raise InputError("Web tiles end at 85° of latitude, short of this scene. Give the layer as a file.")
    world = np.stack([longitude / 360, -np.arcsinh(np.tan(np.radians(latitude))) / (2 * np.pi)], axis=-1) + 0.5
    return Placement(grid, world * tile_px * 2**zoom)


def _tiles_under(grid: MapGrid, zoom: int, tile_px: int) -> list[_Index]:
    low, high = _place(grid, zoom, tile_px).bounds()
    first, last = (low // tile_px).tolist(), ((high - 1) // tile_px).tolist()
    return list(product(range(first[0], last[0] + 1), range(max(first[1], 0), min(last[1] + 1, 2**zoom))))


def _find_zoom(source: _Tiles, grid: MapGrid) -> tuple[int, int]:
    """The zoom to use and the size of its tiles, from nine samples of each zoom downward."""
    service, downloader = source.service, source.downloader

    def zoom_needed(tile_px: int) -> int:
        halvings = math.log2(_place(grid, 0, tile_px).resolution_m / max(grid.pixel_m, service.finest_m))
        return min(max(math.ceil(halvings - 0.25), 0), service.max_zoom)

    finest = zoom_needed(service.tile_px)
    for zoom in range(finest, max(finest - _ZOOMS_TRIED, -1), -1):
        samples = _place(grid, zoom, 1).nodes_px[3::5, 3::5].reshape(-1, 2)
        wanted = sorted({(math.floor(x), math.floor(y)) for x, y in samples})
        if len(wanted) == 1 and service.kind == "imagery":
            # It takes two tiles to recognise a placeholder.
            wanted.append((wanted[0][0] ^ 1, wanted[0][1]))
        tiles = source.fetch(zoom, wanted)
        if tiles:
            tile_px = max(len(tile) for tile in tiles.values())
            return min(zoom, zoom_needed(tile_px)), tile_px
    if downloader.declined:
        raise InputError(
            f"{service.name} answered with HTTP status {downloader.declined}. Check the address and its key."
        )
    raise InputError(
        f"{service.name} has no tiles of the scene at zooms {zoom} to {finest}. Check that it covers the place, and "
        "the order of {x} and {y} in the address."
    )


def _mosaic(service: Service, tiles: dict[_Index, Tile], placement: Placement, tile_px: int) -> Weighted:
    first, last = np.min(list(tiles), axis=0), np.max(list(tiles), axis=0)
    columns, rows = (last + 1 - first) * tile_px
    mosaic = np.zeros((rows, columns, 4 if service.kind == "imagery" else 2), np.float32)
    for index, tile in tiles.items():
        left, top = (index - first) * tile_px
        pixels = weighted(tile[..., :3], tile[..., 3] > 0) if service.kind == "imagery" else _terrarium(service, tile)
        mosaic[top : top + tile_px, left : left + tile_px] = cv2.resize(pixels, (tile_px, tile_px))
    return placement.within(first * tile_px).resample(mosaic)


def _terrarium(service: Service, tile: Tile) -> Weighted:
    heights_m = tile[..., :3] @ np.array([256, 1, 1 / 256]) - 32768
    known = (tile[..., 3] > 0) & tile[..., :3].any(axis=2)
    valid = known & are_heights(heights_m)
    if valid.sum() < 0.9 * known.sum():
        raise InputError(
            f"The tiles from {service.name} do not hold heights in the Terrarium encoding. Give Terrarium tiles or a "
            "GeoTIFF; Terrain-RGB tiles are not read."
        )
    return weighted(heights_m[..., None], valid)
