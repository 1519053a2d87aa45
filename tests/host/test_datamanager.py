import json
import shutil

import numpy as np
import pytest
from nerfstudio.cameras.camera_paths import get_interpolated_camera_path
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader
from nerfstudio.exporter.exporter_utils import collect_camera_poses
from PIL import Image
from scipy.spatial.transform import Rotation

from geosplat.errors import InputError
from geosplat.host.cameras import SWAP_OPENCV_OPENGL
from geosplat.host.config import load_run
from tests.host.toy import ready, toy_config, trained
from tests.tools.runs import IMAGE_SIZE, Run

POINTS = np.array([[0.0, 0.0, 0.0], [10.0, -5.0, 2.0]])


def read_transforms(scene):
    return json.loads((scene / "transforms.json").read_text())


def training_only(tiny_scene):
    frames = [frame for frame in read_transforms(tiny_scene)["frames"] if "training" in frame["file_path"]]
    return {"frames": frames, "train_filenames": None, "val_filenames": None, "test_filenames": None}


@pytest.fixture
def colmap_project(tiny_scene, tmp_path):
    folder = tmp_path / "project"
    shutil.copytree(tiny_scene / "images", folder / "images")
    model = folder / "colmap/sparse/0"
    model.mkdir(parents=True)
    transforms = read_transforms(tiny_scene)
    lens = " ".join(str(transforms[key]) for key in ("w", "h", "fl_x", "fl_y", "cx", "cy"))
    (model / "cameras.txt").write_text(f"1 PINHOLE {lens}\n")
    rows = []
    for number, frame in enumerate(transforms["frames"], 1):
        pose = np.linalg.inv(np.array(frame["transform_matrix"]) @ SWAP_OPENCV_OPENGL)
        numbers = " ".join(map(str, [*np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), 1), *pose[:3, 3]]))
        rows.append(f"{number} {numbers} 1 {frame['file_path'].removeprefix('images/')}\n1 1 1\n")
    (model / "images.txt").write_text("".join(rows))
    points = [f"{number} {x} {y} {z} 9 9 9 0.5 1 0\n" for number, (x, y, z) in enumerate(POINTS, 1)]
    (model / "points3D.txt").write_text("".join(points))
    return folder


def test_each_pass_serves_every_photo_in_an_order_that_held_out_views_do_not_affect(tiny_scene, edited_scene, tmp_path):
    with_split, without = (
        trained(toy_config(data, tmp_path, max_num_iterations=18, steps_per_eval_image=1)).pipeline.model.photos_seen
        for data in (tiny_scene, edited_scene(**training_only(tiny_scene)))
    )
    passes = np.reshape(with_split, (6, 3))
    assert with_split == without
    assert (np.sort(passes) == [0, 1, 2]).all()
    assert len(np.unique(passes, axis=0)) > 1


def test_the_photo_index_names_the_captures_view(tiny_scene, tmp_path):
    manager = ready(toy_config(tiny_scene, tmp_path)).pipeline.datamanager
    for step in range(3):
        camera, batch = manager.next_train(step)
        np.testing.assert_array_equal(manager.capture().views[camera.metadata["cam_idx"]].rgb, batch["image"])


@pytest.mark.parametrize("parser", [None, NerfstudioDataParserConfig()], ids=["aerial-data", "nerfstudio-data"])
def test_without_held_out_views_the_tools_say_so(tiny_scene, edited_scene, tmp_path, parser):
    trainer = trained(toy_config(edited_scene(**training_only(tiny_scene)), tmp_path, parser))
    pipeline = load_run(Run(trainer.base_dir).config)
    held_out = pipeline.datamanager.eval_dataset
    for tool in (
        pipeline.get_average_eval_image_metrics,
        lambda: FixedIndicesEvalDataloader(held_out),
        lambda: get_interpolated_camera_path(held_out.cameras, steps=2, order_poses=False),
    ):
        with pytest.raises(InputError, match="no held-out views"):
            tool()
    assert [len(frames) for frames in collect_camera_poses(pipeline)] == [3, 0]


def test_scoring_training_views_comes_with_a_warning(tiny_scene, edited_scene, tmp_path, capsys):
    trained(
        toy_config(edited_scene(**training_only(tiny_scene)), tmp_path, NerfstudioDataParserConfig(eval_mode="all"))
    )
    assert "3 of these 3 views were also trained on" in capsys.readouterr().out


def test_the_stock_parsers_frame_leads_back_to_the_input(tiny_scene, tmp_path):
    (capture,) = trained(toy_config(tiny_scene, tmp_path, NerfstudioDataParserConfig())).pipeline.model.captures
    poses = {frame["file_path"]: np.array(frame["transform_matrix"]) for frame in read_transforms(tiny_scene)["frames"]}
    assert len(capture.views) == 3 and capture.points.shape == (0, 3)
    for view in capture.views:
        position = capture.frame.world_from_scene(view.camera.position)
        np.testing.assert_allclose(position, poses[f"images/{view.name}"][:3, 3], atol=1e-3)
        np.testing.assert_array_equal(view.rgb, Image.open(tiny_scene / "images" / view.name))


def test_the_colmap_parser_brings_its_points(colmap_project, tmp_path):
    (capture,) = trained(toy_config(colmap_project, tmp_path, ColmapDataParserConfig())).pipeline.model.captures
    np.testing.assert_allclose(capture.frame.world_from_scene(capture.points), POINTS, atol=1e-3)


@pytest.mark.parametrize("lens", ["OPENCV", "OPENCV_FISHEYE"])
def test_a_stock_parsers_photos_arrive_undistorted(edited_scene, tmp_path, lens):
    scene = edited_scene(camera_model=lens, k1=-0.1)
    (capture,) = trained(toy_config(scene, tmp_path, NerfstudioDataParserConfig())).pipeline.model.captures
    for view in capture.views:
        assert view.rgb.shape[:2] == (view.camera.height, view.camera.width)
        assert view.camera.fx < 0.99 * read_transforms(scene)["fl_x"]


def test_transparent_pixels_of_a_stock_parser_are_masked(edited_scene, tmp_path):
    scene = edited_scene()
    alpha = np.full(IMAGE_SIZE[::-1], 255, np.uint8)
    alpha[:20] = 0
    for path in scene.glob("images/*"):
        Image.fromarray(np.dstack([Image.open(path), alpha])).save(path)
    (capture,) = trained(toy_config(scene, tmp_path, NerfstudioDataParserConfig())).pipeline.model.captures
    np.testing.assert_array_equal(capture.views[0].usable, alpha > 0)


def test_the_cache_that_nerfstudio_picks_for_large_scenes_works_without_cuda(tiny_scene, tmp_path):
    config = toy_config(tiny_scene, tmp_path, max_num_iterations=1)
    config.pipeline.datamanager.cache_images = "cpu"
    assert len(trained(config).pipeline.model.photos_seen) == 1
