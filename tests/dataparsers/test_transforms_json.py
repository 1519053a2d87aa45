"""Splits, names, points and coordinates, checked against nerfstudio's own parser where it has an answer."""

import json

import numpy as np
import pytest
import torch
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image
from plyfile import PlyData, PlyElement
from scipy.spatial.transform import Rotation

from dataparsers import ply_points
from dataparsers.aerial import AerialDataParserConfig
from geosplat.geo.frame import EnuOrigin


def names_by_split(scene):
    return tuple("".join(view.name for view in scene.split(split)) for split in ("train", "val", "test"))


def set_splits(site, **splits):
    site.meta |= {f"{split}_filenames": [f"./images/{name}.png" for name in names] for split, names in splits.items()}


def assert_same_cameras(ours, theirs, atol):
    for key in ("fx", "fy", "cx", "cy", "width", "height", "camera_type"):
        torch.testing.assert_close(getattr(ours.cameras, key), getattr(theirs.cameras, key), check_dtype=False)
    poses = [outputs.transform_poses_to_original_space(outputs.cameras.camera_to_worlds) for outputs in (ours, theirs)]
    np.testing.assert_allclose(*poses, atol=atol)


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({}, ("abcd", "", "")),
        ({"train": "ac"}, ("ac", "bd", "bd")),
        ({"test": "b"}, ("acd", "b", "b")),
        ({"train": "ab", "val": "c", "test": "d"}, ("ab", "c", "d")),
        ({"train": "abc", "val": "cd", "test": "abc"}, ("abc", "d", "")),
    ],
)
def test_splits(site, stated, expected):
    set_splits(site, **stated)
    assert names_by_split(site.scene()) == expected


def test_a_photo_in_no_split_is_named(site, capsys):
    set_splits(site, train="ab", test="c")
    assert [entry.path.name for entry in site.scene().left_out] == ["d.png"]
    assert "d.png: it is in none of the splits" in capsys.readouterr().out


def test_train_indices_count_in_order_of_path_and_override_the_file(site):
    set_splits(site, train="b", test="a")
    site.frames.reverse()
    assert names_by_split(site.scene(train_indices=(0, 2))) == ("ac", "bd", "bd")


def test_points_are_dropped_only_when_they_may_come_from_newly_held_out_photos(site, ground):
    site.add_points(ground)
    set_splits(site, train="ab")
    assert len(site.scene(train_indices=(0, 1, 2)).points.xyz) == len(ground)
    scene = site.scene(train_indices=(0, 2))
    assert len(scene.points.xyz) == 0
    assert [entry.path.name for entry in scene.left_out] == ["points.ply"]


@pytest.mark.parametrize("with_points", [True, False])
def test_held_out_photos_and_poses_do_not_reach_the_capture(site, ground, with_points):
    if with_points:
        site.add_points(ground)
    set_splits(site, train="abc")
    before = site.scene().capture()
    site.frames[3]["transform_matrix"] = [[0, 0, 1, 900], [1, 0, 0, -70], [0, 1, 0, 5]]
    site.save("images/d.png", np.zeros((48, 64, 3), np.uint8))
    scene = site.scene()
    scene.image_path(scene.split("test")[0]).unlink()
    after = scene.capture()
    np.testing.assert_array_equal(before.points, after.points)
    for old, new in zip(before.views, after.views, strict=True):
        np.testing.assert_array_equal(old.camera.world_from_camera, new.camera.world_from_camera)


def test_a_shared_stem_is_told_apart_within_a_split_only(site):
    for name in ("left/x.png", "right/X.png", "right/left_x.png", "test/a.png"):
        site.add(name)
    site.meta["test_filenames"] = ["test/a.png"]
    scene = site.scene()
    assert [view.name for view in scene.views[4:]] == ["left_x_2", "right_X", "left_x", "a"]
    for view in scene.views:
        np.testing.assert_array_equal(scene.load(view).rgb, Image.open(view.original.path))


def test_a_file_from_windows_is_read_by_its_own_name(site):
    site.add("images/Zoë 1.v2.PNG")
    site.frames[-1]["file_path"] = "images\\Zoë 1.v2.PNG"
    path = site.folder / "poses.JSON"
    path.write_text(json.dumps(site.meta, indent=1, ensure_ascii=False), encoding="utf-8-sig", newline="\r\n")
    assert "Zoë 1.v2" in [view.name for view in site.scene(data=path).views]


def test_blender_style_files_need_only_an_angle(site):
    site.meta = {"camera_angle_x": np.pi / 2, "frames": site.frames}
    site.frames[0]["file_path"] = "./images/a"
    camera = site.scene().views[0].camera
    assert (camera.fx, camera.fy, camera.cx, camera.cy) == pytest.approx((32, 32, 32, 24))


def test_cameras_and_points_return_to_the_coordinates_that_nerfstudio_gives(site, ground):
    applied = np.array([[1.0, 0, 0, 2], [0, 0, 1, -3], [0, -1, 0, 4], [0, 0, 0, 1]])
    original = np.eye(4)
    original[:3, :3] = Rotation.from_rotvec([0.7, -1.1, 0.4]).as_matrix()
    site.move(applied @ original)
    site.add_points(ground @ (applied @ original)[:3, :3].T + applied[:3, 3])
    site.meta["applied_transform"] = applied[:3].tolist()
    del site.meta["fl_x"]
    for index, frame in enumerate(site.frames):
        frame["fl_x"] = 50 + index
    ours = site.parser().get_dataparser_outputs()
    theirs = NerfstudioDataParserConfig(data=site.folder, train_split_fraction=1).setup().get_dataparser_outputs()
    assert_same_cameras(ours, theirs, atol=1e-4)
    scene = ours.metadata["scene"]
    np.testing.assert_allclose(scene.frame.world_from_scene(scene.points.xyz), ground @ original[:3, :3].T, atol=1e-9)
    assert ours.metadata["points3D_xyz"][:, 2].abs().max() < 0.01
    assert ours.metadata["points3D_rgb"][0].tolist() == [10, 20, 30]


@pytest.mark.parametrize(
    ("offset", "turn"), [((576_712.34, 5_188_123.45, 198.7), (0, 0, 0)), ((-152e3, -4367e3, 4629e3), (0.75, 0.1, 0))]
)
def test_map_and_ecef_coordinates_survive_to_a_tenth_of_a_millimetre(site, ground, offset, turn, tmp_path):
    world = np.eye(4)
    world[:3] = np.column_stack([Rotation.from_rotvec(turn).as_matrix(), offset])
    site.move(world)
    points = ground @ world[:3, :3].T + offset
    site.add_points(points)
    outputs = site.parser().get_dataparser_outputs()
    outputs.save_dataparser_transform(tmp_path / "dataparser_transforms.json")
    saved = json.loads((tmp_path / "dataparser_transforms.json").read_text())
    transform, in_scene = np.array(saved["transform"]), outputs.metadata["points3D_xyz"].double().numpy()
    assert np.abs((in_scene / saved["scale"] - transform[:, 3]) @ transform[:, :3] - points).max() < 1e-4
    assert outputs.cameras.camera_to_worlds[:, 2, 3].numpy() == pytest.approx(1, abs=0.01)


def test_a_georeferenced_scene_is_never_rotated(site, ground):
    site.meta["enu_origin"] = {"latitude": 46.8, "longitude": -92.0, "height": 198.5, "height_datum": "EGM96"}
    site.add_points(ground + ground[:, :1] * (0, 0, 0.5))
    frame = site.scene().frame
    assert frame.origin == EnuOrigin(46.8, -92.0, 198.5, "EGM96")
    np.testing.assert_array_equal(frame.rotation, np.eye(3))


def test_orthographic_pixels_keep_their_size_on_the_ground(site):
    site.meta |= {"camera_model": "ORTHOPHOTO", "fl_x": 2, "fl_y": 2}
    scene = site.scene()
    pixel, _ = scene.views[0].camera.project(scene.frame.scene_from_world(np.array([5.0, 3, 0])))
    assert pixel == pytest.approx([31 + 10, 25 - 6])


@pytest.mark.parametrize(("kind", "level", "expected"), [("f4", 0.2, 51), ("u2", 13107, 51), (None, None, 128)])
def test_ply_colours_stray_values_and_thinning(tmp_path, monkeypatch, kind, level, expected):
    colours = ("red", "green", "blue") if kind else ()
    vertices = np.zeros(10, [(axis, "f4") for axis in "xyz"] + [(name, kind) for name in colours])
    vertices["x"] = [np.nan, *range(1, 10)]
    for name in colours:
        vertices[name] = level
    PlyData([PlyElement.describe(vertices, "vertex")], byte_order=">").write(tmp_path / "points.ply")
    monkeypatch.setattr(ply_points, "MAX_POINTS", 5)
    points = ply_points.read_ply_points(tmp_path / "points.ply")
    assert points.xyz[:, 0].tolist() == [2, 4, 6, 8]
    assert (points.rgb == expected).all()


@pytest.mark.parametrize("name", ["brighton_beach", "caliterra", "lewis_oblique", "ochota_city"])
def test_real_scenes_agree_with_nerfstudio(real_data, tmp_path, name):
    data = real_data / "aerial" / name
    parser = AerialDataParserConfig(data=data, scene_dir=tmp_path / "scene").setup()
    for split in ("train", "val", "test"):
        ours = parser.get_dataparser_outputs(split)
        theirs = NerfstudioDataParserConfig(data=data).setup().get_dataparser_outputs(split)
        assert_same_cameras(ours, theirs, atol=1e-3)
        for working, photo in zip(ours.image_filenames, theirs.image_filenames, strict=True):
            assert working.name == f"{photo.stem}.png"
            np.testing.assert_array_equal(Image.open(working), Image.open(photo))
    np.testing.assert_array_equal(parser.scene.frame.rotation, np.eye(3))
