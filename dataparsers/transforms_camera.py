"""The lens and pose of one frame of a `transforms.json`."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from dataparsers.json_fields import Fields
from geosplat.errors import InputError
from geosplat.lens import Lens
from geosplat.photos import read_header

_PERSPECTIVE = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV")
_MODELS = (*_PERSPECTIVE, "FULL_OPENCV", "OPENCV_FISHEYE", "FISHEYE624", "ORTHOPHOTO")
_LARGEST_COORDINATE = 1e12


def read_lens(frame: Fields, photo: Path) -> Lens:
    """`frame` holds the file's shared entries as well as its own."""
    if "w" in frame or "h" in frame:
        width, height = (round(frame.number(key, "the photo's size in pixels", low=1, high=1e6)) for key in "wh")
    else:
        width, height = read_header(photo).stored_size
    fx, fy = _focal_px(frame, "x", width), _focal_px(frame, "y", height)
    if fx is None:
        raise frame.wrong("fl_x", 'the focal length in pixels, or give "camera_angle_x" in radians')
    centre = "the principal point in pixels"
    cx, cy = frame.number("cx", centre, width / 2), frame.number("cy", centre, height / 2)
    return _with_distortion(Lens(width, height, fx, fy or fx, cx, cy), frame)


def read_rigid(fields: Fields, key: str) -> Float[np.ndarray, "4 4"]:
    """A rotation and a translation. Rounding errors and a uniform scale in the rotation are removed."""
    matrix = fields.array(key, ((4, 4), (3, 4)), "4 rows of 4 finite numbers")
    left, stretch, right = np.linalg.svd(matrix[:3, :3])
    if np.abs(matrix).max() > _LARGEST_COORDINATE:
        fault = f"has numbers beyond {_LARGEST_COORDINATE:g}"
    elif len(matrix) == 4 and not np.allclose(matrix[3], (0, 0, 0, 1), atol=1e-4):
        fault = "does not end in the row 0, 0, 0, 1, so it may be transposed"
    elif stretch[2] <= 0.98 * stretch[0]:
        fault = "does not hold a rotation"
    elif np.linalg.det(left @ right) < 0:
        fault = "is mirrored"
    else:
        rigid = np.eye(4)
        rigid[:3] = np.column_stack([left @ right, matrix[:3, 3]])
        return rigid
    raise InputError(f'{fields.where}: "{key}" {fault}. Give a right-handed rotation and a translation, row by row.')


def _focal_px(frame: Fields, axis: str, size_px: int) -> float | None:
    if f"fl_{axis}" in frame:
        return frame.number(f"fl_{axis}", "the focal length in pixels, above zero", low=1e-6, high=1e12)
    if f"camera_angle_{axis}" in frame:
        angle = frame.number(f"camera_angle_{axis}", "the field of view in radians, below pi", low=1e-6, high=3.14)
        return size_px / 2 / math.tan(angle / 2)
    return None


def _with_distortion(lens: Lens, frame: Fields) -> Lens:
    known = f"one of {', '.join(_MODELS)}, converting the photos if need be"
    model = frame.text("camera_model", known, "OPENCV_FISHEYE" if frame.values.get("is_fisheye") is True else "OPENCV")
    if model not in _MODELS:
        raise frame.wrong("camera_model", known)
    if model == "ORTHOPHOTO":
        return replace(lens, projection="orthographic")
    if model == "FISHEYE624":
        terms = frame.array("distortion_params", ((12,),), "6 radial, 2 tangential and 4 thin-prism terms").tolist()
        # This model lists its tangential terms in the opposite order to OpenCV.
        *radial, p2, p1, s1, s2, s3, s4 = terms
        return replace(
            lens, projection="fisheye624", radial=tuple(radial), tangential=(p1, p2), thin_prism=(s1, s2, s3, s4)
        )
    k1, k2, k3, k4, k5, k6, p1, p2 = (
        frame.number(key, "a number", 0.0) for key in ("k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2")
    )
    if "distortion_params" in frame:
        k1, k2, k3, k4, p1, p2 = frame.array("distortion_params", ((6,),), "[k1, k2, k3, k4, p1, p2]").tolist()
    if model == "FULL_OPENCV":
        return replace(lens, radial=(k1, k2, k3), radial_divisor=(k4, k5, k6), tangential=(p1, p2))
    if k5 or k6:
        raise frame.wrong("camera_model", '"FULL_OPENCV", the only model that has k5 and k6')
    lens = replace(lens, radial=(k1, k2, k3, k4), tangential=(p1, p2))
    return lens if model in _PERSPECTIVE else replace(lens, projection="fisheye")
