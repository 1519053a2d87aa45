"""`views.csv`, as programs write it and as spreadsheets in any locale save it."""

import csv
import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from dataparsers.street.files import find
from dataparsers.survey import check_photo_count
from geosplat.errors import InputError
from geosplat.street_folder import COLUMNS, PHOTOS

_SYNONYMS = {
    **dict.fromkeys(("filename", "file_name", "file_path", "path", "image", "photo"), "file"),
    **dict.fromkeys(("lon", "lng", "long"), "longitude"),
    **dict.fromkeys(("yaw", "bearing", "azimuth"), "heading"),
    "lat": "latitude",
    "alt": "altitude",
    "cameraheight": "camera_height",
}
_RANGES = {
    "latitude": (-90, 90, "decimal degrees"),
    "longitude": (-180, 360, "decimal degrees"),
    "altitude": (-500, 9000, "metres"),
    "heading": (-720, 720, "degrees clockwise from true north"),
    "pitch": (-90, 90, "degrees above the horizon"),
    "roll": (-360, 360, "degrees"),
    "hfov": (1, 360, "degrees from left to right"),
    "camera_height": (0.05, 500, "metres above the ground"),
}
_TRAINS = dict.fromkeys(("", "train", "training"), True) | dict.fromkeys(("test", "val", "validation", "eval"), False)
_ABSENT = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]([.,])\d{3}")


@dataclass(frozen=True)
class Row:
    """One photo's line. `numbers` lacks the columns that it leaves empty."""

    path: Path
    numbers: Mapping[str, float]
    trains: bool


def read_table(path: Path) -> list[Row]:
    rows: dict[Path, Row] = {}
    records = _records(path)
    check_photo_count(len(records), path)
    for where, cells in records:
        photo = _photo(path.parent, cells.get("file", ""), where)
        if photo in rows:
            raise InputError(f"{where} names {photo.name} a second time. Keep one line for each photo.")
        split = cells.get("split", "").lower()
        if split not in _TRAINS:
            raise InputError(f"{where}: split is {cells['split'][:40]!r}. Write train or test.")
        numbers = {
            column: _number(column, cells, where) for column in _RANGES if cells.get(column, "").lower() not in _ABSENT
        }
        rows[photo] = Row(photo, numbers, _TRAINS[split])
    if not rows:
        raise InputError(f"{path} lists no photos. Add a line for each, or remove it to use the photos' own tags.")
    return list(rows.values())


def _records(path: Path) -> list[tuple[str, dict[str, str]]]:
    """The cells under the header, by column, after each line's place for messages."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        start, delimiter, columns = _header(path, lines)
        reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
        rows = [(f"{path}, line {start + 1 + reader.line_num}", [cell.strip() for cell in row]) for row in reader]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path} cannot be read ({error}). Save it as CSV in UTF-8.") from error
    records = []
    for where, cells in rows:
        if any(cells[len(columns) :]):
            raise InputError(
                f"{where} has {len(cells)} values under {len(columns)} headings. Put quotes round any value that "
                f"holds {delimiter!r}, or write numbers with decimal points."
            )
        if any(cells) and not cells[0].startswith("#"):
            records.append((where, dict(zip(columns, cells, strict=False))))
    return records


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names the file column and another, its delimiter, and its columns."""
    for index, line in enumerate(lines[:50]):
        for delimiter in ",;\t|":
            headings = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            columns = [_column(heading) for heading in headings]
            if "file" in columns and len(set(columns) & set(COLUMNS)) > 1:
                _check_columns(path, columns)
                return index, delimiter, columns
    raise InputError(f"{path} has no header. Start it with a line such as {','.join(COLUMNS)}.")


def _column(heading: str) -> str:
    """A heading such as "Camera height (m)" as its column's name."""
    name = re.sub(r"[\W_]+", "_", heading.lower()).strip("_")
    name = re.sub(r"_(m|metres|meters|deg|degrees)$", "", name)
    return _SYNONYMS.get(name, name)


def _check_columns(path: Path, columns: list[str]) -> None:
    """Other columns are the user's own, but one that nearly names ours would be lost without a word."""
    for known in COLUMNS:
        if columns.count(known) > 1:
            raise InputError(f"{path} has two columns for {known}. Remove or rename one.")
        if known not in columns and (near := get_close_matches(known, set(columns) - set(COLUMNS), 1, 0.8)):
            raise InputError(
                f"{path} has a column {near[0]!r} but none called {known!r}. Rename it, to {known!r} if it is that, "
                "with lengths in metres and angles in degrees."
            )


def _photo(folder: Path, name: str, where: str) -> Path:
    path = name and (find(folder, name) or find(folder, f"{PHOTOS}/{name}"))
    if not path or not path.is_file():
        raise InputError(f"{where}: there is no photo {name[:200]!r}. Give its path from {folder}, or remove the line.")
    return path


def _number(column: str, cells: Mapping[str, str], where: str) -> float:
    low, high, unit = _RANGES[column]
    text = re.sub(r"[\s'’°]", "", cells[column]).replace("−", "-")
    if column == "altitude":
        # Only an altitude reaches a thousand, and the latitude beside it shows which mark is the decimal one.
        grouping = _THOUSANDS.fullmatch(text)
        if grouping and grouping[1] != ("," if "," in cells.get("latitude", "") else "."):
            raise InputError(
                f"{where}: altitude {text!r} could be read in two ways. Write it without a thousands mark."
            )
        text = re.sub(r"(?<=\d)[.,](?=\d{3}[.,])", "", text)
    text = text.replace(",", ".")
    if not _NUMBER.fullmatch(text) or not low <= float(text) <= high:
        raise InputError(f"{where}: {column} is {cells[column][:40]!r}. Write {unit}, from {low} to {high}.")
    return float(text)
