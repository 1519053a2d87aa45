"""A map's pixel grid, and writing it block by block as a Cloud-Optimised GeoTIFF."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
import rasterio
import rasterio.shutil
from jaxtyping import Float, UInt8
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetWriter
from rasterio.transform import Affine
from rasterio.windows import Window

from geosplat.errors import InputError
from geosplat.export.map_frame import MapFrame
from geosplat.export.reconstruction import Reconstruction
from geosplat.files import written_whole
from geosplat.gaussians import Origin
from geosplat.overview import ORIGIN_KEYS

BLOCK_PX = 512
MAX_PIXELS = 10_000_000_000
NO_HEIGHT = -9999.0
NO_ORIGIN = 255
_CACHE_BYTES = 64 << 20

Content = Literal["colours", "heights", "origins"]


@dataclass(frozen=True, eq=False)
class RasterGrid:
    """North-up pixels, whose edges lie at multiples of their size, so that maps of one resolution stack."""

    map_frame: MapFrame
    transform: Affine
    width: int
    height: int
    resolution: float
    """A pixel's side, in metres or a local scene's unit."""

    @classmethod
    def covering(cls, map_frame: MapFrame, box: Float[np.ndarray, "2 3"], resolution: float) -> "RasterGrid":
        """`box` is in the scene frame."""
        pixel = resolution * map_frame.units_per_length
        corners = map_frame.map_from_scene(np.array(list(product(*box.T))))[:, :2] / pixel
        low, high = np.floor(corners.min(axis=0)), np.floor(corners.max(axis=0)) + 1
        width, height = (high - low).tolist()
        if not width * height <= MAX_PIXELS:
            raise InputError(
                f"At a resolution of {resolution:g} the map would be {width:,.0f} x {height:,.0f} pixels, and the "
                f"limit is {MAX_PIXELS:,} in all. Give a larger --resolution."
            )
        transform = Affine(pixel[0], 0, low[0] * pixel[0], 0, -pixel[1], high[1] * pixel[1])
        return cls(map_frame, transform, int(width), int(height), resolution)

    def strips(self) -> Iterator[list[Window]]:
        """The blocks, row by row."""
        for top in range(0, self.height, BLOCK_PX):
            rows = min(BLOCK_PX, self.height - top)
            yield [Window(left, top, min(BLOCK_PX, self.width - left), rows) for left in range(0, self.width, BLOCK_PX)]


class MapWriter:
    """Takes a map's blocks, and counts where their pixels came from. Blocks that it is not given stay empty."""

    def __init__(self, grid: RasterGrid, values: DatasetWriter, origins: DatasetWriter | None, layer: Path) -> None:
        self._grid, self._values, self._origins, self._layer = grid, values, origins, layer
        self._counts = np.zeros(NO_ORIGIN + 1, np.int64)

    def write(self, window: Window, values: np.ndarray, origins: UInt8[np.ndarray, "rows columns"]) -> None:
        """`values` are heights, or RGBA along a last axis."""
        self._values.write(np.moveaxis(np.atleast_3d(values), 2, 0), window=window)
        if self._origins:
            self._origins.write(origins, 1, window=window)
        self._counts += np.bincount(origins.ravel(), minlength=len(self._counts))

    def describe(self) -> str:
        grid = self._grid
        shares = self._counts / (grid.width * grid.height)
        evidence = ", ".join(f"{shares[kind]:.0%} {_name(kind)}" for kind in Origin if shares[kind])
        return (
            f"{grid.width:,} x {grid.height:,} pixels of {grid.resolution:g} {'m' if grid.map_frame.crs else 'units'} "
            f"({evidence or 'all empty'}) {grid.map_frame.describe()}"
            f"{f' {self._layer.name} marks the origin of each pixel.' if self._origins else ''}"
        )


@contextmanager
def map_written(
    path: Path, grid: RasterGrid, content: Content, source: Reconstruction, with_origins: bool
) -> Iterator[MapWriter]:
    """Write a map, and perhaps the layer of its origins beside it. Neither appears before both are complete."""
    layer = path.with_name(f"{path.stem}.origin{path.suffix}")
    tags = grid.map_frame.tags(source.map_credits())
    wanted: dict[Path, Content] = {path: content, layer: "origins"} if with_origins else {path: content}
    with ExitStack() as files, ExitStack() as rasters:
        drafts = {files.enter_context(written_whole(target)): kind for target, kind in wanted.items()}
        values, *origins = (rasters.enter_context(_cog(draft, grid, kind, tags)) for draft, kind in drafts.items())
        yield MapWriter(grid, values, origins[0] if origins else None, layer)


@contextmanager
def _cog(path: Path, grid: RasterGrid, content: Content, tags: Mapping[str, str]) -> Iterator[DatasetWriter]:
    count, dtype, nodata = {
        "colours": (4, "uint8", None),
        "heights": (1, "float32", NO_HEIGHT),
        "origins": (1, "uint8", NO_ORIGIN),
    }[content]
    crs = grid.map_frame.crs
    profile = {"width": grid.width, "height": grid.height, "count": count, "dtype": dtype, "nodata": nodata}
    layout = {"tiled": True, "blockxsize": BLOCK_PX, "blockysize": BLOCK_PX, "sparse_ok": True, "bigtiff": "yes"}
    # A sidecar of GDAL's would stay behind in the draft's folder.
    settings = rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED=False)
    with settings, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        # The COG driver can only copy, so the blocks go to a plain tiled file first.
        blocks = path.with_name(f"{path.name}.blocks")
        try:
            with rasterio.open(
                blocks, "w", "GTiff", crs=crs and crs.to_wkt(), transform=grid.transform, **profile, **layout
            ) as dataset:
                dataset.update_tags(**tags)
                _label(dataset, grid, content)
                yield dataset
            rasterio.shutil.copy(
                blocks,
                path,
                driver="COG",
                compress="deflate",
                level=4,
                predictor="no" if content == "origins" else "yes",
                overview_resampling="nearest" if content == "origins" else "average",
                bigtiff="if_safer",
                num_threads="all_cpus",
            )
        except (RasterioError, CPLE_BaseError) as error:
            raise OSError(str(error.__cause__ or error)) from error


def _label(dataset: DatasetWriter, grid: RasterGrid, content: Content) -> None:
    if content == "colours":
        dataset.colorinterp = [ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha]
    elif content == "origins":
        dataset.write_colormap(1, {origin: key.rgb for origin, key in ORIGIN_KEYS.items()})
        dataset.descriptions = [", ".join(f"{kind.value} {_name(kind)}" for kind in Origin)]
    else:
        origin = grid.map_frame.frame.origin
        dataset.descriptions = [f"height (datum: {origin.height_datum})" if origin else "height"]
        dataset.units = [grid.map_frame.height_unit]


def _name(origin: Origin) -> str:
    return origin.name.lower().replace("_", " ")
