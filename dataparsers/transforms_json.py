"""The reader for nerfstudio's `transforms.json`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np

from dataparsers.json_fields import Fields
from dataparsers.ply_points import read_ply_points
from dataparsers.survey import HELD_OUT, TRAINING, Photo, Survey, check_photo_count, splits_from_indices
from dataparsers.transforms_camera import read_lens, read_rigid
from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin
from geosplat.scene_folder import LeftOut, Points, Split

_IMPLIED_SUFFIXES = (".png", ".jpg", ".jpeg", ".PNG", ".JPG", ".JPEG")
_FURTHEST_FROM_ORIGIN_M = 1e6


@dataclass(frozen=True)
class TransformsJson:
    """Photos with poses and lenses, and optionally splits, masks, points and a place on Earth."""

    expects: ClassVar[str] = "a transforms.json"
    path: Path

    @classmethod
    def recognise(cls, data: Path) -> "TransformsJson | None":
        path = data if data.suffix.lower() == ".json" and data.is_file() else data / "transforms.json"
        return cls(path) if path.is_file() else None

    def files(self) -> Iterator[Path]:
        named = [self._optional_file(frame, "mask_path") for frame in self._frames.values()]
        named += [self.path, self._optional_file(self._root, "ply_file_path"), *self._frames]
        return (path for path in named if path and path.is_file())

    def read(self, train_indices: Sequence[int] | None) -> Survey:
        found, left_out = [f"Read poses from {self.path}."], []
        stated = self._stated_splits(found)
        splits = stated if train_indices is None else splits_from_indices(list(self._frames), train_indices)
        if TRAINING not in splits.values():
            raise InputError(f'{self.path} leaves no photo to train on. List some in "train_filenames".')
        origin = self._origin()
        # Poses and points both have this applied already. Undoing it gives exports the coordinates of the project
        # that the file was converted from, as nerfstudio's own parser does.
        undo = "applied_transform" in self._root and origin is None
        world_from_file = np.linalg.inv(read_rigid(self._root, "applied_transform")) if undo else np.eye(4)

        photos = []
        for path, frame in self._frames.items():
            if not splits[path]:
                left_out.append(LeftOut(path, "it is in none of the splits"))
                continue
            pose = world_from_file @ read_rigid(frame, "transform_matrix")
            pose[:3, 1:3] *= -1  # The file's cameras have y up and look along -z.
            if origin and splits[path] == TRAINING and np.linalg.norm(pose[:3, 3]) > _FURTHEST_FROM_ORIGIN_M:
                raise InputError(
                    f'{frame.where} lies {np.linalg.norm(pose[:3, 3]) / 1000:,.0f} km from "enu_origin". Give poses in '
                    'metres east, north and up of it, or remove "enu_origin" if they are map coordinates.'
                )
            mask_path = self._optional_file(frame, "mask_path")
            photos.append(Photo(path, read_lens(frame, path), pose, splits[path], mask_path))

        points = Points.none()
        if ply := self._optional_file(self._root, "ply_file_path"):
            if any(stated[path] == TRAINING != splits[path] for path in stated):
                left_out.append(LeftOut(ply, "its points may come from photos that --train-indices holds out"))
            else:
                points = read_ply_points(ply)
                points = Points(points.xyz @ world_from_file[:3, :3].T + world_from_file[:3, 3], points.rgb)
        return Survey(tuple(photos), points, origin, tuple(found), tuple(left_out))

    @cached_property
    def _root(self) -> Fields:
        return Fields.read(self.path)

    @cached_property
    def _frames(self) -> dict[Path, Fields]:
        """In order of path, each with the shared entries that it does not override."""
        expected = 'a list of objects, one for each photo, with "file_path" and "transform_matrix"'
        entries = self._root.items("frames", dict, expected)
        if not entries:
            raise self._root.wrong("frames", expected)
        check_photo_count(len(entries), self.path)
        frames = {}
        for index, entry in enumerate(entries):
            own = Fields.of(entry, f"{self.path}, frame {index}")
            name = own.text("file_path", "the photo's path")
            path = self._file(name)
            if path in frames:
                raise InputError(f"{self.path} has two frames for {name}. Remove one.")
            frames[path] = Fields({**self._root.values, **own.values}, f"{own.where} ({name})")
        return dict(sorted(frames.items()))

    def _file(self, name: str) -> Path:
        """Files written on Windows have backslashes, and those in the style of NeRF's Blender scenes no suffix."""
        path = Path(os.path.normpath(self.path.parent.resolve() / name.replace("\\", "/")))
        candidates = (Path(f"{path}{suffix}") for suffix in ("", *_IMPLIED_SUFFIXES))
        return next((candidate for candidate in candidates if candidate.is_file()), path)

    def _optional_file(self, fields: Fields, key: str) -> Path | None:
        return self._file(fields.text(key, "a file's path, or remove it")) if key in fields else None

    def _listed(self, split: Split) -> set[Path] | None:
        key = f"{split}_filenames"
        if key not in self._root:
            return None
        paths = {self._file(name): name for name in self._root.items(key, str, 'a list of "file_path" values')}
        for path, name in paths.items():
            if path not in self._frames:
                raise InputError(f'{self.path}: "{key}" names {name}, which no frame has. Copy its "file_path".')
        return set(paths)

    def _stated_splits(self, found: list[str]) -> dict[Path, tuple[Split, ...]]:
        """A list that is absent is filled from the others. A photo in none of the lists gets no split."""
        train, val, test = (self._listed(split) for split in (*TRAINING, *HELD_OUT))
        listed = (val or set()) | (test or set())
        if train is None:
            train = set(self._frames) - listed
        if both := sorted(train & listed):
            found.append(f"Photos listed for training are never scored: {both[0].name} and {len(both) - 1} more.")
        default = set(self._frames) if val is None and test is None else listed
        held_out: dict[Split, set[Path]] = {
            "val": default if val is None else val,
            "test": default if test is None else test,
        }
        return {
            path: TRAINING if path in train else tuple(split for split, paths in held_out.items() if path in paths)
            for path in self._frames
        }

    def _origin(self) -> EnuOrigin | None:
        if "enu_origin" not in self._root:
            return None
        origin = Fields.of(self._root.values["enu_origin"], f'{self.path}, "enu_origin"')
        return EnuOrigin(
            origin.number("latitude", "degrees north, from -90 to 90", low=-90, high=90),
            origin.number("longitude", "degrees east, from -180 to 180", low=-180, high=180),
            origin.number("height", "the origin's height in metres"),
            origin.text("height_datum", 'what the height is measured from, such as "EGM96"', EnuOrigin.height_datum),
        )
