"""COLMAP's camera models as lenses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geosplat.errors import InputError
from geosplat.lens import Lens, Projection


@dataclass(frozen=True)
class CameraModel:
    name: str
    projection: Projection | None
    """None for a panorama."""
    parameters: str
    """In the file's order, named for `Lens`: k radial, d radial divisor, p tangential, s thin prism, t projection."""

    @property
    def names(self) -> list[str]:
        return self.parameters.split()

    def lens(self, width: int, height: int, parameters: Sequence[float], where: str) -> Lens:
        if self.projection is None:
            raise InputError(f"{where} is a panorama. Cut the panoramas into perspective views, and solve those.")
        if len(parameters) != len(self.names):
            raise InputError(
                f"{where} has {len(parameters)} parameters, and {self.name} takes {len(self.names)}. Correct the line."
            )
        values = dict(zip(self.names, parameters, strict=True))
        fx, fy = (values["f"],) * 2 if "f" in values else (values["fx"], values["fy"])
        if not np.isfinite(parameters).all() or min(width, height, fx, fy) <= 0:
            raise InputError(f"{where} needs finite parameters, and a size and focal length above zero. Correct it.")

        def series(letter: str) -> tuple[float, ...]:
            return tuple(values[name] for name in sorted(values) if name[0] == letter)

        p1, p2, s1, s2, s3, s4 = (values.get(name, 0.0) for name in ("p1", "p2", "s1", "s2", "s3", "s4"))
        distortion = series("k"), series("d"), (p1, p2), (s1, s2, s3, s4), series("t")
        return Lens(width, height, fx, fy, values["cx"], values["cy"], self.projection, *distortion)


MODELS = (
    CameraModel("SIMPLE_PINHOLE", "perspective", "f cx cy"),
    CameraModel("PINHOLE", "perspective", "fx fy cx cy"),
    CameraModel("SIMPLE_RADIAL", "perspective", "f cx cy k1"),
    CameraModel("RADIAL", "perspective", "f cx cy k1 k2"),
    CameraModel("OPENCV", "perspective", "fx fy cx cy k1 k2 p1 p2"),
    CameraModel("OPENCV_FISHEYE", "fisheye", "fx fy cx cy k1 k2 k3 k4"),
    CameraModel("FULL_OPENCV", "perspective", "fx fy cx cy k1 k2 p1 p2 k3 d1 d2 d3"),
    CameraModel("FOV", "fov", "fx fy cx cy t1"),
    CameraModel("SIMPLE_RADIAL_FISHEYE", "fisheye", "f cx cy k1"),
    CameraModel("RADIAL_FISHEYE", "fisheye", "f cx cy k1 k2"),
    CameraModel("THIN_PRISM_FISHEYE", "fisheye", "fx fy cx cy k1 k2 p1 p2 k3 k4 s1 s3"),
    CameraModel("RAD_TAN_THIN_PRISM_FISHEYE", "fisheye624", "fx fy cx cy k1 k2 k3 k4 k5 k6 p2 p1 s1 s2 s3 s4"),
    CameraModel("SIMPLE_DIVISION", "division", "f cx cy t1"),
    CameraModel("DIVISION", "division", "fx fy cx cy t1"),
    CameraModel("SIMPLE_FISHEYE", "fisheye", "f cx cy"),
    CameraModel("FISHEYE", "fisheye", "fx fy cx cy"),
    CameraModel("EUCM", "eucm", "fx fy cx cy t1 t2"),
    CameraModel("EQUIRECTANGULAR", None, "w h"),
)
"""In order of the numbers that binary files give them."""


def find_model(key: int | str, where: str) -> CameraModel:
    for number, model in enumerate(MODELS):
        if key in (number, model.name):
            return model
    raise InputError(f"{where} has the unknown model {key!r:.40}. Run COLMAP's image_undistorter, and use its output.")
