"""Conversions between east-north-up, geodetic, Earth-centred and map coordinates, in float64.

Geodetic points are (longitude in degrees, latitude in degrees, height in metres) on WGS 84. Map points are (easting or
longitude, northing or latitude, height), whatever axis order their CRS declares, in the CRS's own units.

Heights change unit but never datum: a height above the geoid stays one. Only Earth-centred coordinates take heights
for ellipsoidal, so add the geoid's undulation to the origin first where their absolute value matters.

Importing this module loads pyproj, so modules that nerfstudio loads at start import it where they use it.
"""

import re
from functools import lru_cache

import numpy as np
from jaxtyping import Float
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin

WGS84 = CRS.from_epsg(4326)
_WGS84_3D = CRS.from_epsg(4979)
_ECEF = CRS.from_epsg(4978)
_UTM_NAME = re.compile(r"(?:WGS ?84[ /]*)?UTM *(?:zone *)?(\d{1,2}) *([NS])", re.IGNORECASE)


def parse_crs(text: str, where: str = "--crs") -> CRS:
    """A CRS from `EPSG:32611`, `32611`, `WGS84 UTM 11N`, a PROJ string, WKT or a name. Errors cite `where`."""
    text = text.strip()
    utm = _UTM_NAME.fullmatch(text)
    if utm and 1 <= int(utm[1]) <= 60:
        return _utm_zone(int(utm[1]), north=utm[2].upper() == "N")
    try:
        crs = _ECEF if text.upper() == "ECEF" else CRS.from_user_input(text)
    except ProjError:
        crs = None
    # PROJ completes part of a name to the first that matches, so a stray word can parse as a CRS.
    guessed = crs is not None and not re.search(r"[:=\[]|^\d+$|^ECEF$", text.upper()) and not _is_named(crs, text)
    if crs is None or guessed or not (crs.is_projected or crs.is_geographic or crs.is_geocentric):
        raise InputError(
            f"{where}: {text[:80]!r} is not a coordinate system on Earth. "
            "Give an EPSG code such as EPSG:32611, a zone such as WGS84 UTM 11N, a PROJ string or WKT."
        )
    return crs


def utm_crs(origin: EnuOrigin) -> CRS:
    """The WGS 84 UTM zone of a place; beyond UTM's latitudes, the polar stereographic system that continues it."""
    if not -80 <= origin.latitude_deg <= 84:
        return CRS.from_epsg(5041 if origin.latitude_deg > 0 else 5042)
    return _utm_zone(int((origin.longitude_deg + 180) % 360 // 6) + 1, north=origin.latitude_deg >= 0)


def metres_per_height_unit(crs: CRS) -> float:
    """The unit of a CRS's heights: its vertical axis's, else its easting's, else the metre. Negative for depths."""
    for axis in crs.axis_info:
        if axis.direction in ("up", "down"):
            return axis.unit_conversion_factor * (1 if axis.direction == "up" else -1)
    return 1.0 if crs.is_geographic else crs.axis_info[0].unit_conversion_factor


def height_datum_of(crs: CRS) -> str:
    """What a CRS says its heights are measured from, for `EnuOrigin.height_datum`."""
    if crs.is_compound:
        return crs.sub_crs_list[-1].name
    return "ellipsoid" if len(crs.axis_info) == 3 else "unspecified"


def ecef_from_geodetic(points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
    return _transform(_WGS84_3D, _ECEF, points)


def geodetic_from_ecef(points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
    return _transform(_ECEF, _WGS84_3D, points)


def ecef_from_enu(origin: EnuOrigin) -> Float[np.ndarray, "4 4"]:
    """The rigid transform whose columns are east, north, up and the origin, in Earth-centred metres."""
    longitude, latitude = np.radians([origin.longitude_deg, origin.latitude_deg])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0.0])
    up = np.array([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)])
    centre = ecef_from_geodetic(np.array([origin.longitude_deg, origin.latitude_deg, origin.height_m], np.float64))
    return np.vstack([np.column_stack([east, np.cross(up, east), up, centre]), [0.0, 0.0, 0.0, 1.0]])


def geodetic_from_enu(points: Float[np.ndarray, "*n 3"], origin: EnuOrigin) -> Float[np.ndarray, "*n 3"]:
    pose = ecef_from_enu(origin)
    return geodetic_from_ecef(points @ pose[:3, :3].T + pose[:3, 3])


def enu_from_geodetic(points: Float[np.ndarray, "*n 3"], origin: EnuOrigin) -> Float[np.ndarray, "*n 3"]:
    pose = ecef_from_enu(origin)
    return (ecef_from_geodetic(points) - pose[:3, 3]) @ pose[:3, :3]


def geodetic_from_crs(points: Float[np.ndarray, "*n 3"], crs: CRS) -> Float[np.ndarray, "*n 3"]:
    """Points that lie outside the CRS's domain come back infinite."""
    if crs.is_geocentric:
        return _transform(crs, _WGS84_3D, points)
    return _transform(crs.to_2d(), WGS84, points) * (1.0, 1.0, metres_per_height_unit(crs))


def crs_from_geodetic(points: Float[np.ndarray, "*n 3"], crs: CRS) -> Float[np.ndarray, "*n 3"]:
    """Points that lie outside the CRS's domain come back infinite."""
    if crs.is_geocentric:
        return _transform(_WGS84_3D, crs, points)
    return _transform(WGS84, crs.to_2d(), points) / (1.0, 1.0, metres_per_height_unit(crs))


def enu_from_crs(points: Float[np.ndarray, "*n 3"], crs: CRS, origin: EnuOrigin) -> Float[np.ndarray, "*n 3"]:
    return enu_from_geodetic(geodetic_from_crs(points, crs), origin)


def crs_from_enu(points: Float[np.ndarray, "*n 3"], crs: CRS, origin: EnuOrigin) -> Float[np.ndarray, "*n 3"]:
    return crs_from_geodetic(geodetic_from_enu(points, origin), crs)


def _utm_zone(zone: int, north: bool) -> CRS:
    return CRS.from_epsg((32600 if north else 32700) + zone)


def _is_named(crs: CRS, name: str) -> bool:
    return re.sub(r"\W", "", crs.name.lower()) == re.sub(r"\W", "", name.lower())


def _transform(source: CRS, target: CRS, points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
    """Between two-dimensional systems, the third coordinate passes through untouched."""
    moved = np.array(points, np.float64).reshape(-1, 3)
    axes = len(source.axis_info)
    # pyproj takes an array of one element for a scalar, which NumPy deprecates.
    columns = moved[0, :axes].tolist() if len(moved) == 1 else moved[:, :axes].T
    moved[:, :axes] = np.transpose(_transformer(source, target).transform(*columns))
    return moved.reshape(points.shape)


@lru_cache(maxsize=64)
def _transformer(source: CRS, target: CRS) -> Transformer:
    # A "ballpark" transformation ignores the shift between datums. That costs a metre or two between those on
    # WGS 84's ellipsoid, which are all Earth-centred, and up to hundreds of metres otherwise.
    modern = all(crs.ellipsoid and abs(crs.ellipsoid.semi_major_metre - 6378137) < 0.5 for crs in (source, target))
    try:
        return Transformer.from_crs(source, target, always_xy=True, allow_ballpark=modern)
    except ProjError:
        raise InputError(
            f"No accurate transformation is known from {source.name!r} to {target.name!r}. Name the coordinate "
            "system by its EPSG code, add +towgs84 to its PROJ string, or reproject the data to WGS 84."
        ) from None
