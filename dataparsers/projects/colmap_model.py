"""COLMAP's sparse models, binary and text.

pycolmap is not used for this: given a truncated file, it returns wrong cameras or allocates until memory runs out.
Rig and frame files are not needed, since each image's record holds its whole pose.
"""

import mmap
import os
import struct
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from dataparsers.projects.colmap_lens import find_model
from dataparsers.projects.shots import Shot, pose_from_extrinsics, thinned_points
from dataparsers.text_lines import text_lines, wrong_line
from geosplat.errors import InputError
from geosplat.lens import Lens
from geosplat.scene_folder import Points

_Image = tuple[str, str, int, Sequence[float]]
"""Its place for messages, its name, its camera's number, and a quaternion with w first followed by a translation."""


@dataclass(frozen=True)
class ColmapModel:
    folder: Path
    suffix: str

    @classmethod
    def find(cls, folder: Path) -> "ColmapModel | None":
        """Binary goes before text, as in COLMAP. Half a model counts, so that its other half is asked for."""
        models = [cls(folder, suffix) for suffix in (".bin", ".txt")]
        whole = (model for model in models if model.path("cameras").is_file() and model.path("images").is_file())
        half = (model for model in models if len(model.files()) > (model.suffix == ".txt"))
        return next(whole, None) or next(half, None)

    def path(self, name: str) -> Path:
        return self.folder / f"{name}{self.suffix}"

    def files(self) -> list[Path]:
        return [path for name in ("cameras", "images", "points3D") if (path := self.path(name)).is_file()]

    def shots(self) -> list[Shot]:
        for path in (self.path("cameras"), self.path("images")):
            if not path.is_file():
                raise InputError(f"{path} is missing from the COLMAP model. Restore it, or export the model again.")
        binary = self.suffix == ".bin"
        lenses = dict((_binary_cameras if binary else _text_cameras)(self.path("cameras")))
        shots = []
        for where, name, camera, pose in list((_binary_images if binary else _text_images)(self.path("images"))):
            if camera not in lenses:
                raise InputError(
                    f"{where} uses camera {camera}, which {self.path('cameras')} lacks. Add or correct it."
                )
            if not np.isfinite(pose).all() or abs(np.linalg.norm(pose[:4]) - 1) > 0.01:
                raise InputError(f"{where} needs a unit quaternion and a finite translation. Correct or remove it.")
            rotation = Rotation.from_quat(np.roll(pose[:4], -1)).as_matrix()
            shots.append(Shot(name, lenses[camera], pose_from_extrinsics(rotation, np.array(pose[4:]))))
        return shots

    def points(self) -> Points:
        values = array("d")
        if (path := self.path("points3D")).is_file():
            for row in (_binary_points if self.suffix == ".bin" else _text_points)(path):
                values.extend(row)
        return thinned_points(np.array(values).reshape(-1, 6))


class _Cursor:
    """Reads little-endian records. Raises ValueError or struct.error past the end."""

    def __init__(self, data: mmap.mmap) -> None:
        self.data = data

    def take(self, layout: str) -> tuple:
        return struct.unpack(f"<{layout}", self.data.read(struct.calcsize(f"<{layout}")))

    def records(self) -> range:
        return range(self.take("Q")[0])

    def skip_list(self, item_bytes: int) -> None:
        self.data.seek(self.take("Q")[0] * item_bytes, os.SEEK_CUR)

    def name(self) -> str:
        length = self.data.find(b"\0") - self.data.tell()
        return os.fsdecode(self.take(f"{length}sx")[0])


@contextmanager
def _binary(path: Path) -> Iterator[_Cursor]:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield _Cursor(data)
    except (OSError, ValueError, OverflowError, struct.error) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Copy or export the model again.") from error


def _binary_cameras(path: Path) -> Iterator[tuple[int, Lens]]:
    with _binary(path) as cursor:
        for _ in cursor.records():
            number, kind, width, height = cursor.take("IiQQ")
            model = find_model(kind, where := f"{path}, camera {number}")
            yield number, model.lens(width, height, cursor.take(f"{len(model.names)}d"), where)


def _binary_images(path: Path) -> Iterator[_Image]:
    with _binary(path) as cursor:
        for _ in cursor.records():
            number, *pose, camera = cursor.take("I7dI")
            yield f"{path}, image {number}", cursor.name(), camera, pose
            cursor.skip_list(24)


def _binary_points(path: Path) -> Iterator[Sequence[float]]:
    with _binary(path) as cursor:
        for _ in cursor.records():
            yield cursor.take("8x3d3B8x")
            cursor.skip_list(8)


def _text_cameras(path: Path) -> Iterator[tuple[int, Lens]]:
    for where, text in text_lines(path):
        try:
            number, kind, width, height, *parameters = text.split()
            size, values = (int(width), int(height)), [float(value) for value in parameters]
            yield int(number), find_model(kind.upper(), where).lens(*size, values, where)
        except ValueError:
            raise wrong_line(where, text, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS") from None


def _text_images(path: Path) -> Iterator[_Image]:
    """An image's second line lists its features. It is often empty, and editors and scripts then drop it."""
    follows_image = False
    for where, text in text_lines(path):
        if follows_image and text.rsplit(maxsplit=1)[-1].lstrip("-").isdigit() and len(text.split()) % 3 == 0:
            follows_image = False
            continue
        try:
            _, qw, qx, qy, qz, tx, ty, tz, camera, name = text.split(maxsplit=9)
            yield where, name, int(camera), [float(value) for value in (qw, qx, qy, qz, tx, ty, tz)]
        except ValueError:
            raise wrong_line(where, text, "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME") from None
        follows_image = True


def _text_points(path: Path) -> Iterator[Sequence[float]]:
    for where, text in text_lines(path):
        try:
            _, x, y, z, red, green, blue, *_ = text.split(maxsplit=7)
            yield [float(value) for value in (x, y, z, red, green, blue)]
        except ValueError:
            raise wrong_line(where, text, "POINT3D_ID X Y Z R G B ERROR TRACK") from None
