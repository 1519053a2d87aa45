import json

import numpy as np
import pytest
from PIL import Image

from geosplat.errors import InputError
from geosplat.synthetic import Flight, photograph, survey, write_dataset


def seen_by_depth_maps(town, camera, others, depth_maps):
    depth = photograph(town, camera).depth
    points = camera.unproject(camera.pixel_centres()[np.isfinite(depth)], depth[np.isfinite(depth)])
    seen = np.zeros(len(points), bool)
    for other, depth_map in zip(others, depth_maps, strict=True):
        pixels, distance = other.project(points)
        framed = other.contains(pixels, distance)
        columns, rows = pixels[framed].astype(int).T
        seen[framed] |= distance[framed] < 1.025 * depth_map[rows, columns]
    return seen.mean()


@pytest.mark.parametrize(
    ("kind", "overlap", "training"), [("nadir", 0.7, 3), ("nadir", 0.2, 3), ("nadir", 0.6, 6), ("oblique", 0.7, 3)]
)
def test_held_out_views_are_mostly_but_not_wholly_seen(town, kind, overlap, training):
    flight = survey(town, kind, overlap, size=(64, 48), training=training)
    depth_maps = [photograph(town, camera.resized(160, 120)).depth for camera in flight.training]
    finer = [camera.resized(160, 120) for camera in flight.training]
    assert (len(flight.training), len(flight.held_out)) == (training, 4)
    for camera in flight.held_out:
        assert 0.8 < seen_by_depth_maps(town, camera, finer, depth_maps) < 0.9
        assert min(np.linalg.norm(camera.position - other.position) for other in flight.training) > 5


@pytest.mark.parametrize("overlap", [0.2, 0.8])
def test_neighbouring_nadir_pictures_overlap_as_asked(town, overlap):
    first, second, _ = survey(town, overlap=overlap, size=(64, 48), held_out=0).training
    ground = first.unproject(first.pixel_centres(), np.full((48, 64), first.position[2]))
    assert second.contains(*second.project(ground)).mean() == pytest.approx(overlap, abs=0.07)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"kind": "spiral"}, "spiral"),
        ({"overlap": 70}, "overlap"),
        ({"training": 0}, "training"),
        ({"size": (0, 9)}, "size"),
    ],
)
def test_an_impossible_survey_is_refused(town, options, named):
    with pytest.raises(InputError, match=named):
        survey(town, **options)


def test_a_dataset_holds_the_photos_their_split_and_opengl_poses(town, tmp_path):
    flight = survey(town, size=(40, 30), training=2, held_out=1)
    transforms = json.loads(write_dataset(town, flight, tmp_path / "town").read_text())
    assert transforms["enu_origin"]["latitude"] == town.origin.latitude_deg
    names = [frame["file_path"] for frame in transforms["frames"]]
    assert transforms["train_filenames"] == names[:2]
    assert transforms["val_filenames"] == transforms["test_filenames"] == names[2:]

    marker = town.markers[0].position_enu
    for frame, camera in zip(transforms["frames"], flight.training + flight.held_out, strict=True):
        assert np.array_equal(Image.open(tmp_path / "town" / frame["file_path"]), photograph(town, camera).rgb)
        right, up, back, _ = np.linalg.solve(frame["transform_matrix"], [*marker, 1])
        pixel = transforms["cx"] - transforms["fl_x"] * right / back, transforms["cy"] + transforms["fl_y"] * up / back
        assert back < 0
        np.testing.assert_allclose(pixel, camera.project(marker)[0])


def test_mixed_cameras_each_keep_their_lens(town, tmp_path):
    first, second = survey(town, size=(16, 12), training=2, held_out=0).training
    transforms = json.loads(write_dataset(town, Flight((first, second.resized(8, 6)), ()), tmp_path).read_text())
    assert [frame["w"] for frame in transforms["frames"]] == [16, 8]
    assert not {"w", "val_filenames"} & transforms.keys()
