"""Where each photo was taken: from the table, and from its own tags for whatever the table leaves out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dataparsers.listing import list_photos
from dataparsers.metadata import read_metadata
from dataparsers.street.files import entries, find, find_raster, some_of
from dataparsers.street.panorama import read_sphere
from dataparsers.street.table import Row, read_table
from geosplat.errors import InputError
from geosplat.photos import check_whole
from geosplat.scene_folder import LeftOut
from geosplat.street_folder import DSM, PANORAMA_HFOV_DEG, TABLE, TILE, TRUE_HEIGHTS, Bearing, Shot
from geosplat.street_scene import HAND_HEIGHT_M

PANORAMA_HEIGHT_M = 2.4
"""Panoramas are mostly taken from a car's roof or a pole."""
_WIDEST_HFOV_DEG = 170.0
_NEEDED = {
    "latitude": "position",
    "longitude": "position",
    "heading": "heading",
    "hfov": "field of view",
}
_REMEDIES = {
    "position": "Take photos with location on and copy the originals, or give latitude and longitude",
    "heading": "Take photos with the compass on, or give heading",
    "field of view": "Copy the originals, which state a focal length, or give hfov (360 for a panorama)",
}


@dataclass(frozen=True)
class Shots:
    """A folder's photos, in the table's order or else by path."""

    placed: tuple[Shot, ...]
    complaints: tuple[str, ...]
    """Sentences that name the photos which cannot be placed, with the remedy."""
    left_out: tuple[LeftOut, ...]


def scene_photos(folder: Path, layers: Sequence[Path] = ()) -> tuple[list[Path], tuple[LeftOut, ...]]:
    """The photos in a folder, without the map layers that lie among them, and the files that cannot be read."""
    listing = list_photos(folder)
    own = (find_raster(folder, name) for name in (TILE, DSM, TRUE_HEIGHTS))
    rasters = {path.absolute() for path in (*own, *layers) if path}
    return [path for path in listing.photos if path.absolute() not in rasters], listing.left_out


def read_shots(folder: Path, camera_height_m: float | None = None, layers: Sequence[Path] = ()) -> Shots:
    """Decodes no pixel. `layers` are rasters not to be taken for photos."""
    photos, left_out = scene_photos(folder, layers)
    if table := find(folder, TABLE):
        rows = read_table(table)
        listed = {row.path for row in rows}
        left_out += tuple(LeftOut(path, f"it is not in {table.name}") for path in photos if path not in listed)
    else:
        rows = [Row(path, {}, trains=True) for path in photos]
    if not rows:
        if scenes := [entry for entry in entries(folder) if find(entry, TABLE)]:
            raise InputError(f"{folder} is a folder of scenes. Give one of them, such as {scenes[0]}.")
        reason = f" {left_out[0].path.name} was left out: {left_out[0].reason}." if left_out else ""
        raise InputError(f"{folder} holds no photos. Put JPEG, PNG or TIFF files in it, or in its images/.{reason}")
    return place_rows(rows, camera_height_m, left_out)


def place_rows(rows: Sequence[Row], camera_height_m: float | None, left_out: tuple[LeftOut, ...] = ()) -> Shots:
    placed, faults, lacking = [], [], defaultdict(list)
    for row in rows:
        try:
            check_whole(row.path)
            is_complete = row.numbers.keys() >= {*_NEEDED, "pitch", "roll"}
            values = {**({} if is_complete else _tagged(row.path)), **row.numbers}
            if missing := [what for column, what in _NEEDED.items() if column not in values]:
                lacking[missing[0]].append(row.path)
            else:
                placed.append(_shot(row, values, camera_height_m))
        except InputError as error:
            faults.append(str(error))
    faults += [
        f"No {what} is known for {some_of(paths)}. {_REMEDIES[what]} in {TABLE}, or remove the photo."
        for what, paths in lacking.items()
    ]
    return Shots(tuple(placed), tuple(faults), left_out)


def _shot(row: Row, values: Mapping[str, float], camera_height_m: float | None) -> Shot:
    is_panorama = values["hfov"] == PANORAMA_HFOV_DEG
    if values["hfov"] > _WIDEST_HFOV_DEG and not is_panorama:
        raise InputError(
            f"{row.path} has an hfov of {values['hfov']:g}°, which no perspective photo has. Give up to "
            f"{_WIDEST_HFOV_DEG:g}, or 360 for an equirectangular panorama."
        )
    return Shot(
        row.path,
        values["latitude"],
        (values["longitude"] + 180) % 360 - 180,
        values.get("altitude"),
        Bearing(values["heading"] % 360, values.get("pitch", 0.0), values.get("roll", 0.0)),
        values["hfov"],
        values.get("camera_height", camera_height_m or (PANORAMA_HEIGHT_M if is_panorama else HAND_HEIGHT_M)),
        row.trains,
    )


def _tagged(path: Path) -> dict[str, float]:
    """The table's columns, as far as a photo's tags give them. A phone's altitude is too rough to be one of them."""
    metadata = read_metadata(path)
    values = {"heading": metadata.heading_deg, "hfov": metadata.field_of_view_deg}
    if metadata.fix:
        values |= {"latitude": metadata.fix.latitude_deg, "longitude": metadata.fix.longitude_deg}
    if metadata.attitude and metadata.header.orientation == 1:
        bearing = Bearing.of(metadata.attitude.enu_from_camera)
        values |= {"pitch": bearing.pitch_deg, "roll": bearing.roll_deg}
    sphere = read_sphere(path)
    width, height = metadata.header.size(exif_applied=True)
    # Phones also crop ordinary photos to 2:1, but those state a focal length of an ordinary lens.
    if sphere.is_declared or (width == 2 * height and (metadata.field_of_view_deg or 360) > 130):
        values |= {"hfov": PANORAMA_HFOV_DEG, **sphere.pose_deg}
    return {column: value for column, value in values.items() if value is not None}
