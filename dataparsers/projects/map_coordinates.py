"""From a survey in map or Earth-centred coordinates to one in east-north-up."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from pyproj import CRS

from dataparsers.survey import TRAINING, Survey
from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import enu_from_crs, geodetic_from_crs, height_datum_of
from geosplat.scene_folder import Points

_HEIGHTS_M = (-12_000, 100_000)
_NEAR_ZERO = 10_000
"""In the CRS's units. Cameras this near its zero are in local coordinates, unless the CRS is meant for use there."""


def from_map_coordinates(survey: Survey, crs: CRS, offset: Float[np.ndarray, "3"] | None = None) -> Survey:
    """The survey's coordinates, plus `offset`, are in `crs`. Each camera and point keeps its place on that map."""
    offset = np.zeros(3) if offset is None else offset
    poses = np.array([photo.world_from_camera for photo in survey.photos])
    positions = poses[:, :3, 3] + offset
    origin = _origin(np.median(positions[[photo.splits == TRAINING for photo in survey.photos]], axis=0), crs)

    # A map's north and scale vary from place to place, so each camera gets the rotation nearest to the local change.
    moved = enu_from_crs(positions[:, None] + np.eye(4, 3), crs, origin)
    if not np.isfinite(moved).all():
        stray = survey.photos[np.isfinite(moved).all(axis=(1, 2)).argmin()].path
        raise InputError(f"The camera of {stray} is at no place in {crs.name}. Correct or remove its pose.")
    left, _, right = np.linalg.svd(np.swapaxes(moved[:, :3] - moved[:, 3:], 1, 2))
    if np.linalg.det(left[0] @ right[0]) < 0:
        raise InputError(f"{crs.name} is left-handed, which poses cannot be. Align the project to UTM, and name that.")
    poses[:, :3, :3], poses[:, :3, 3] = left @ right @ poses[:, :3, :3], moved[:, 3]
    xyz = enu_from_crs(survey.points.xyz + offset, crs, origin)
    finite = np.isfinite(xyz).all(axis=1)
    less = f", less ({offset[0]:.0f}, {offset[1]:.0f})" if offset.any() else ""
    return replace(
        survey,
        photos=tuple(replace(photo, world_from_camera=pose) for photo, pose in zip(survey.photos, poses, strict=True)),
        points=Points(xyz[finite], survey.points.rgb[finite]),
        origin=origin,
        found=(*survey.found, f"Its coordinates are {crs.name}{less}."),
    )


def _origin(centre: np.ndarray, crs: CRS) -> EnuOrigin:
    longitude, latitude, height_m = geodetic_from_crs(centre, crs).tolist()
    on_earth = np.isfinite(longitude + latitude) and _HEIGHTS_M[0] < height_m < _HEIGHTS_M[1]
    if not on_earth or not _is_meant_for(crs, longitude, latitude, 1 if np.abs(centre).max() < _NEAR_ZERO else 15):
        raise InputError(
            f"The cameras are around ({centre[0]:.0f}, {centre[1]:.0f}, {centre[2]:.0f}), which is no place that "
            f"{crs.name} is meant for. Name the system that the poses are in, or remove --crs if they are local."
        )
    return EnuOrigin(latitude, longitude, height_m, height_datum_of(crs))


def _is_meant_for(crs: CRS, longitude: float, latitude: float, margin_deg: float) -> bool:
    if crs.area_of_use is None:
        return True
    west, south, east, north = crs.area_of_use.bounds
    width = (east - west) % 360 or 360
    in_longitude = (longitude - west + margin_deg) % 360 <= width + 2 * margin_deg
    return in_longitude and south - margin_deg <= latitude <= north + margin_deg
