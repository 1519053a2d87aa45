"""What every reader returns: posed photos in the input's own coordinates, before any pixel is decoded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Float

from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin
from geosplat.lens import Lens
from geosplat.scene_folder import LeftOut, Points, Split

MAX_PHOTOS = 20_000

TRAINING: tuple[Split, ...] = ("train",)
HELD_OUT: tuple[Split, ...] = ("val", "test")


@dataclass(frozen=True, eq=False)
class Photo:
    """An image file and the camera that took it."""

    path: Path
    lens: Lens
    """At any size with the photo's shape."""
    world_from_camera: Float[np.ndarray, "4 4"]
    """Rigid and float64, in OpenCV axes."""
    splits: tuple[Split, ...] = TRAINING
    mask_path: Path | None = None
    """An image laid out as `lens` is, black where the photo is to be ignored."""
    exif_applied: bool = False
    """Whether the lens and pose describe the photo as a viewer shows it, rather than its stored pixels."""


@dataclass(frozen=True, eq=False)
class Survey:
    """A whole input. At least one photo trains."""

    photos: tuple[Photo, ...]
    points: Points = field(default_factory=Points.none)
    """In world coordinates."""
    origin: EnuOrigin | None = None
    """When given, the world is east-north-up in metres about it."""
    found: tuple[str, ...] = ()
    """What the reader found and assumed, one sentence each."""
    left_out: tuple[LeftOut, ...] = ()


def check_photo_count(count: int, source: Path) -> None:
    if count > MAX_PHOTOS:
        raise InputError(
            f"{source} has {count:,} photos, and the limit is {MAX_PHOTOS:,}. Split it into smaller sites."
        )


def splits_from_indices(paths: Sequence[Path], train_indices: Sequence[int]) -> dict[Path, tuple[Split, ...]]:
    """What `--train-indices` means in every layout: it counts photos in order of path, and holds out the rest."""
    chosen = set(train_indices)
    if not chosen or not chosen <= set(range(len(paths))):
        raise InputError(
            f"--train-indices is {list(train_indices)}, but there are {len(paths)} photos. "
            f"Give one or more numbers from 0 to {len(paths) - 1}."
        )
    return {path: TRAINING if index in chosen else HELD_OUT for index, path in enumerate(sorted(paths))}


def left_out_for(path: Path, error: InputError) -> LeftOut:
    """An error about one file, as the reason for going on without it."""
    return LeftOut(path, str(error).replace(str(path), "it", 1).rstrip("."))
