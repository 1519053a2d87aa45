"""The mask, true depth and sky that may lie beside a photo, in folders of their own and under its stem."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from dataparsers.street.files import entries, find
from geosplat.errors import InputError
from geosplat.photos import Size, opened, read_header, read_mask, same_shape
from geosplat.street_folder import DEPTH, MASKS, SKY

_SUFFIXES = (".npy", ".png", ".tif", ".tiff", ".jpg", ".jpeg")


@dataclass(frozen=True)
class LabelFiles:
    """One photo's files."""

    mask: Path | None = None
    depth: Path | None = None
    sky: Path | None = None

    def read(self, photo_size: Size) -> tuple[Float[np.ndarray, "h w"] | None, Bool[np.ndarray, "rows columns"] | None]:
        """Depth in metres, NaN where unknown, and the sky: each at its own size, in the photo's shape."""
        depth_m = _read_depth_m(self.depth) if self.depth else None
        sky = read_mask(self.sky, read_header(self.sky).stored_size) if self.sky else None
        for path, layer in ((self.depth, depth_m), (self.sky, sky)):
            if layer is not None and not same_shape((layer.shape[1], layer.shape[0]), photo_size):
                raise InputError(
                    f"{path} is {layer.shape[1]} x {layer.shape[0]} pixels, but its photo is {photo_size[0]} x "
                    f"{photo_size[1]}. Make it again in that shape."
                )
        return depth_m, sky


def find_label_files(folder: Path, photos: Sequence[Path]) -> list[LabelFiles]:
    """For each photo, in order."""
    kinds = []
    for kind in (MASKS, DEPTH, SKY):
        root = find(folder, kind)
        kinds.append({p.stem.casefold(): p for p in (entries(root) if root else ()) if p.suffix.lower() in _SUFFIXES})
    found = [
        LabelFiles(*(kind.get(photo.name.casefold()) or kind.get(photo.stem.casefold()) for kind in kinds))
        for photo in photos
    ]
    owners: dict[Path, Path] = {}
    for photo, files in zip(photos, found, strict=True):
        for path in filter(None, (files.mask, files.depth, files.sky)):
            if owners.setdefault(path, photo) != photo:
                raise InputError(
                    f"{path} could belong to {owners[path]} or to {photo}. Give the photos different names."
                )
    return found


def nearest(layer: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize without mixing values, as a mean across an edge would be neither side's."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip((height, width), layer.shape, strict=True)
    )
    return layer[rows[:, None], columns]


def _read_depth_m(path: Path) -> Float[np.ndarray, "height width"]:
    if path.suffix.lower() == ".npy":
        try:
            stored = np.asarray(np.load(path))
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{path} cannot be read as an array ({error}). Save it again with numpy.save.") from error
    else:
        with opened(path) as image:
            stored = np.asarray(image)
    stored = stored[..., 0] if stored.ndim == 3 and stored.shape[2] == 1 else stored
    if stored.ndim != 2 or not stored.size or stored.dtype.kind not in "fiu" or stored.dtype.itemsize < 2:
        raise InputError(
            f"{path} is not a depth map. Give one channel of floating-point metres, or of 16-bit millimetres."
        )
    depth_m = stored.astype(np.float32) / np.float32(1 if stored.dtype.kind == "f" else 1000)
    return np.where(np.isfinite(depth_m) & (depth_m > 0), depth_m, np.float32("nan"))
