"""OpenDroneMap's `geo.txt` and `gcp_list.txt`: a coordinate system, and then one record on each line."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pyproj import CRS

from dataparsers.listing import PHOTO_SUFFIXES
from dataparsers.metadata import Attitude, Fix, PhotoMetadata
from geosplat.errors import InputError
from geosplat.geo.geodesy import geodetic_from_crs, height_datum_of, parse_crs

MAX_FILE_BYTES = 50_000_000
_SURVEY_SIGMA_M = 0.03
# A name may hold spaces, so it runs to its suffix.
_NAME = rf"(?P<name>.+?(?:{'|'.join(map(re.escape, PHOTO_SUFFIXES))})\"?|\S+)"
_GEO_LINE = re.compile(rf"{_NAME}\s+(?P<numbers>\S+\s+\S.*)", re.IGNORECASE)
_GCP_LINE = re.compile(rf"(?P<numbers>(?:\S+\s+){{5}}){_NAME}(?:\s+(?P<label>\S+).*)?", re.IGNORECASE)
_GEO_FORM = "name x y [z] [yaw pitch roll] [horizontal and vertical accuracy]"
_GCP_FORM = "x y z column row name [label]"


@dataclass(frozen=True)
class ControlPoint:
    """A surveyed point on the ground, and where photos show it."""

    label: str
    fix: Fix
    sightings: dict[Path, tuple[float, float]]
    """Among each file's stored pixels, of which the first has its centre at (0.5, 0.5)."""

    @property
    def is_check(self) -> bool:
        """Whether it is kept out of the fit, to measure it."""
        return self.label.upper().startswith("CHK")


def read_geo(path: Path, photos: Iterable[Path]) -> dict[Path, tuple[Fix, Attitude | None]]:
    """The entries for these photos. Those for others are checked, and dropped."""
    crs, lines = _read_lines(path)
    names = _Names(photos)
    entries: dict[Path, tuple[Fix, Attitude | None]] = {}
    for where, line in lines:
        match = _matched(_GEO_LINE, line, where, _GEO_FORM)
        words = match["numbers"].split()
        # Extras may follow any whole group of numbers.
        count = next((n for n in (8, 6) if len(words) >= n and _is_number(words[n - 1])), 3)
        values = _numbers(words[:count], where, _GEO_FORM) + [math.nan] * 6
        fix = _fix(values[:3], crs, where)
        if values[6] > 0 and values[7] > 0:
            fix = replace(fix, horizontal_sigma_m=values[6], vertical_sigma_m=values[7])
        # Zeros stand in for unknown angles where accuracies follow.
        has_angles = np.isfinite(values[3:6]).all() and any(values[3:6])
        if photo := names.find(match["name"], where):
            if photo in entries and entries[photo][0] != fix:
                raise InputError(f"{where} gives {photo.name} a second position. Remove one of the two lines.")
            entries[photo] = fix, Attitude.of_airframe(*values[3:6]) if has_angles else None
    return entries


def read_control(path: Path, photos: Mapping[Path, PhotoMetadata]) -> tuple[ControlPoint, ...]:
    """The points that these photos show. Lines with the same coordinates are sightings of one point."""
    crs, lines = _read_lines(path)
    names = _Names(photos)
    points: dict[Fix, ControlPoint] = {}
    for where, line in lines:
        match = _matched(_GCP_LINE, line, where, _GCP_FORM)
        *position, column, row = _numbers(match["numbers"].split(), where, _GCP_FORM)
        fix = replace(_fix(position, crs, where), horizontal_sigma_m=_SURVEY_SIGMA_M, vertical_sigma_m=_SURVEY_SIGMA_M)
        if photo := names.find(match["name"], where):
            width, height = photos[photo].header.stored_size
            if not (-1 <= column <= width and -1 <= row <= height):
                raise InputError(
                    f"{where}: pixel ({column:g}, {row:g}) lies outside {photo.name}, which is stored as {width} x "
                    f"{height}. If the photos were reduced or turned after marking, do the same to the marks."
                )
            label = (match["label"] or f"point {len(points) + 1}").strip('"')
            points.setdefault(fix, ControlPoint(label, fix, {})).sightings[photo] = column + 0.5, row + 0.5
    return tuple(points.values())


class _Names:
    """Finds photos by name or by the end of their path, whatever the case, the slashes or the form of accents."""

    def __init__(self, photos: Iterable[Path]) -> None:
        self._photos: dict[str, list[Path]] = defaultdict(list)
        for photo in photos:
            self._photos[self._parts(photo.name)[-1]].append(photo)

    def find(self, name: str, where: str) -> Path | None:
        parts = self._parts(name.strip('"'))
        found = self._photos.get(parts[-1], [])
        if len(found) > 1:
            found = [photo for photo in found if self._parts(str(photo))[-len(parts) :] == parts]
        if len(found) > 1:
            raise InputError(f"{where}: {name} could be {found[0]} or {found[1]}. Put its folder before the name.")
        return found[0] if found else None

    @staticmethod
    def _parts(name: str) -> list[str]:
        return re.split(r"[/\\]", unicodedata.normalize("NFC", name).casefold())


def _read_lines(path: Path) -> tuple[CRS, Iterator[tuple[str, str]]]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes. Check that it is the file.")
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Save it as UTF-8 text.") from error
    stripped = ((f"{path}, line {number}", line.strip()) for number, line in enumerate(text.splitlines(), 1))
    lines = ((where, line) for where, line in stripped if line and not line.startswith("#"))
    where, first = next(lines, ("", ""))
    if not first:
        raise InputError(f"{path} is empty. Begin it with a coordinate system such as EPSG:4326, or remove it.")
    return parse_crs(first, where), lines


def _matched(pattern: re.Pattern, line: str, where: str, form: str) -> re.Match:
    if match := pattern.fullmatch(line):
        return match
    raise InputError(f'{where} is {line[:80]!r}. Write "{form}", with spaces or tabs between.')


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _numbers(words: list[str], where: str, form: str) -> list[float]:
    for word in words:
        if not _is_number(word):
            raise InputError(f'{where}: {word[:40]!r} is not a number. Write "{form}", with decimal points.')
    return [float(word) for word in words]


def _fix(position: list[float], crs: CRS, where: str) -> Fix:
    x, y, z = position
    longitude, latitude, height = geodetic_from_crs(np.array([x, y, z if math.isfinite(z) else 0]), crs).tolist()
    if not (abs(longitude) <= 360 and abs(latitude) <= 90):
        raise InputError(
            f"{where}: ({x:g}, {y:g}) is no place in {crs.name}. Give longitude or easting first, and check the "
            "coordinate system on the first line."
        )
    return Fix(longitude, latitude, height if math.isfinite(z) else None, height_datum_of(crs))
