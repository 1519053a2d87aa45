"""Finding the photos in a folder, among whatever else a memory card or a file manager leaves there."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dataparsers.survey import check_photo_count
from geosplat.errors import InputError
from geosplat.scene_folder import LeftOut

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")
_PHOTO_FOLDERS = ("images", "dcim")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")
_UNREAD_KINDS = {
    **dict.fromkeys((".mp4", ".mov", ".avi", ".mkv"), "it is a video; extract frames from it to use them"),
    **dict.fromkeys(
        (".dng", ".arw", ".cr2", ".cr3", ".nef", ".orf", ".raf", ".rw2", ".iiq", ".heic", ".heif", ".avif", ".webp"),
        "its format is not read; convert it to JPEG or TIFF, keeping its metadata",
    ),
}


@dataclass(frozen=True)
class Listing:
    photos: tuple[Path, ...]
    """In order of path, which is how `--train-indices` counts them."""
    left_out: tuple[LeftOut, ...]
    """Videos, and pictures in other formats that have no readable twin."""


def list_photos(folder: Path) -> Listing:
    """The photos anywhere under the folder's `images/` or `DCIM/`, or else those directly in it. None is opened."""
    try:
        entries = sorted(entry for entry in folder.iterdir() if _is_visible(entry.name))
    except OSError as error:
        raise InputError(
            f"{folder} cannot be listed ({error.strerror}). Check the path and its permissions."
        ) from error
    nested = (entry for entry in entries if entry.name.lower() in _PHOTO_FOLDERS and entry.is_dir())
    files = next((found for root in nested if (found := sorted(_files_under(root)))), None)
    if files is None:
        files = [entry for entry in entries if not entry.is_dir()]
    photos = [path for path in files if path.suffix.lower() in PHOTO_SUFFIXES]
    check_photo_count(len(photos), folder)
    stems = {path.with_suffix("") for path in photos}
    unread = (path for path in files if path.suffix.lower() in _UNREAD_KINDS and path.with_suffix("") not in stems)
    return Listing(tuple(photos), tuple(LeftOut(path, _UNREAD_KINDS[path.suffix.lower()]) for path in unread))


def _files_under(root: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(root):
        folders[:] = filter(_is_visible, folders)
        yield from (Path(parent, name) for name in names if _is_visible(name))


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_FOLDERS
