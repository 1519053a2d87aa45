"""Reading one street scene, in either layout."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from dataparsers.street.benchmark import benchmark_files, photo_folder, read_benchmark
from dataparsers.street.files import find
from dataparsers.street.labels import find_label_files
from dataparsers.street.options import StreetOptions
from dataparsers.street.pictures import Picture, cut_views
from dataparsers.street.shots import place_rows, read_shots
from dataparsers.street.site import Site, origin_under, place_shots, positions_of, with_layers
from dataparsers.street.table import read_table
from dataparsers.survey import TRAINING, splits_from_indices
from geosplat.capture import Capture, View
from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin, SceneFrame
from geosplat.maps.request import LayerRequest, describe
from geosplat.scene_folder import LeftOut, Original
from geosplat.street_folder import TABLE, TILE, TRUE_TABLE, Shot
from geosplat.street_scene import StreetScene, ViewLabels

SCENE_UNITS_PER_METRE = 1 / 50
"""The same for every scene, so that one photo has a scale too, and networks see streets at one size."""


@dataclass(frozen=True, eq=False)
class Reading:
    """A scene, and what a scene folder records of its sources."""

    scene: StreetScene
    originals: Mapping[str, Original]
    left_out: tuple[LeftOut, ...]


def read_street_scene(
    folder: Path | str, max_image_size: int = 518, use_dsm: bool = True, **options: Any
) -> StreetScene:
    """Read a scene folder, or a benchmark JSON file. Other options are the fields of `StreetOptions`."""
    return read_source(Path(folder), StreetOptions(max_image_size, use_dsm, **options)).scene


def read_source(source: Path, options: StreetOptions) -> Reading:
    if source.is_dir() and not find(source, TABLE) and len(cameras := benchmark_files(source)) == 1:
        source = cameras[0]
    if source.is_dir():
        folder = source
        site, truth, left_out = _read_folder(folder, options)
    elif source.is_file() and source.suffix.lower() == ".json":
        folder = photo_folder(source, options)
        site, truth, left_out = read_benchmark(source, folder, options), {}, ()
    elif source.is_file() and source.name.lower() == TABLE:
        return read_source(source.parent, options)
    else:
        fault = "is not a scene" if source.exists() else "does not exist"
        raise InputError(f"{source} {fault}. Give a scene's folder, or a camera file of the paper's benchmark.")
    frame = SceneFrame(site.origin, scale=SCENE_UNITS_PER_METRE)
    training: list[View] = []
    held_out: list[View] = []
    labels, originals, heights_m = {}, {}, {}
    taken: set[str] = set()
    paths = [picture.path for picture in site.pictures]
    for picture, stem, files in zip(site.pictures, distinct_stems(paths), find_label_files(folder, paths), strict=True):
        for cut in cut_views(picture, files, options.max_image_size):
            name, camera = _claim(stem + cut.view.name, taken), cut.view.camera
            (training if picture.trains else held_out).append(
                replace(cut.view, name=name, camera=frame.camera_in_scene(camera))
            )
            originals[name] = cut.original
            if picture.trains:
                heights_m[name] = picture.camera_height_m
            depth = None if cut.labels.depth is None else cut.labels.depth * np.float32(frame.scale)
            true_camera = None
            if (correction := truth.get(picture.path)) is not None:
                true_camera = frame.camera_in_scene(
                    replace(camera, world_from_camera=correction @ camera.world_from_camera)
                )
            if depth is not None or cut.labels.sky is not None or true_camera:
                labels[name] = ViewLabels(depth, cut.labels.sky, true_camera)
    capture = Capture(tuple(training), frame=frame, maps=site.maps)
    name = source.resolve().name if source.is_dir() else source.stem
    scene = StreetScene(capture, tuple(held_out), labels, site.true_heights, heights_m, name)
    found = (*_describe(scene, site), *(f"Left out {entry.path}: {entry.reason}." for entry in left_out))
    return Reading(replace(scene, found=found), originals, left_out)


def _read_folder(folder: Path, options: StreetOptions) -> tuple[Site, dict[Path, np.ndarray], tuple[LeftOut, ...]]:
    """The site; the rigid motion from each picture's stated pose to its true one, where known; and unused files."""
    listed = read_shots(folder, options.camera_height_m, LayerRequest(options.satellite, options.dsm).files())
    if listed.complaints:
        raise InputError(" ".join(listed.complaints))
    shots = listed.placed
    if options.train_indices is not None:
        splits = splits_from_indices([shot.path for shot in shots], options.train_indices)
        shots = tuple(replace(shot, trains=splits[shot.path] == TRAINING) for shot in shots)
    if not any(shot.trains for shot in shots):
        raise InputError(f"{folder / TABLE} holds every photo out. Set the split of at least one to train.")
    if all(shot.altitude_m is None for shot in shots if shot.trains):
        # Nothing would relate a held-out photo's altitude to the training photos.
        shots = tuple(replace(shot, altitude_m=None) for shot in shots)
    origin = origin_under(shots)
    site = Site(origin, place_shots(shots, origin))
    site = with_layers(site, folder, options, [shot.altitude_m is None for shot in shots])
    table = find(folder, TRUE_TABLE)
    return site, _true_motions(table, shots, site.pictures, origin) if table else {}, listed.left_out


def _true_motions(
    table: Path, shots: Sequence[Shot], pictures: Sequence[Picture], origin: EnuOrigin
) -> dict[Path, np.ndarray]:
    """`origin` is in the datum of the shots' altitudes."""
    listed = place_rows(read_table(table), None)
    if listed.complaints:
        raise InputError(f"{table} is incomplete. Give every line a latitude, longitude, heading and hfov.")
    truths = {shot.path: shot for shot in listed.placed}
    motions = {}
    for shot, picture in zip(shots, pictures, strict=True):
        if truth := truths.get(shot.path):
            position = positions_of([truth], origin)[0]
            if truth.altitude_m is None or shot.altitude_m is None:
                position[2] = picture.position[2]
            motions[shot.path] = truth.bearing.pose_at(position) @ np.linalg.inv(picture.enu_from_camera)
    return motions


def distinct_stems(paths: Sequence[Path]) -> list[str]:
    """Stems, told apart by folder and then by number. Case is ignored, as some file systems ignore it."""
    counts = Counter(path.stem.casefold() for path in paths)
    taken: set[str] = set()
    return [_claim(p.stem if counts[p.stem.casefold()] == 1 else f"{p.parent.name}_{p.stem}", taken) for p in paths]


def _claim(name: str, taken: set[str]) -> str:
    candidates = chain([name], (f"{name}_{number}" for number in count(2)))
    name = next(candidate for candidate in candidates if candidate.casefold() not in taken)
    taken.add(name.casefold())
    return name


def _describe(scene: StreetScene, site: Site) -> Iterator[str]:
    panoramas = sum(picture.lens is None for picture in site.pictures)
    cut_from = f" Panoramas cut into 90° views: {panoramas}." if panoramas else ""
    yield f"Views: {len(scene.capture.views)} to train on and {len(scene.held_out)} held out.{cut_from}"
    origin = site.origin
    yield (
        f"Georeferenced: east-north-up about latitude {origin.latitude_deg:.7f}, longitude {origin.longitude_deg:.7f}, "
        f"height {origin.height_m:.2f} m (datum: {origin.height_datum})."
    )
    yield from site.found
    yield from describe(site.maps)
    if site.maps.imagery is None:
        yield f"No tile is used, so the scene holds only what the photos show. {TILE} or --satellite gives one."
    kinds = {
        "depth": any(labels.depth is not None for labels in scene.labels.values()),
        "sky": any(labels.sky is not None for labels in scene.labels.values()),
        "poses": any(labels.camera for labels in scene.labels.values()),
        "heights": scene.true_heights is not None,
    }
    if any(kinds.values()):
        yield f"Labels: {', '.join(kind for kind, present in kinds.items() if present)}."
