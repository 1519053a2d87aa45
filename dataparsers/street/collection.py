"""Folders of many scenes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import overload

from dataparsers.street.files import entries, find
from dataparsers.street.options import StreetOptions
from dataparsers.street.scene import read_source
from dataparsers.street.shots import scene_photos
from geosplat.errors import InputError
from geosplat.street_folder import TABLE
from geosplat.street_scene import StreetScene

_MAX_DEPTH = 3


def find_scenes(data: Path) -> list[Path]:
    """`data` itself if it is one scene, or else the scenes under it, in order of path. No file is opened."""
    if not data.exists():
        raise InputError(f"{data} does not exist. Give the folder of a scene, or a folder of such folders.")
    scenes = [data] if data.is_file() else _scenes_under(data, _MAX_DEPTH)
    # With no scene in it, the reader says best what a folder lacks.
    return scenes or [data]


def _scenes_under(folder: Path, depth: int) -> list[Path]:
    if find(folder, TABLE):
        return [folder]
    if scene_photos(folder)[0]:
        return [folder]
    return [scene for entry in entries(folder) if depth and entry.is_dir() for scene in _scenes_under(entry, depth - 1)]


@dataclass(frozen=True)
class SceneSequence(Sequence[StreetScene]):
    """Scenes that are read each time they are asked for, so that thousands cost no memory."""

    sources: tuple[Path, ...]
    options: StreetOptions = field(default_factory=StreetOptions)

    def __len__(self) -> int:
        return len(self.sources)

    @overload
    def __getitem__(self, index: int) -> StreetScene: ...

    @overload
    def __getitem__(self, index: slice) -> "SceneSequence": ...

    def __getitem__(self, index: int | slice) -> "StreetScene | SceneSequence":
        if isinstance(index, slice):
            return replace(self, sources=self.sources[index])
        return read_source(self.sources[index], self.options).scene
