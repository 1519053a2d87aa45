"""Folders of many scenes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import overload

from dataparsers.street.benchmark import benchmark_files, photo_folder
from dataparsers.street.files import entries, find, find_raster, some_of
from dataparsers.street.options import StreetOptions
from dataparsers.street.scene import read_source
from dataparsers.street.shots import scene_photos
from geosplat.errors import InputError
from geosplat.street_folder import TABLE, TILE
from geosplat.street_scene import StreetScene

_MAX_DEPTH = 3


def find_scenes(data: Path) -> list[Path]:
    """`data` itself if it is one scene, or else the scenes under it, in order of path. No photo is opened."""
    if not data.exists():
        raise InputError(f"{data} does not exist. Give the folder of a scene, or a folder of such folders.")
    scenes = [data] if data.is_file() else _scenes_under(data, _MAX_DEPTH)
    # With no scene in it, the reader says best what a folder lacks.
    return scenes or [data]


def split_scenes(data: Path, held_out: str | None) -> tuple[Path, list[Path]]:
    """The scene of this name or path under `data`, by default the last; and the others."""
    scenes = find_scenes(data)
    chosen = scenes[-1:]
    if held_out is not None:
        paths = {Path(held_out).resolve(), (data / held_out).resolve()}
        chosen = [scene for scene in scenes if scene.resolve() in paths]
        chosen = chosen or [scene for scene in scenes if held_out in (scene.name, scene.name.removesuffix(".json"))]
    if len(chosen) != 1:
        raise InputError(
            f"--held-out-scene is {held_out!r}, which names {len(chosen) or 'none'} of the scenes in {data}. "
            f"Give one of {some_of(chosen or scenes)}."
        )
    return chosen[0], [scene for scene in scenes if scene != chosen[0]]


def scene_files(source: Path, options: StreetOptions) -> list[Path]:
    """Every file that reading a scene may open, but for layers that the options name."""
    folder = source.parent if source.is_file() else source
    folder = photo_folder(source, options) if source.suffix.lower() == ".json" and source.is_file() else folder
    return sorted(path for path in {source, *folder.rglob("*")} if path.is_file())


def _scenes_under(folder: Path, depth: int) -> list[Path]:
    if find(folder, TABLE):
        return [folder]
    if files := benchmark_files(folder):
        return files
    has_photos = bool(scene_photos(folder)[0])
    folders = [entry for entry in entries(folder) if depth and entry.is_dir()]
    # A stray picture beside scene folders, such as a preview, does not make their parent a scene.
    if has_photos and (find_raster(folder, TILE) or not any(find(f, TABLE) or find_raster(f, TILE) for f in folders)):
        return [folder]
    return [scene for entry in folders for scene in _scenes_under(entry, depth - 1)]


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
