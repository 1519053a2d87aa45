"""The camera files of the Cross-View Splatter paper's benchmark: one JSON file for each scene."""

from pathlib import Path

import numpy as np

from dataparsers.json_fields import Fields
from dataparsers.street.files import entries, find
from dataparsers.street.options import StreetOptions
from dataparsers.street.pictures import Picture
from dataparsers.street.site import Site, with_layers
from dataparsers.transforms_camera import read_rigid
from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import geodetic_from_enu
from geosplat.lens import Lens
from geosplat.street_scene import HAND_HEIGHT_M

_POSE = "camera_to_world_enu"
_LOWEST_CAMERA_M = 0.3
_HEAD_BYTES = 1 << 16


def benchmark_files(folder: Path) -> list[Path]:
    """The camera files directly in a folder, told from other JSON files by their first pages."""
    found = []
    for path in (path for path in entries(folder) if path.suffix.lower() == ".json" and path.is_file()):
        try:
            with path.open("rb") as file:
                if _POSE.encode() in file.read(_HEAD_BYTES):
                    found.append(path)
        except OSError as error:
            raise InputError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from error
    return found


def photo_folder(path: Path, options: StreetOptions) -> Path:
    """The folder from which a camera file's paths start, and which may hold the scene's tile and labels."""
    file = Fields.read(path)
    first = _frames(file)[0].text("file", "the photo's path")
    root = options.benchmark_images or path.parent
    for folder in (root / path.stem, root / path.stem / "gaussian_splat", root):
        if find(folder, first):
            return folder
    raise InputError(
        f"{path} names {first}, which is under neither {root / path.stem} nor {root}. The benchmark comes without "
        "photos: download the dataset, and give its folder to --benchmark-images."
    )


def read_benchmark(path: Path, folder: Path, options: StreetOptions) -> Site:
    file = Fields.read(path)
    frames = _frames(file)
    context, target = _split(file, options, len(frames))
    poses = {index: read_rigid(frames[index], _POSE) for index in (*context, *target)}
    stated = EnuOrigin(
        file.number("latitude", "decimal degrees", low=-90, high=90),
        file.number("longitude", "decimal degrees", low=-180, high=180),
        0.0,
    )
    # The benchmark's z is only about zero on the ground, so a camera may lie under it.
    heights_m = {i: pose[2, 3] if pose[2, 3] > _LOWEST_CAMERA_M else HAND_HEIGHT_M for i, pose in poses.items()}
    heights_m = {index: options.camera_height_m or float(height_m) for index, height_m in heights_m.items()}
    feet = poses[context[0]][:3, 3] - (0, 0, heights_m[context[0]])
    longitude, latitude, height_m = geodetic_from_enu(feet, stated).tolist()
    shift = np.eye(4)
    shift[:3, 3] = -feet
    cameras = Fields.of(file.values.get("cameras"), f'{path}: "cameras"')
    pictures = tuple(
        Picture(
            _photo(frames[i], folder), _lens(cameras, frames[i]), shift @ pose, heights_m[i], i in context, square=True
        )
        for i, pose in poses.items()
    )
    site = Site(EnuOrigin(latitude, longitude, height_m), pictures, found=("Benchmark photos are cropped to squares.",))
    return with_layers(site, folder, options, [False] * len(pictures))


def _frames(file: Fields) -> list[Fields]:
    frames = file.items("frames", dict, "a list of frames")
    if not frames:
        raise file.wrong("frames", "a list of at least one frame")
    return [Fields.of(frame, f"{file.where}, frame {index}") for index, frame in enumerate(frames)]


def _split(file: Fields, options: StreetOptions, count: int) -> tuple[list[int], list[int]]:
    """The frames to train on, and those held out."""
    splits = Fields.of(file.values.get("benchmark_splits"), f'{file.where}: "benchmark_splits"')
    if options.benchmark_split not in splits:
        raise InputError(
            f"{file.where} has no split {options.benchmark_split!r}. Give --benchmark-split one of "
            f"{', '.join(splits.values)}."
        )
    split = Fields.of(splits.values[options.benchmark_split], f"{splits.where}, {options.benchmark_split}")
    expected = f"a list of frame numbers from 0 to {count - 1}"
    context, target = (split.items(key, int, expected) for key in ("context", "target"))
    for key, indices in (("context", context), ("target", target)):
        if not set(indices) <= set(range(count)) or not context:
            raise split.wrong(key, expected)
    if options.train_indices is not None:
        context = list(options.train_indices)
        if not context or not set(context) <= set(range(count)):
            raise InputError(f"--train-indices is {context}. Give {expected}.")
    return context, [index for index in target if index not in context]


def _photo(frame: Fields, folder: Path) -> Path:
    path = find(folder, frame.text("file", "the photo's path"))
    if path is None:
        raise frame.wrong("file", f"a photo under {folder}")
    return path


def _lens(cameras: Fields, frame: Fields) -> Lens:
    name = str(frame.values.get("camera_id"))
    if name not in cameras:
        raise frame.wrong("camera_id", f"one of {', '.join(cameras.values)}")
    camera = Fields.of(cameras.values[name], f"{cameras.where}, {name}")
    if camera.text("model", '"PINHOLE"', "PINHOLE") != "PINHOLE":
        raise camera.wrong("model", '"PINHOLE", after undistorting the photos')
    width, height = (round(camera.number(key, "a size in pixels", low=1, high=1e6)) for key in ("width", "height"))
    fx, fy = (camera.number(key, "a focal length in pixels", low=1e-3) for key in ("fx", "fy"))
    cx, cy = (camera.number(key, "the principal point in pixels") for key in ("cx", "cy"))
    return Lens(width, height, fx, fy, cx, cy)
