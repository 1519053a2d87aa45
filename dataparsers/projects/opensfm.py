"""The reader for OpenSfM's reconstructions, and so for OpenDroneMap's projects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import ClassVar

import numpy as np
from pyproj import CRS
from scipy.spatial.transform import Rotation

from dataparsers.json_fields import Fields, read_json
from dataparsers.projects.map_coordinates import from_map_coordinates
from dataparsers.projects.shots import Shot, child, common_files, pose_from_extrinsics, survey_of, thinned_points
from dataparsers.survey import Survey
from dataparsers.text_lines import text_lines, wrong_line
from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import crs_from_enu, enu_from_crs, parse_crs, utm_crs
from geosplat.lens import Lens, Projection
from geosplat.scene_folder import Points

MAX_RECONSTRUCTION_BYTES = 1_000_000_000

_TOPOCENTRIC = "reconstruction.topocentric.json"
_NAMES = (_TOPOCENTRIC, "reconstruction.json")
_PROJECTIONS: dict[str, Projection] = {
    **dict.fromkeys(("perspective", "brown", "radial", "simple_radial"), "perspective"),
    **dict.fromkeys(("fisheye", "fisheye_opencv", "fisheye62", "fisheye624"), "fisheye"),
    "dual": "dual",
}


@dataclass(frozen=True)
class OpenSfmProject:
    expects: ClassVar[str] = "an ODM or OpenSfM reconstruction.json, beside images/"
    root: Path
    path: Path

    @classmethod
    def recognise(cls, data: Path) -> "OpenSfmProject | None":
        """`data` is the project, its `opensfm/` or the file."""
        named = [data] if data.name in _NAMES else []
        candidates = named + [folder / name for folder in (data / "opensfm", data) for name in _NAMES]
        path = next((path for path in candidates if path.is_file()), None)
        if path is None:
            return None
        is_odm = path.parent.name == "opensfm" and child(path.parent.parent, "images")
        return cls(path.parent.parent if is_odm else path.parent, path)

    def files(self) -> list[Path]:
        return [self.path, *filter(Path.is_file, [self._coords_file]), *common_files(self.root)]

    def read(self, train_indices: Sequence[int] | None) -> Survey:
        content = read_json(self.path, MAX_RECONSTRUCTION_BYTES)
        if not isinstance(content, list) or not content:
            raise InputError(f"{self.path} holds no list of reconstructions. Run ODM or OpenSfM again.")
        parts = [Fields.of(part, str(self.path)) for part in content]
        part = max(parts, key=lambda part: len(_object(part, "shots").values))
        found = [f"Read poses from {self.path}."]
        if len(parts) > 1:
            found.append(f"Only the largest of its {len(parts)} reconstructions is used, since they do not connect.")
        cameras, entries = _object(part, "cameras"), _object(part, "shots")
        shots = [_read_shot(name, _object(entries, name), cameras) for name in entries.values]
        origin = _reference(part)
        grid = origin and self._map_grid(origin, shots, entries)
        survey = survey_of(shots, lambda: _read_points(part), self.root, self.path, train_indices, found)
        return from_map_coordinates(survey, *grid) if grid else replace(survey, origin=origin)

    @property
    def _coords_file(self) -> Path:
        return self.root / "odm_georeferencing" / "coords.txt"

    def _map_grid(self, origin: EnuOrigin, shots: Sequence[Shot], entries: Fields) -> tuple[CRS, np.ndarray] | None:
        """The CRS and offset of the coordinates, unless they are east-north-up.

        ODM rewrites `reconstruction.json` in map coordinates less an offset, and nothing in the file says so. Taken
        for east-north-up, it would be turned by the grid's convergence, which reaches 3°.
        """
        if self.path.name == _TOPOCENTRIC:
            return None
        if self._coords_file.is_file():
            crs, offset = _read_coords(self._coords_file)
        else:
            # ODM puts the reference at its offset, which is in whole metres of UTM.
            crs = utm_crs(origin)
            offset = crs_from_enu(np.zeros(3), crs, origin)
            if origin.height_m != 0 or np.abs(offset - np.rint(offset)).max() > 0.002:
                return None
        # Older releases did not rewrite it. The GPS positions are east-north-up either way, and tell which this is.
        if fixed := [shot for shot in shots if "gps_position" in _object(entries, shot.name)]:
            gps = [_object(entries, shot.name).array("gps_position", ((3,),), "three numbers") for shot in fixed]
            positions = np.array([shot.world_from_camera[:3, 3] for shot in fixed])
            as_enu, as_map = (
                np.sum((enu - gps)[:, :2] ** 2) for enu in (positions, enu_from_crs(positions + offset, crs, origin))
            )
            if 2 * as_enu < as_map:
                return None
        return crs, offset


def _object(fields: Fields, key: str) -> Fields:
    if key not in fields:
        raise fields.wrong(key, "what OpenSfM wrote, or run it again")
    return Fields.of(fields.values[key], f'{fields.where}, "{key}"')


def _read_shot(name: str, entry: Fields, cameras: Fields) -> Shot:
    rotation, translation = (entry.array(key, ((3,),), "three finite numbers") for key in ("rotation", "translation"))
    lens = _read_lens(_object(cameras, entry.text("camera", "the name of a camera")))
    return Shot(name, lens, pose_from_extrinsics(Rotation.from_rotvec(rotation).as_matrix(), translation))


def _read_lens(camera: Fields) -> Lens:
    """OpenSfM measures from the image's centre, in units of its long side."""
    known = f"one of {', '.join(_PROJECTIONS)}; cut panoramas into perspective views, and solve those"
    kind = camera.text("projection_type", known, "perspective")
    if kind not in _PROJECTIONS:
        raise camera.wrong("projection_type", known)
    width, height = (round(camera.number(key, "a size in pixels", low=1, high=1e6)) for key in ("width", "height"))
    side = max(width, height)
    keys = ("focal_x", "focal_y") if "focal_x" in camera else ("focal", "focal")
    fx, fy = (side * camera.number(key, "the focal length over the long side, above zero", low=1e-6) for key in keys)
    terms = ("c_x", "c_y", "p1", "p2", "s0", "s1", "s2", "s3", "k1", "k2", "k3", "k4", "k5", "k6")
    x, y, p1, p2, s1, s2, s3, s4, *radial = (camera.number(key, "a number", 0.0) for key in terms)
    return Lens(
        *(width, height, fx, fy, width / 2 + side * x, height / 2 + side * y),
        projection=_PROJECTIONS[kind],
        radial=tuple(np.trim_zeros(radial, "b")),
        tangential=(p1, p2),
        thin_prism=(s1, s2, s3, s4),
        projection_terms=(camera.number("transition", "a number from 0 to 1", 0.5),) if kind == "dual" else (),
    )


def _read_points(part: Fields) -> Points:
    if "points" not in part:
        return Points.none()
    points = _object(part, "points").values.values()
    try:
        rows = np.array([(*point["coordinates"], *point.get("color", (128, 128, 128))) for point in points], np.float64)
        return thinned_points(rows.reshape(len(points), 6))
    except (KeyError, TypeError, ValueError):
        raise part.wrong("points", 'objects with three "coordinates" and a "color", or remove it') from None


def _reference(part: Fields) -> EnuOrigin | None:
    """OpenSfM writes latitude and longitude 0 when the photos have no position."""
    if "reference_lla" not in part:
        return None
    reference = _object(part, "reference_lla")
    latitude = reference.number("latitude", "degrees north, from -90 to 90", low=-90, high=90)
    longitude = reference.number("longitude", "degrees east, from -180 to 180", low=-180, high=180)
    return (
        EnuOrigin(latitude, longitude, reference.number("altitude", "metres", 0.0)) if latitude or longitude else None
    )


def _read_coords(path: Path) -> tuple[CRS, np.ndarray]:
    first, (where, text), *_ = *islice(text_lines(path), 2), (str(path), ""), (str(path), "")
    crs = parse_crs(first[1], first[0])
    try:
        east, north = map(float, text.split())
    except ValueError:
        raise wrong_line(where, text, "EAST_OFFSET NORTH_OFFSET") from None
    return crs, np.array([east, north, 0.0])
