"""Street photos of a town with its map tile, heights, depth and sky, in the folder layout of a street scene."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from geosplat import street_folder as layout
from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.files import written_whole
from geosplat.maps.layers import Heights, Imagery, MapGrid
from geosplat.street_folder import Bearing, Shot, write_layer, write_table
from geosplat.synthetic.photography import photograph
from geosplat.synthetic.seasons import PALETTES
from geosplat.synthetic.town import Daylight, Town, generate_town

_CREDIT = "generated town"
_TILE_SIDE_M = 280.0
"""The paper's 244 m, and room for the photos' spread."""
_LANE_M = 0.6
"""How far from a street's centre line a camera stays clear of the traffic."""


def write_street_scene(
    town: Town,
    folder: Path,
    seed: int = 0,
    size: int | tuple[int, int] = 224,
    *,
    training: int | None = None,
    held_out: int = 4,
    tile_town: Town | None = None,
    tile_pixel_m: float = 0.5,
    dsm: bool = True,
    position_error_m: float = 0.0,
    heading_error_deg: float = 0.0,
) -> Path:
    """Photograph one street into the new `folder`, whole or not at all, and return it.

    `seed` chooses the street, the cameras, their light and the tile's, and 1 to 3 `training` photos if that is None.
    `size` is the photos' side, or width and height, in pixels. `tile_town` is the same town in another season.
    The heights are always written as labels, and with `dsm` as input too. Each training photo's stated position and
    heading are wrong by just the given errors, in a random direction, and the truth is written beside them.
    """
    width, height = (size, size) if isinstance(size, int) else size
    _check(folder, seed, min(width, height), training, held_out, tile_pixel_m, position_error_m, heading_error_deg)
    # Separate streams, so that an option changes only what it names.
    walk, light, noise = np.random.default_rng(seed).spawn(3)
    count = int(walk.integers(1, 4))
    count = training or count
    cameras = _walk(town, walk, count, held_out, width, height)
    names = [f"train_{k:02d}" for k in range(count)] + [f"test_{k:02d}" for k in range(held_out)]
    true_shots = [
        _shot(town, name, camera, k < count) for k, (name, camera) in enumerate(zip(names, cameras, strict=True))
    ]
    street_town = replace(town, daylight=_daylight(light, lowest_sun_deg=22))
    centre_m = np.mean([camera.position[:2] for camera in cameras[:count]], axis=0)
    imagery, heights = _layers(tile_town or town, light, centre_m, tile_pixel_m)

    with written_whole(folder) as draft:
        for kind in (layout.PHOTOS, layout.DEPTH, layout.SKY):
            (draft / kind).mkdir(parents=True)
        for name, camera, shot in zip(names, cameras, true_shots, strict=True):
            photo = photograph(street_town, camera)
            Image.fromarray(photo.rgb).save(draft / shot.path, compress_level=1)
            Image.fromarray(np.isinf(photo.depth)).save(draft / layout.SKY / f"{name}.png")
            np.save(draft / layout.DEPTH / f"{name}.npy", photo.depth.astype(np.float32))
        write_layer(draft / layout.TILE, imagery)
        for name in (layout.TRUE_HEIGHTS, layout.DSM)[: 1 + dsm]:
            write_layer(draft / name, heights)
        shots = true_shots
        if position_error_m or heading_error_deg:
            write_table(draft / layout.TRUE_TABLE, true_shots)
            shots = [_disturbed(s, noise, position_error_m, heading_error_deg) if s.trains else s for s in shots]
        write_table(draft / layout.TABLE, shots)
    return folder


def write_street_scenes(
    folder: Path, count: int, first_seed: int = 0, size: int | tuple[int, int] = 224, streets: int = 1, **options: Any
) -> Iterator[Path]:
    """Write `streets` scenes of each of `count` towns, yielding each when it is whole.

    Towns differ in layout, light and season, and a third have a tile from another season. Other options are those of
    `write_street_scene`.
    """
    if count < 1 or streets < 1:
        raise InputError(f"{count} towns of {streets} streets were asked for. Give at least 1 of each.")
    for seed in range(first_seed, first_seed + count):
        rng = np.random.default_rng([abs(seed), 1])
        seasons = [list(PALETTES)[index] for index in rng.permutation(len(PALETTES))]
        town = generate_town(seed, seasons[0])
        tile_town = generate_town(seed, seasons[1]) if rng.random() < 1 / 3 else town
        for street in range(streets):
            scene = folder / f"town_{seed:05d}_{street}"
            yield write_street_scene(town, scene, int(rng.integers(1 << 62)), size, tile_town=tile_town, **options)


def _check(
    folder: Path, seed: int, side_px: int, training: int | None, held_out: int, tile_pixel_m: float, *errors: float
) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} already exists. Choose another folder, or delete that one.")
    if seed < 0:
        raise InputError(f"The scene's seed is {seed}. Give a whole number from 0 upward.")
    if not 8 <= side_px <= 4096:
        raise InputError(f"The photos' side is {side_px} pixels. Give from 8 to 4096.")
    if (training is not None and training < 1) or held_out < 0:
        raise InputError(f"The scene has {training} training and {held_out} held-out photos. Give at least 1 and 0.")
    if not 0.1 <= tile_pixel_m <= 10:
        raise InputError(f"The tile's pixels are {tile_pixel_m:g} m. Give from 0.1 to 10.")
    if not all(0 <= error <= 100 for error in errors):
        raise InputError(f"The pose errors are {errors[0]:g} m and {errors[1]:g}°. Give each from 0 to 100.")


def _walk(town: Town, rng: np.random.Generator, training: int, held_out: int, width: int, height: int) -> list[Camera]:
    """Training photos a few steps apart. Held-out ones alternate: among them, then farther on and turned aside."""
    # The shops at the centre are few among the houses, but most real street photos look like them.
    weights = np.exp(-np.linalg.norm(town.streets_enu[:, :, :2].mean(axis=1), axis=1) / 45)
    line = town.streets_enu[rng.choice(len(weights), p=weights / weights.sum()), :: rng.choice([-1, 1]), :2]
    marks_m = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(line, axis=0), axis=1))])
    camera_height_m, focal_px = rng.uniform(1.4, 2.8), width / 2 / np.tan(np.radians(rng.uniform(65, 95) / 2))

    def centre(along_m: float) -> Float[np.ndarray, "2"]:
        return np.array([np.interp(along_m, marks_m, axis) for axis in line.T])

    def camera(along_m: float, turn_deg: float) -> Camera:
        along_m = float(np.clip(along_m, 1, marks_m[-1] - 1))
        east, north = centre(along_m + 0.5) - centre(along_m - 0.5)
        spot = centre(along_m) + rng.uniform(-_LANE_M, _LANE_M) * np.array([north, -east])
        bearing = Bearing(np.degrees(np.arctan2(east, north)) + turn_deg, rng.normal(1, 3), rng.normal(0, 1))
        pose = bearing.pose_at(town.terrain.drape(spot) + np.array([0, 0, camera_height_m]))
        return Camera(width, height, focal_px, focal_px, width / 2, height / 2, pose)

    start_m = rng.uniform(0.1, 0.35) * marks_m[-1]
    facing_deg = rng.normal(0, 20) if rng.random() < 0.7 else rng.uniform(-90, 90)
    stops_m = start_m + np.arange(training) * min(rng.uniform(4, 10), 24 / training)
    cameras = [camera(along_m, facing_deg + rng.normal(0, 15)) for along_m in stops_m]
    for k in range(held_out):
        if k % 2:
            cameras.append(camera(stops_m[-1] + rng.uniform(5, 20), facing_deg + rng.uniform(-70, 70)))
        else:
            cameras.append(camera(rng.uniform(start_m - 3, stops_m[-1] + 6), facing_deg + rng.uniform(-30, 30)))
    return cameras


def _daylight(rng: np.random.Generator, lowest_sun_deg: float) -> Daylight:
    sun = Bearing(rng.uniform(90, 270), rng.uniform(lowest_sun_deg, 65)).enu_from_camera[:, 2]
    return Daylight((sun[0], sun[1], sun[2]), rng.uniform(1500, 7000), rng.uniform(0.0, 0.95))


def _layers(town: Town, rng: np.random.Generator, centre_m: np.ndarray, pixel_m: float) -> tuple[Imagery, Heights]:
    """The tile, in a light of its own and with another sensor's colours, and the height of what it shows."""
    grid = MapGrid.around(town.origin, tuple(centre_m), (_TILE_SIDE_M, _TILE_SIDE_M), pixel_m)
    above_m = town.grid.highest_m + 1
    photo = photograph(replace(town, daylight=_daylight(rng, lowest_sun_deg=35)), grid.camera(above_m))
    gains = rng.uniform(0.75, 1.05) * rng.uniform(0.95, 1.05, 3)
    veil = rng.uniform(0, 20) * np.array([0.85, 1.0, 1.15])
    rgb = np.clip(np.rint(photo.rgb * gains + veil), 0, 255).astype(np.uint8)
    up_m = (above_m - photo.depth).astype(np.float32)
    return Imagery(grid, rgb, np.isfinite(up_m), pixel_m, _CREDIT), Heights(grid, up_m, pixel_m, _CREDIT)


def _shot(town: Town, name: str, camera: Camera, trains: bool) -> Shot:
    from geosplat.geo.geodesy import geodetic_from_enu

    longitude, latitude, altitude_m = geodetic_from_enu(camera.position, town.origin).tolist()
    return Shot(
        Path(layout.PHOTOS, f"{name}.png"),
        latitude,
        longitude,
        altitude_m,
        Bearing.of(camera.world_from_camera[:3, :3]),
        float(np.degrees(2 * np.arctan(camera.cx / camera.fx))),
        float(camera.position[2] - town.terrain.drape(camera.position[:2])[2]),
        trains,
    )


def _disturbed(shot: Shot, rng: np.random.Generator, position_error_m: float, heading_error_deg: float) -> Shot:
    from pyproj import Geod

    longitude, latitude, _ = Geod(ellps="WGS84").fwd(
        shot.longitude_deg, shot.latitude_deg, rng.uniform(0, 360), position_error_m
    )
    heading_deg = (shot.bearing.heading_deg + rng.choice([-1, 1]) * heading_error_deg) % 360
    bearing = replace(shot.bearing, heading_deg=heading_deg)
    return replace(shot, latitude_deg=latitude, longitude_deg=longitude, bearing=bearing)
