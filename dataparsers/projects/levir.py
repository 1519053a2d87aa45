"""The reader for LEVIR-NVS scenes that have a camera file for each photo."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from dataparsers.json_fields import Fields
from dataparsers.listing import list_photos
from dataparsers.projects.shots import Shot, child, common_files, survey_of
from dataparsers.survey import Survey
from dataparsers.text_lines import text_lines, wrong_line
from dataparsers.transforms_camera import read_rigid
from geosplat.errors import InputError
from geosplat.lens import Lens
from geosplat.photos import read_header
from geosplat.scene_folder import Points

_HEADINGS = ("extrinsic", "intrinsic")


@dataclass(frozen=True)
class LevirScene:
    expects: ClassVar[str] = "LEVIR-NVS's Cams/, beside Images/"
    root: Path
    cameras: Path

    @classmethod
    def recognise(cls, data: Path) -> "LevirScene | None":
        cameras = child(data, "cams")
        return cls(data, cameras) if cameras and child(data, "images") else None

    def files(self) -> list[Path]:
        return [*sorted(self.cameras.glob("*.txt")), *self._split_files(), *common_files(self.root)]

    def read(self, train_indices: Sequence[int] | None) -> Survey:
        pairs = [(photo, self.cameras / f"{photo.stem}.txt") for photo in list_photos(self.root).photos]
        shots = [_read_shot(photo, camera) for photo, camera in pairs if camera.is_file()]
        if not shots:
            raise InputError(f"{self.cameras} has no file for any photo. Give Images/000.png its Cams/000.txt.")
        found = [f"Read LEVIR-NVS poses from {self.cameras}."]
        if train_indices is None and (files := self._split_files()):
            train_indices = _read_split(files[0], shots)
            found.append(f"The split is that of {files[0]}. GeoProp-GS's is --train-indices 0 7 15.")
        return survey_of(shots, Points.none, self.root, self.cameras, train_indices, found)

    def _split_files(self) -> list[Path]:
        return [path for folder in (self.root, self.root.parent) if (path := folder / "view_split.txt").is_file()]


def _rows(path: Path) -> list[list[float]]:
    rows = []
    for where, text in text_lines(path):
        words = text.partition("#")[0].replace(",", " ").split()
        try:
            if words and words[0].lower().rstrip("s:") not in _HEADINGS:
                rows.append([float(word) for word in words])
        except ValueError:
            raise wrong_line(where, text, "numbers between commas or spaces") from None
    return rows


def _read_shot(photo: Path, path: Path) -> Shot:
    rows = _rows(path)
    if [len(row) for row in rows[:7]] != [4] * 4 + [3] * 3:
        raise InputError(
            f"{path} is not a camera file. Write four rows of four numbers for camera from world, and then three rows "
            "of three for the intrinsic matrix."
        )
    camera_from_world = read_rigid(Fields({"extrinsic": rows[:4]}, str(path)), "extrinsic")
    (fx, _, cx), (_, fy, cy), _ = intrinsic = np.array(rows[4:7])
    is_pinhole = np.allclose(intrinsic, [(fx, 0, cx), (0, fy, cy), (0, 0, 1)], atol=1e-2)
    if not (is_pinhole and np.isfinite(intrinsic).all() and min(fx, fy) > 0):
        raise InputError(f"{path} has no usable intrinsic matrix. Write its rows as fx 0 cx, 0 fy cy and 0 0 1.")
    width, height = read_header(photo).stored_size
    # Such a principal point is the image's centre, counted from the centre of the first pixel.
    if (2 * cx + 1, 2 * cy + 1) == (width, height):
        cx, cy = width / 2, height / 2
    return Shot(str(photo), Lens(width, height, fx, fy, cx, cy), np.linalg.inv(camera_from_world))


def _read_split(path: Path, shots: Sequence[Shot]) -> list[int]:
    """The file counts its training views, and then lists the numbers in their names."""
    stems = [Path(shot.name).stem for shot in shots]
    places = {float(stem): place for place, stem in enumerate(stems) if stem.isdecimal()}
    rows = _rows(path)
    if len(rows) < 2 or rows[0] != [len(rows[1])] or not set(rows[1]) <= set(places):
        raise InputError(
            f"{path} does not start with a count of training views and a line of that many of the photos' numbers. "
            "Correct it, or give --train-indices."
        )
    return [places[number] for number in rows[1]]
