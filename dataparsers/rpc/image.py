"""A satellite image on disk: its header, and windows of its pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Float
from rasterio.enums import MaskFlags, Resampling
from rasterio.io import DatasetReader
from rasterio.rpc import RPC
from rasterio.windows import Window

from dataparsers.rpc.files import opened, rpc_sidecar
from dataparsers.rpc.model import Rpc
from dataparsers.text_lines import text_lines
from geosplat.errors import InputError

_COLOURS = ("red", "green", "blue")
_BORDER_PX = 4
"""The reach of the filters that resample a crop."""


@dataclass(frozen=True, eq=False)
class Crop:
    """A window of an image, possibly reduced, in the file's own levels."""

    levels: Float[np.ndarray, "height width bands"]
    valid: Bool[np.ndarray, "height width"]
    corner_px: Float[np.ndarray, "2"]
    step_px: Float[np.ndarray, "2"]
    """Pixels of the image per pixel of the crop, across and down."""


@dataclass(frozen=True, eq=False)
class SatelliteImage:
    path: Path
    width: int
    height: int
    rpc: Rpc
    bands: tuple[int, ...]
    """Counted from 1. Red, green and blue if `in_colour`; otherwise their mean is shown as grey."""
    in_colour: bool
    eight_bit: bool

    @classmethod
    def open(cls, path: Path, bands: Sequence[int] | None = None) -> "SatelliteImage | None":
        """None if the raster has no RPC."""
        with opened(path) as dataset:
            rpc = _read_rpc(dataset, path)
            if rpc is None:
                return None
            if dataset.dtypes[0].startswith("complex"):
                raise InputError(f"{path} holds complex samples, as radar does. Use optical images.")
            chosen, in_colour = _choose_bands(dataset, path, bands)
            image = cls(path, dataset.width, dataset.height, rpc, chosen, in_colour, dataset.dtypes[0] == "uint8")
        if not image._is_invertible():
            raise _bad_rpc(path, "it does not map the image's corners to places on Earth")
        return image

    @property
    def corners_px(self) -> Float[np.ndarray, "4 2"]:
        return np.array([(0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0)]) * (self.width, self.height)

    def shifted(self, shift_px: Float[np.ndarray, "2"]) -> "SatelliteImage":
        return replace(self, rpc=self.rpc.shifted(shift_px))

    def read(self, around_px: Float[np.ndarray, "n 2"], step_px: float | Float[np.ndarray, "2"]) -> Crop:
        """The window around these pixel coordinates, reduced by `step_px` while it is read. Never enlarges."""
        step_px, size = np.maximum(step_px, 1.0), np.array([self.width, self.height])
        start = np.clip(np.floor(around_px.min(axis=0) - _BORDER_PX * step_px), 0, size - 1)
        extent = np.clip(np.ceil(around_px.max(axis=0) + _BORDER_PX * step_px), start + 1, size) - start
        width, height = np.ceil(extent / step_px).astype(int)
        request = {"window": Window(*start, *extent), "out_shape": (len(self.bands), height, width)}
        with opened(self.path) as dataset:
            levels = dataset.read(self.bands, out_dtype="float32", resampling=Resampling.cubic, **request)
            valid = np.isfinite(levels).all(axis=0)
            if MaskFlags.all_valid not in dataset.mask_flag_enums[self.bands[0] - 1]:
                valid &= (dataset.read_masks(self.bands, resampling=Resampling.average, **request) == 255).any(axis=0)
        if not self.eight_bit:
            # Products are padded with zeros, often undeclared. Haze keeps real shadows above zero.
            valid &= levels.any(axis=0)
        levels = np.moveaxis(np.where(valid, levels, 0), 0, -1)
        valid = cv2.erode(valid.view(np.uint8), np.ones((2 * _BORDER_PX + 1,) * 2, np.uint8)).view(bool)
        levels = levels if self.in_colour else levels.mean(axis=-1, keepdims=True)
        return Crop(levels, valid, start, extent / (width, height))

    def _is_invertible(self) -> bool:
        try:
            with np.errstate(all="ignore"):
                ground = self.rpc.locate(self.corners_px, float(self.rpc.ground_offset[2]))
                miss_px = np.abs(self.rpc.project(ground) - self.corners_px)
                return bool((miss_px < 0.01).all() and (np.abs(ground[:, 1]) <= 90).all())
        except np.linalg.LinAlgError:
            return False


def _read_rpc(dataset: DatasetReader, path: Path) -> Rpc | None:
    sidecar = rpc_sidecar(path)
    try:
        tags = _read_rpc_text(sidecar) if sidecar and sidecar.suffix.lower() == ".txt" else dataset.rpcs
        if tags is None:
            if sidecar:
                raise _bad_rpc(path, "it is incomplete, or in no form that GDAL reads")
            return None
        polynomials = [tags.samp_num_coeff, tags.line_num_coeff, tags.samp_den_coeff, tags.line_den_coeff]
        return Rpc(
            np.array([tags.long_off, tags.lat_off, tags.height_off]),
            np.array([tags.long_scale, tags.lat_scale, tags.height_scale]),
            # RPCs put the first pixel's centre at zero.
            np.array([tags.samp_off, tags.line_off]) + 0.5,
            np.array([tags.samp_scale, tags.line_scale]),
            np.array(polynomials).reshape(4, 20),
        )
    except (KeyError, IndexError, ValueError) as error:
        raise _bad_rpc(path, f"a value is missing or is not a number: {error}") from error


def _read_rpc_text(path: Path) -> RPC:
    """Lines of `KEY: value [unit]`. GDAL passes over such a file if it starts with a byte-order mark."""
    entries = (text.replace(":", " ").split() for _, text in text_lines(path))
    values = {words[0].upper(): words[1] for words in entries if len(words) > 1}
    for name in ("LINE_NUM_COEFF", "LINE_DEN_COEFF", "SAMP_NUM_COEFF", "SAMP_DEN_COEFF"):
        values[name] = " ".join(values[f"{name}_{term}"] for term in range(1, 21))
    return RPC.from_gdal({key: value for key, value in values.items() if key.endswith(("_OFF", "_SCALE", "_COEFF"))})


def _bad_rpc(path: Path, fault: str) -> InputError:
    return InputError(
        f"The RPC in {rpc_sidecar(path) or path} cannot be used: {fault}. Restore the file as it was delivered, or "
        f"move {path.name} out of the folder."
    )


def _choose_bands(dataset: DatasetReader, path: Path, given: Sequence[int] | None) -> tuple[tuple[int, ...], bool]:
    """Vendors order four or more bands differently, so unlabelled ones are not guessed at."""
    roles = [role.name for role in dataset.colorinterp]
    usable = tuple(band for band, role in zip(dataset.indexes, roles, strict=True) if role != "alpha")
    if given is not None and len(usable) > 1:
        if not set(given) <= set(dataset.indexes):
            raise InputError(f"--bands is {list(given)}, but {path} has bands 1 to {dataset.count}. Choose from those.")
        return tuple(given), len(given) == 3
    for labels in ([(text or "").strip().lower() for text in dataset.descriptions], roles):
        if set(_COLOURS) <= set(labels):
            return tuple(labels.index(colour) + 1 for colour in _COLOURS), True
    return usable, len(usable) == 3
