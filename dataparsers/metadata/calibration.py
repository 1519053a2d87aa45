"""What a photo says of its lens. Size tags describe the original, which may since have been reduced or turned."""

import math

import numpy as np

from dataparsers.metadata.tags import Tags, parse_numbers
from geosplat.lens import Lens
from geosplat.photos import Size, same_shape

_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
_FOCAL_PER_LONG_SIDE = (0.2, 30.0)
"""From 136° across to 2°."""


def centred_lens(size: Size, focal_px: float) -> Lens:
    return Lens(*size, focal_px, focal_px, size[0] / 2, size[1] / 2)


def read_factory_lens(tags: Tags, size: Size) -> Lens | None:
    """The maker's calibration, if it still describes these pixels."""
    original = _original_size(tags, size)
    if not same_shape(original, size):
        return None
    lens = _dji_lens(tags, original) or _pix4d_lens(tags, original)
    # Some editors rewrite the size tags and leave the rest, which then describes nothing.
    if lens is None or not _is_plausible(lens.fx, original) or not _agrees(lens.fx, _equivalent_px(tags, original)):
        return None
    try:
        lens.ideal_camera(np.eye(4))
    except ValueError:
        return None
    return lens.resized(*size)


def read_nominal_lens(tags: Tags, size: Size) -> Lens | None:
    """The design focal length, by the most exact of the tags that give it."""
    original = _original_size(tags, size)
    equivalent_px = _equivalent_px(tags, original)
    on_sensor_px = (
        (tags.number("FocalLength") or 0) * _pixels_per_mm(tags) * max(tags.number("DigitalZoomRatio") or 1, 1)
    )
    for focal_px in (tags.number("dji:CalibratedFocalLength"), on_sensor_px, equivalent_px):
        if focal_px and _is_plausible(focal_px, original) and _agrees(focal_px, equivalent_px):
            return centred_lens(size, focal_px * max(size) / max(original))
    return None


def _original_size(tags: Tags, size: Size) -> Size:
    width, height = (int(tags.number(f"ExifImage{side}") or 0) for side in ("Width", "Height"))
    return (width, height) if min(width, height) > 0 else size


def _equivalent_px(tags: Tags, size: Size) -> float | None:
    """The 35 mm equivalent refers to the sensor's diagonal, and a 16:9 picture is cut from a 4:3 sensor."""
    focal_mm = tags.number("FocalLengthIn35mmFilm")
    diagonal_px = 1.25 * max(size) if max(size) > 1.6 * min(size) else math.hypot(*size)
    return focal_mm * diagonal_px / _FULL_FRAME_DIAGONAL_MM if focal_mm else None


def _pixels_per_mm(tags: Tags) -> float:
    unit_mm = _MM_PER_RESOLUTION_UNIT.get(int(tags.number("FocalPlaneResolutionUnit") or 2), math.inf)
    return (tags.number("FocalPlaneXResolution") or 0) / unit_mm


def _dji_lens(tags: Tags, size: Size) -> Lens | None:
    values = parse_numbers(tags.text("dji:DewarpData").partition(";")[2])
    if len(values) != 9 or tags.number("dji:DewarpFlag") == 1:
        return None
    fx, fy, dx, dy, k1, k2, p1, p2, k3 = values
    return Lens(*size, fx, fy, size[0] / 2 + dx, size[1] / 2 + dy, radial=(k1, k2, k3), tangential=(p1, p2))


def _pix4d_lens(tags: Tags, size: Size) -> Lens | None:
    scale = _pixels_per_mm(tags)
    focal, centre_mm = tags.number("Camera:PerspectiveFocalLength"), tags.numbers("Camera:PrincipalPoint")
    distortion = tags.numbers("Camera:PerspectiveDistortion")
    if not (scale and focal and len(centre_mm) == 2 and len(distortion) == 5):
        return None
    focal_px = focal if tags.text("Camera:PerspectiveFocalLengthUnits") == "px" else focal * scale
    k1, k2, k3, p1, p2 = distortion
    cx, cy = (mm * scale for mm in centre_mm)
    return Lens(*size, focal_px, focal_px, cx, cy, radial=(k1, k2, k3), tangential=(p1, p2))


def _is_plausible(focal_px: float, size: Size) -> bool:
    return _FOCAL_PER_LONG_SIDE[0] < focal_px / max(size) < _FOCAL_PER_LONG_SIDE[1]


def _agrees(focal_px: float, equivalent_px: float | None) -> bool:
    return equivalent_px is None or abs(focal_px / equivalent_px - 1) < 0.15
