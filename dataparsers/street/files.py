"""Finding a scene's files, in whatever letter case they or their names were saved."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from geosplat.errors import InputError


def entries(folder: Path) -> list[Path]:
    """What a folder holds, hidden files aside, in order. Nothing if it is no folder."""
    try:
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith(".")) if folder.is_dir() else []
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror}). Check its permissions.") from error


def find(folder: Path, name: str) -> Path | None:
    """The file or folder of this relative name, with either kind of slash. An exact match comes first."""
    path = folder
    for part in PurePosixPath(name.replace("\\", "/")).parts:
        try:
            exists = (path / part).exists()
        except OSError:
            return None
        matches = [path / part] if exists else [entry for entry in entries(path) if _key(entry.name) == _key(part)]
        if len(matches) != 1:
            return None
        path = matches[0]
    return path


def find_raster(folder: Path, name: str) -> Path | None:
    """A `.tif`, which some programs spell `.tiff`."""
    return find(folder, name) or find(folder, name + "f")


def some_of(paths: Sequence[Path]) -> str:
    """The first few of these files, for a message."""
    return ", ".join(map(str, paths[:5])) + (f" and {len(paths) - 5} more" if len(paths) > 5 else "")


def _key(name: str) -> str:
    return normalize("NFC", name).casefold()
