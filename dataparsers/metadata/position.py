"""Where a photo says it was taken."""

from dataclasses import dataclass

from dataparsers.metadata.tags import Tags

_RTK_FIXED = 50
_RTK_FLOAT = 32
_BAROMETER_SIGMA_M = 0.5


@dataclass(frozen=True)
class Fix:
    """A position on WGS 84. The standard deviations are against other fixes of the same flight."""

    longitude_deg: float
    latitude_deg: float
    height_m: float | None
    height_datum: str = "EGM96"
    """Receivers give heights above their model of the geoid, unless they have RTK."""
    horizontal_sigma_m: float = 2.0
    vertical_sigma_m: float = 4.0


def read_fix(tags: Tags) -> Fix | None:
    longitude = _degrees(tags, "GPSLongitude", "W", "dji:GpsLongitude", "dji:GpsLongtitude")
    latitude = _degrees(tags, "GPSLatitude", "S", "dji:GpsLatitude")
    if longitude is None or latitude is None or abs(longitude) > 180 or abs(latitude) > 90:
        return None
    # A receiver without a fix writes zeros, or marks the last fix as void.
    if longitude == latitude == 0 or tags.text("GPSStatus") == "V":
        return None
    height_m = tags.number("GPSAltitude")
    if height_m is None:
        height_m = tags.number("dji:AbsoluteAltitude")
    elif tags.number("GPSAltitudeRef") == 1:
        height_m = -abs(height_m)

    horizontal_m = tags.number("Camera:GPSXYAccuracy", "GPSHPositioningError") or Fix.horizontal_sigma_m
    vertical_m = tags.number("Camera:GPSZAccuracy") or Fix.vertical_sigma_m
    if tags.number("dji:RelativeAltitude") is not None:
        horizontal_m, vertical_m = 1.0, _BAROMETER_SIGMA_M
    has_rtk = _RTK_FLOAT <= (tags.number("dji:RtkFlag") or 0) <= _RTK_FIXED
    if has_rtk:
        horizontal_m = tags.number("dji:RtkStdLon") or horizontal_m
        vertical_m = tags.number("dji:RtkStdHgt") or vertical_m
    datum = "ellipsoid" if has_rtk else Fix.height_datum
    return Fix(longitude, latitude, height_m, datum, abs(horizontal_m), abs(vertical_m))


def _degrees(tags: Tags, name: str, negative: str, *xmp_names: str) -> float | None:
    parts = tags.numbers(name)
    if not parts:
        return tags.number(*xmp_names)
    degrees = sum(abs(part) / 60**place for place, part in enumerate(parts[:3]))
    return -degrees if tags.text(f"{name}Ref").upper().startswith(negative) or parts[0] < 0 else degrees
