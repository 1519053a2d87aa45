"""One generated street, whose training photos are each wrong by 3 m and 10°."""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from dataparsers.street.scene import read_street_scene
from geosplat.synthetic import generate_town
from geosplat.synthetic.street import write_street_scene


@cache
def street():
    with tempfile.TemporaryDirectory() as folder:
        errors = {"position_error_m": 3, "heading_error_deg": 10}
        path = write_street_scene(generate_town(1), Path(folder, "street"), 1, 160, training=3, held_out=1, **errors)
        return read_street_scene(path)


def with_true_poses(scene):
    views = tuple(replace(view, camera=scene.labels_of(view).camera) for view in scene.capture.views)
    return replace(scene, capture=replace(scene.capture, views=views))


def without_dsm(capture):
    return replace(capture, maps=replace(capture.maps, heights=None))
