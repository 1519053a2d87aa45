"""Every command here runs in another folder than training did, after the data has been deleted."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from plyfile import PlyData
from scipy.spatial import KDTree
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from geosplat import metrics
from geosplat.gaussians import Gaussians
from geosplat.host.cameras import camera_from_nerfstudio
from geosplat.host.config import load_run
from geosplat.render import render
from tests.tools.runs import HELD_OUT_VIEWS, IMAGE_SIZE, Run, command, train

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="nerfstudio needs ffmpeg on the PATH for this")


@pytest.fixture(scope="module")
def renders(tiny_run, tmp_path_factory):
    """The folder of `ns-render dataset`, with one subfolder per output."""
    cwd = tmp_path_factory.mktemp("renders")
    command(
        *("ns-render", "dataset", "--load-config", tiny_run.config, "--image-format", "png"),
        *("--rendered-output-names", "rgb", "rgba", "depth", "accumulation", "gt-rgb"),
        cwd=cwd,
    )
    return cwd / "renders/test"


@pytest.fixture(scope="module")
def pipeline(tiny_run):
    return load_run(tiny_run.config)


def images_in(folder):
    return [np.asarray(Image.open(path)) for path in sorted(folder.glob("*.png"))]


def test_dataset_renders_resemble_the_held_out_photos(renders, tiny_scene):
    assert [len(images_in(folder)) for folder in renders.iterdir()] == [HELD_OUT_VIEWS] * 5
    for path in (renders / "rgb").iterdir():
        photo = np.asarray(Image.open(tiny_scene / "images" / path.name))
        flat = np.broadcast_to(photo.mean(axis=(0, 1)).astype(np.uint8), photo.shape)
        assert metrics.psnr(photo, np.asarray(Image.open(path))) > metrics.psnr(photo, flat) + 1


def test_ns_eval_scores_the_saved_renders_of_a_run_that_was_moved(tiny_run, renders, tmp_path):
    copy = Run(shutil.copytree(tiny_run.folder, tmp_path / "copy"))
    log = command("ns-eval", "--load-config", "copy/config.yml", cwd=tmp_path)
    report = json.loads((tmp_path / "output.json").read_text())
    assert report["checkpoint"] == str(copy.checkpoint_files[0])

    def ssim(*pair):
        return structural_similarity(*pair, channel_axis=2, gaussian_weights=True, use_sample_covariance=False)

    expected = {"psnr": peak_signal_noise_ratio, "ssim": ssim}
    if "Scoring without LPIPS" not in log:
        expected["lpips"] = metrics.lpips
    pairs = list(zip(images_in(renders / "gt-rgb"), images_in(renders / "rgb"), strict=True))
    for name, metric in expected.items():
        assert report["results"][name] == pytest.approx(np.mean([metric(*pair) for pair in pairs]), abs=1e-4)


def test_a_run_without_held_out_views_is_not_scored(tiny_scene, tmp_path):
    run = train(
        "--data", tiny_scene, "--max-num-iterations", 1, "aerial-data", "--train-indices", *range(5), cwd=tmp_path
    )
    for tool in (["ns-eval"], ["ns-render", "dataset"]):
        log = command(*tool, "--load-config", run.config, cwd=tmp_path, status=1)
        assert log.splitlines()[-1].startswith("Error: This run has no held-out views")


@needs_ffmpeg
def test_an_interpolated_video_starts_at_the_first_held_out_view(tiny_run, renders, tmp_path):
    command("ns-render", "interpolate", "--load-config", tiny_run.config, "--output-path", "flight.mp4", cwd=tmp_path)
    video = cv2.VideoCapture(str(tmp_path / "flight.mp4"))
    assert video.get(cv2.CAP_PROP_FRAME_COUNT) == 10 * (HELD_OUT_VIEWS - 1)
    assert metrics.psnr(images_in(renders / "rgb")[0], video.read()[1][..., ::-1]) > 26


@needs_ffmpeg
def test_a_camera_path_through_a_held_out_pose_gives_that_view(tiny_run, pipeline, renders, tmp_path):
    camera = pipeline.datamanager.eval_dataset.cameras[0]
    width, height = IMAGE_SIZE
    frame = {
        "camera_to_world": [*camera.camera_to_worlds.flatten().tolist(), 0, 0, 0, 1],
        "fov": np.degrees(2 * np.arctan(height / 2 / camera.fy.item())),
    }
    path = {"render_width": width, "render_height": height, "seconds": 1, "camera_path": [frame]}
    (tmp_path / "path.json").write_text(json.dumps(path))
    command(
        *("ns-render", "camera-path", "--load-config", tiny_run.config, "--camera-path-filename", "path.json"),
        *("--output-format", "images", "--image-format", "png", "--output-path", "frames"),
        cwd=tmp_path,
    )
    assert metrics.psnr(images_in(renders / "rgb")[0], images_in(tmp_path / "frames")[0]) > 45


def test_the_exported_ply_renders_like_the_run(tiny_run, pipeline, renders, tmp_path):
    command("ns-export", "gaussian-splat", "--load-config", tiny_run.config, "--output-dir", "splat", cwd=tmp_path)
    vertices = PlyData.read(tmp_path / "splat/splat.ply")["vertex"].data

    def columns(*prefixes):
        values = [vertices[name] for name in vertices.dtype.names if name.startswith(prefixes)]
        return torch.tensor(np.array(values, np.float32).reshape(len(values), len(vertices))).T

    gaussians = Gaussians(
        means=columns("x", "y", "z"),
        scales=columns("scale_"),
        quats=columns("rot_"),
        opacities=columns("opacity"),
        features_dc=columns("f_dc_"),
        features_rest=columns("f_rest_").unflatten(1, (3, -1)).transpose(1, 2),
    )
    camera = camera_from_nerfstudio(pipeline.datamanager.eval_dataset.cameras[0])
    image = render(gaussians, camera, background=pipeline.model.background).rgb
    assert metrics.psnr(images_in(renders / "rgb")[0], metrics.to_8_bits(image)) > 50


def test_a_tsdf_mesh_lies_on_the_gaussians_and_has_their_colours(tiny_run, pipeline, tmp_path):
    command(
        *("ns-export", "tsdf", "--load-config", tiny_run.config, "--output-dir", "mesh"),
        *("--resolution", 64, 64, 64, "--target-num-faces", 500, "--num-pixels-per-side", 128),
        cwd=tmp_path,
    )
    vertices = PlyData.read(tmp_path / "mesh/tsdf_mesh.ply")["vertex"]
    distances, _ = KDTree(pipeline.model.means.cpu()).query(np.column_stack([vertices[axis] for axis in "xyz"]))
    assert np.percentile(distances, 25) < 2 / 64
    texture = np.asarray(Image.open(tmp_path / "mesh/material_0.png"))[..., :3] / 255
    np.testing.assert_allclose(texture.mean(axis=(0, 1)), pipeline.model.background.cpu(), atol=0.1)
    assert texture.std(axis=(0, 1)).min() > 0.03
