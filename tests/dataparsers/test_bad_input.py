"""Each fault ends in one InputError that says where it lies, and leaves no scene behind."""

import numpy as np
import pytest

from dataparsers import survey
from geosplat import photos
from geosplat.errors import InputError


def assert_refused(site, message, **options):
    with pytest.raises(InputError, match=message):
        site.scene(**options)
    assert not list(site.root.glob("run*/*"))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"frames": []}, r'transforms.json: "frames" is \[\]'),
        ({"frames": ["a.png"]}, '"frames" is'),
        ({"fl_x": None}, r'frame 0 \(images/a.png\): "fl_x" is missing'),
        ({"fl_x": 0}, '"fl_x" is 0'),
        ({"fl_y": "50,5"}, "\"fl_y\" is '50,5'"),
        ({"cx": float("nan")}, '"cx" is nan'),
        ({"h": None}, '"h" is missing'),
        ({"fl_x": None, "camera_angle_x": 60}, "in radians"),
        ({"w": 48, "h": 64}, "a.png is 64 x 48 pixels, but its camera is 48 x 64"),
        ({"camera_model": "EQUIRECTANGULAR"}, "EQUIRECTANGULAR.*one of .*OPENCV"),
        ({"distortion_params": [0.1, 0, 0, 0]}, r"\[k1, k2, k3, k4, p1, p2\]"),
        ({"k5": 0.1}, "FULL_OPENCV"),
        ({"k1": -500}, "a.png cannot be undistorted"),
        ({"train_filenames": ["a.png"]}, '"train_filenames" names a.png, which no frame has'),
        ({"train_filenames": []}, "no photo to train on"),
        ({"test_filenames": "images/a.png"}, '"test_filenames" is'),
        ({"ply_file_path": "gone.ply"}, "gone.ply cannot be read"),
        ({"ply_file_path": "images/a.png"}, "a.png cannot be read as a PLY"),
        ({"enu_origin": [46, -92, 0]}, '"enu_origin" is'),
        ({"enu_origin": {"latitude": -92, "longitude": 46, "height": 0}}, '"latitude" is -92'),
        ({"enu_origin": {"latitude": 46, "longitude": -92}}, '"height" is missing'),
    ],
)
def test_faults_in_shared_entries(site, entries, message):
    site.meta |= entries
    assert_refused(site, message)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"file_path": None}, 'frame 1: "file_path" is missing'),
        ({"file_path": "images/gone.png"}, "gone.png does not exist"),
        ({"file_path": "images/a.png"}, "two frames for images/a.png"),
        ({"file_path": "transforms.json"}, "transforms.json cannot be read as an image"),
        ({"mask_path": "gone.png"}, "gone.png does not exist"),
        ({"transform_matrix": [[1, 0], [0]]}, r'b.png\): "transform_matrix" is'),
        ({"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, "is mirrored"),
        ({"transform_matrix": np.diag([0, 0, 0, 1]).tolist()}, "does not hold a rotation"),
        ({"transform_matrix": (np.eye(4) + np.eye(4, k=-3)).tolist()}, "may be transposed"),
    ],
)
def test_faults_in_one_frame(site, entries, message):
    site.frames[1] |= entries
    assert_refused(site, message)


@pytest.mark.parametrize(
    "options", [{"train_indices": (4,)}, {"train_indices": (-1,)}, {"train_indices": ()}, {"max_image_size": 0}]
)
def test_faults_in_options(site, options):
    assert_refused(site, "--" + next(iter(options)).replace("_", "-"), **options)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_truncated_photo(site, suffix):
    site.add(f"images/e.{suffix}")
    path = site.folder / f"images/e.{suffix}"
    path.write_bytes(path.read_bytes()[:1500])
    assert_refused(site, f"e.{suffix} cannot be read as an image")


def test_a_floating_point_photo(site):
    site.add("images/e.tif")
    site.save("images/e.tif", np.ones((48, 64), np.float32))
    assert_refused(site, "e.tif has signed or 32-bit samples")


@pytest.mark.parametrize(("shape", "message"), [((48, 64), "hides the whole photo"), ((64, 48), "is 48 x 64 pixels")])
def test_an_unusable_mask(site, shape, message):
    site.save("mask.png", np.zeros(shape, np.uint8))
    site.frames[0]["mask_path"] = "mask.png"
    assert_refused(site, f"mask.png {message}")


def test_map_coordinates_beside_an_enu_origin(site):
    site.meta["enu_origin"] = {"latitude": 46.8, "longitude": -92, "height": 0}
    site.frames[0]["transform_matrix"][1][3] = 5_188_000
    assert_refused(site, '5,188 km from "enu_origin"')


def test_paths_that_hold_no_scene(site):
    assert_refused(site, "nowhere does not exist", data=site.root / "nowhere")
    (site.root / "empty").mkdir()
    assert_refused(site, "empty is in no layout .* transforms.json", data=site.root / "empty")
    (site.folder / "cut.json").write_text('{"frames": [')
    assert_refused(site, "cut.json cannot be read as JSON .*line 1", data=site.folder / "cut.json")


def test_limits(site, monkeypatch):
    monkeypatch.setattr(photos, "MAX_PHOTO_PIXELS", 3000)
    assert_refused(site, "a.png has more than the limit of 3,000 pixels")
    monkeypatch.setattr(survey, "MAX_PHOTOS", 3)
    assert_refused(site, "has 4 photos, and the limit is 3")
