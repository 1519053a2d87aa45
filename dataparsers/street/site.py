"""Laying a scene out in metres: its origin, its map layers, and how high its cameras stand."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from dataparsers.street.files import find_raster, some_of
from dataparsers.street.options import StreetOptions
from dataparsers.street.pictures import Picture
from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import enu_from_geodetic
from geosplat.maps.addresses import public_name
from geosplat.maps.layers import Heights, Imagery, MapGrid, MapLayers
from geosplat.maps.reader import read_heights, read_imagery
from geosplat.street_folder import DSM, TABLE, TILE, TRUE_HEIGHTS, Shot

MAX_REACH_M = 1000.0
"""How far a photo may lie from the middle of its scene."""
_GROUND_REACH_M = 5.0
"""About the error of GPS, and of a surface model's walls."""
_DATUM_TOLERANCE_M = 2.0


@dataclass(frozen=True, eq=False)
class Site:
    """A scene in east-north-up metres, before any photo is decoded."""

    origin: EnuOrigin
    pictures: tuple[Picture, ...]
    maps: MapLayers = field(default_factory=MapLayers)
    true_heights: Heights | None = None
    found: tuple[str, ...] = ()


def place_shots(shots: Sequence[Shot], origin: EnuOrigin) -> tuple[Picture, ...]:
    return tuple(map(Picture.of, shots, positions_of(shots, origin)))


def positions_of(shots: Sequence[Shot], origin: EnuOrigin) -> Float[np.ndarray, "n 3"]:
    """A shot without an altitude stands on the origin's level."""
    altitudes_m = [origin.height_m + s.camera_height_m if s.altitude_m is None else s.altitude_m for s in shots]
    geodetic = np.column_stack([[(shot.longitude_deg, shot.latitude_deg) for shot in shots], altitudes_m])
    return enu_from_geodetic(geodetic, origin)


def origin_under(shots: Sequence[Shot]) -> EnuOrigin:
    """The ground under the first training shot, at the level of the first that has an altitude."""
    training = [shot for shot in shots if shot.trains]
    levels_m = (shot.altitude_m - shot.camera_height_m for shot in training if shot.altitude_m is not None)
    return EnuOrigin(training[0].latitude_deg, training[0].longitude_deg, next(levels_m, 0.0))


def with_layers(site: Site, folder: Path, options: StreetOptions, unmeasured: Sequence[bool]) -> Site:
    """Add the layers, and make the cameras agree with the DSM. `unmeasured` marks pictures that had no altitude."""
    _check_together(site.pictures)
    tile = (options.satellite or find_raster(folder, TILE)) if options.use_tile else None
    dsm = (options.dsm or find_raster(folder, DSM)) if options.use_dsm else None
    spots = np.array([picture.position[:2] for picture in site.pictures if picture.trains])
    side_m = options.tile_size_m + float(np.ptp(spots, axis=0).max())
    centre_m = (spots.min(axis=0) + spots.max(axis=0)) / 2
    grid = MapGrid.around(site.origin, tuple(centre_m), (side_m, side_m), options.tile_pixel_m)
    imagery = _read_tile(tile, grid, site.pictures) if tile else None
    grid = imagery.grid if imagery else grid
    site = replace(site, maps=MapLayers(imagery, read_heights(dsm, grid) if dsm else None))
    if site.maps.heights:
        site = _stand_on_dsm(site, site.maps.heights, unmeasured)
    elif any(unmeasured):
        site = replace(site, found=(*site.found, "Photos without an altitude are taken to stand on level ground."))
    if path := find_raster(folder, TRUE_HEIGHTS):
        # Labels move to meet the cameras, never the reverse: the input must not depend on them.
        truth = read_heights(path, replace(grid, origin=site.origin))
        offset_m = _datum_offset_m(truth, site.pictures, trusted=not all(unmeasured))
        site = replace(site, true_heights=replace(truth, up_m=truth.up_m - np.float32(offset_m)))
    return site


def ground_up_m(heights: Heights, position: Float[np.ndarray, "3"]) -> float | None:
    """The ground at a photo: a low value of the surface nearby, which trees, cars and eaves do not lift."""
    near = _near(heights.grid, heights.up_m, position, _GROUND_REACH_M)
    near = near[np.isfinite(near)]
    if not len(near):
        return None
    return float(np.median(near[near <= np.percentile(near, 20) + 1.0]))


def is_on(imagery: Imagery, position: Float[np.ndarray, "3"]) -> bool:
    """A gap of a few pixels, such as a black one taken for no data, does not count."""
    return bool(_near(imagery.grid, imagery.valid, position, 1.5).any())


def _near(grid: MapGrid, values: np.ndarray, position: np.ndarray, reach_m: float) -> np.ndarray:
    column, row = (position[0] - grid.west_m) / grid.pixel_m, (grid.north_m - position[1]) / grid.pixel_m
    reach_px = max(reach_m / grid.pixel_m, 1.0)
    rows, columns = (slice(*(max(round(at + side * reach_px), 0) for side in (-1, 1))) for at in (row, column))
    return values[rows, columns].ravel()


def _check_together(pictures: Sequence[Picture]) -> None:
    positions = np.array([picture.position for picture in pictures])
    middle = int(np.linalg.norm(positions - np.median(positions, axis=0), axis=1).argmin())
    distances_m = np.linalg.norm(positions - positions[middle], axis=1)
    if far := [picture.path for picture, distance in zip(pictures, distances_m, strict=True) if distance > MAX_REACH_M]:
        raise InputError(
            f"Too far from {pictures[middle].path.name} to share its tile, by up to {distances_m.max():,.0f} m: "
            f"{some_of(far)}. Correct the position in {TABLE}, take the photo out, or group the photos into scenes "
            "with `crossview prepare`."
        )


def _read_tile(source: str | Path, grid: MapGrid, pictures: Sequence[Picture]) -> Imagery:
    try:
        imagery = read_imagery(source, grid, enlarge=False)
    except InputError as error:
        raise InputError(f"There is no tile for {some_of([picture.path for picture in pictures])}. {error}") from None
    if off := [p.path for p in pictures if not (is_on(imagery, p.position) or _covers(source, grid, p.position))]:
        raise InputError(
            f"Off the tile {public_name(str(source))}: {some_of(off)}. Give a tile that covers every photo, correct "
            f"the position in {TABLE}, or take the photo out of the scene."
        )
    return imagery


def _covers(source: str | Path, grid: MapGrid, position: np.ndarray) -> bool:
    """A held-out photo may lie on the source, but beyond the part that was cut for the training photos."""
    try:
        read_imagery(source, MapGrid.around(grid.origin, tuple(position[:2]), (3.0, 3.0), grid.pixel_m))
    except InputError:
        return False
    return True


def _datum_offset_m(heights: Heights, pictures: Sequence[Picture], trusted: bool) -> float:
    """How far the model's ground is above the training photos'. Zero if their altitudes are trusted and plausible."""
    offsets_m, plausible = [], []
    for picture in (picture for picture in pictures if picture.trains):
        if (ground_m := ground_up_m(heights, picture.position)) is not None:
            feet_m = picture.position[2] - picture.camera_height_m
            near = _near(heights.grid, heights.up_m, picture.position, 2 * _GROUND_REACH_M)
            offsets_m.append(ground_m - feet_m)
            plausible.append(bool((np.abs(near - feet_m) < _DATUM_TOLERANCE_M).any()))
    if not offsets_m:
        first = next(picture for picture in pictures if picture.trains)
        raise InputError(
            f"The heights from {heights.credit} do not reach {first.path} or any other training photo. Give heights "
            "that cover the photos, or leave them out."
        )
    return 0.0 if trusted and np.mean(plausible) >= 0.5 else float(np.median(offsets_m))


def _stand_on_dsm(site: Site, dsm: Heights, unmeasured: Sequence[bool]) -> Site:
    """Adopt the DSM's datum, and put the pictures that had no altitude on its ground."""
    measured = [
        picture for picture, lacks in zip(site.pictures, unmeasured, strict=True) if picture.trains and not lacks
    ]
    found = []
    offset_m = _datum_offset_m(dsm, measured or site.pictures, trusted=bool(measured))
    if measured and offset_m:
        found.append(f"The photos' altitudes are moved by {offset_m:+.1f} m to meet the DSM, which has another datum.")
    if any(unmeasured):
        found.append("Photos without an altitude are stood on the DSM.")
    origin = replace(site.origin, height_m=site.origin.height_m + offset_m, height_datum=dsm.datum)
    grid = replace(dsm.grid, origin=origin)
    dsm = replace(dsm, grid=grid, up_m=dsm.up_m - np.float32(offset_m))
    pictures = []
    for picture, lacks in zip(site.pictures, unmeasured, strict=True):
        pose = picture.enu_from_camera.copy()
        if lacks and (ground_m := ground_up_m(dsm, picture.position)) is not None:
            pose[2, 3] = ground_m + picture.camera_height_m
        pictures.append(replace(picture, enu_from_camera=pose))
    imagery = replace(site.maps.imagery, grid=grid) if site.maps.imagery else None
    return Site(origin, tuple(pictures), MapLayers(imagery, dsm), found=(*site.found, *found))
