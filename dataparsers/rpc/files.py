"""Finding satellite images. rasterio is loaded only if a folder holds files that could be some."""

import glob
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from geosplat.errors import InputError

if TYPE_CHECKING:
    from rasterio.io import DatasetReader

_RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".ntf", ".nitf")
_RPC_ENDINGS = (".rpb", ".rpc", "_rpc.txt")
_METADATA_SUFFIXES = (".rpb", ".rpc", ".txt", ".xml", ".msk", ".ovr")
_DEEPEST_FOLDER = 4
_FILES_PROBED = 8
_CACHE_MB = 128


def raster_files(folder: Path) -> list[Path]:
    """In order of path. Vendors deliver each image in a folder of its own, a few levels down."""
    return _files(folder, _RASTER_SUFFIXES)


def input_files(folder: Path) -> list[Path]:
    """The rasters, and all that GDAL may read beside them."""
    return _files(folder, _RASTER_SUFFIXES + _METADATA_SUFFIXES)


def rpc_sidecar(path: Path) -> Path | None:
    """The file that is named as this image's RPC, whether or not it can be read."""
    siblings = sorted(path.parent.glob(f"{glob.escape(path.stem)}*"))
    return next((file for file in siblings if file.name[len(path.stem) :].lower() in _RPC_ENDINGS), None)


def holds_satellite_images(folder: Path) -> bool:
    """Judged from the headers of a few rasters."""
    paths = raster_files(folder)
    return any(_has_rpc(path) for path in paths[:: len(paths) // _FILES_PROBED + 1])


@contextmanager
def opened(path: Path) -> Iterator["DatasetReader"]:
    import rasterio
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import NotGeoreferencedWarning, RasterioError

    try:
        # GDAL would otherwise keep blocks that are read once, up to a twentieth of the machine's memory.
        with warnings.catch_warnings(), rasterio.Env(GDAL_CACHEMAX=_CACHE_MB << 20):
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            with rasterio.open(path) as dataset:
                # GDAL's complaint about a sidecar stays pending, and rasterio raises it, once, from this property.
                with suppress(CPLE_BaseError):
                    _ = dataset.colorinterp
                yield dataset
    except (RasterioError, CPLE_BaseError) as error:
        raise InputError(
            f"{path} cannot be read as a raster ({error.__cause__ or error}). Copy it again, or move it out of the "
            "folder."
        ) from error


def _has_rpc(path: Path) -> bool:
    try:
        with opened(path) as dataset:
            return bool(dataset.tags(ns="RPC") or rpc_sidecar(path))
    except InputError:
        return False


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    found = (path for depth in range(_DEEPEST_FOLDER + 1) for path in folder.glob("[!.]*/" * depth + "[!.]*"))
    return sorted(path for path in found if path.suffix.lower() in suffixes and path.is_file())
