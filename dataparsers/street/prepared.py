"""A street scene in a run's scene folder, which gains the labels and camera heights beside what every scene has."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from dataparsers.street.scene import Reading
from dataparsers.survey import HELD_OUT, TRAINING
from geosplat.errors import InputError
from geosplat.files import written_whole
from geosplat.maps.layers import MapLayers
from geosplat.scene_folder import Points, PreparedScene, PreparedView, write_scene
from geosplat.street_scene import StreetScene, ViewLabels

FORMAT_VERSION = 1
_INDEX = "street.json"
_TRUTH = "truth"
_LABELS = "labels.npz"


@dataclass(frozen=True, eq=False)
class PreparedStreet:
    scene: StreetScene
    training_sources: tuple[Path, ...]
    """In a run on many scenes, those that it learns from. They are not copied into the run."""


def write_prepared(folder: Path, reading: Reading, training_sources: Sequence[Path] = ()) -> None:
    """Create `folder`, whole or not at all."""
    scene, capture = reading.scene, reading.scene.capture
    views = [
        (PreparedView(view.name, view.camera, splits, reading.originals[view.name]), view.rgb, view.mask)
        for splits, members in ((TRAINING, capture.views), (HELD_OUT, scene.held_out))
        for view in members
    ]
    arrays: dict = {}
    for number, labels in enumerate(scene.labels.values()):
        pose = labels.camera.world_from_camera if labels.camera else None
        kinds = {"depth": labels.depth, "sky": labels.sky, "pose": pose}
        arrays |= {f"{kind}_{number}": array for kind, array in kinds.items() if array is not None}
    index = {
        "version": FORMAT_VERSION,
        "name": scene.name,
        "camera_heights_m": dict(scene.camera_heights_m),
        "labelled": list(scene.labels),
        "training_sources": [str(path.absolute()) for path in training_sources],
    }
    with written_whole(folder) as draft:
        write_scene(draft, capture.frame, views, Points.none(), scene.found, reading.left_out, capture.maps)
        (draft / _TRUTH).mkdir()
        MapLayers(heights=scene.true_heights).save(draft / _TRUTH)
        np.savez(draft / _TRUTH / _LABELS, **arrays)
        (draft / _INDEX).write_text(json.dumps(index, indent=1), encoding="utf-8")


def read_prepared(prepared: PreparedScene) -> PreparedStreet:
    folder = prepared.folder
    cameras = {view.name: view.camera for view in prepared.views}
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        if index["version"] != FORMAT_VERSION:
            raise InputError(
                f"{folder} is a street scene of format {index['version']}, and this release reads format "
                f"{FORMAT_VERSION}. Use the release that wrote it, or train again."
            )
        labels = {}
        with np.load(folder / _TRUTH / _LABELS) as arrays:
            for number, name in enumerate(index["labelled"]):
                depth, sky, pose = (arrays.get(f"{kind}_{number}") for kind in ("depth", "sky", "pose"))
                camera = None if pose is None else replace(cameras[name], world_from_camera=pose)
                labels[name] = ViewLabels(depth, sky, camera)
        held_out = tuple(map(prepared.load, prepared.split("test")))
        true_heights = MapLayers.load(folder / _TRUTH).heights
        scene = StreetScene(
            prepared.capture(), held_out, labels, true_heights, index["camera_heights_m"], index["name"], prepared.found
        )
        return PreparedStreet(scene, tuple(map(Path, index["training_sources"])))
    except (OSError, EOFError, BadZipFile, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} is not a whole street scene ({error}). Restore it, or delete it to have it prepared again."
        ) from error
