"""One forward pass, from Python and from the command line."""
# ruff: noqa: F811

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from plyfile import PlyData
from scipy.spatial.transform import Rotation

from crossview_ns import cli, poses, splatter
from crossview_ns.network import sizes
from crossview_ns.options import SplatterOptions
from crossview_ns.priors import assemble, predicted_depth
from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.gaussians import Origin
from tests.crossview.learning import TINY_VGGT, kit, save_anysplat  # noqa: F401


@pytest.mark.parametrize("use_tile", [True, False])
def test_an_untrained_network_gives_the_priors_scene(kit, use_tile):
    scene, model = kit.scene(use_tile=use_tile), kit.splatter()
    result, expected = model(scene), assemble(model.priors(scene))
    torch.testing.assert_close(result.gaussians.attributes(), expected.combined.attributes(), atol=1e-4, rtol=1e-4)
    assert (Origin.MAP in result.origins) == use_tile


def test_the_shared_scale_is_the_mean_distance_of_what_the_photos_show(kit):
    model = kit.splatter()
    priors = model.priors(kit.scene(train_indices=(0,)))
    (photo,) = priors.photos
    rays = photo.camera.directions(photo.camera.pixel_centres())
    distances = photo.depth.numpy() / (rays @ photo.camera.forward)
    assert model.encode(priors).scale == pytest.approx(distances[~photo.sky.numpy()].mean(), rel=1e-4)


def test_pose_offsets_are_along_the_cameras_own_axes():
    first, start = (
        Camera.looking_at(np.array([9.0, 2, 1]), np.array(at), width=40, height=30, focal_px=25)
        for at in ([0.0, 0, 2], [3.0, -4, 1])
    )
    turn, shift, motion = [0.02, -0.05, 0.01], [0.3, -0.1, 0.6], np.eye(4)
    motion[:3] = np.column_stack([Rotation.from_rotvec(turn).as_matrix(), shift])
    end = replace(start, world_from_camera=start.world_from_camera @ motion, fx=30, fy=30)
    found = poses.offsets(poses.encode([start], first, 2.0), poses.encode([end], first, 2.0))
    assert found[0].tolist() == pytest.approx([*turn, *np.divide(shift, 2), np.log(30 / 25)], abs=1e-4)


def test_an_anysplat_file_selects_the_papers_size_and_its_depth_takes_the_priors_scale(kit, tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "VGGT", TINY_VGGT)
    depths = []
    for log_depth in (0.0, 3.0):
        model = kit.splatter(save_anysplat(tmp_path / f"{log_depth}.safetensors", log_depth))
        priors = model.priors(kit.scene())
        prediction = model.predict(model.encode(priors))
        depths.append(predicted_depth(priors.photos[0], prediction.residuals.photos[0]))
    assert prediction.assembly.combined.sh_degree == 3 and not prediction.applied_offsets.any()
    assert not torch.allclose(depths[0], priors.photos[0].depth, rtol=0.1)
    torch.testing.assert_close(*depths, rtol=1e-3, atol=0)


def test_the_default_needs_no_encoder_and_training_goes_on_without_one(kit, monkeypatch, capsys):
    monkeypatch.setattr(splatter, "DEFAULT_ENCODER", "no such encoder")
    model = splatter.Splatter(SplatterOptions("none", correct_poses=False), "cpu")
    plain = model(kit.scene()).gaussians
    assert "encoder" not in capsys.readouterr().out
    assert len(model.predict(model.encode(model.priors(kit.scene()))).assembly.combined) == len(plain)
    assert "Going on without an image encoder" in capsys.readouterr().out


def test_a_scene_too_large_for_memory_is_refused_with_sizes_that_fit(kit, monkeypatch):
    scene, model = kit.scene(), kit.splatter()
    monkeypatch.setattr("geosplat.memory.free_bytes", lambda device: 2e6)
    with pytest.raises(InputError, match="2 MB can be used") as refusal:
        model(scene)
    model.options.photo_side_px, model.options.tile_side_px = map(int, re.findall(r"px (\d+)", str(refusal.value)))
    assert len(model(scene).gaussians) > 0


def test_the_command_writes_a_splat_and_nothing_into_the_scene(kit, tmp_path):
    before = sorted(kit.scenes.rglob("*"))
    cli.main(["splat", str(kit.scenes / "a"), "--output", str(tmp_path / "a.ply"), "--weights", str(kit.weights)])
    vertices = PlyData.read(tmp_path / "a.ply")["vertex"]
    assert vertices.count > 48 * 40 and np.isfinite(vertices["opacity"]).all()
    assert sorted(kit.scenes.rglob("*")) == before


@pytest.mark.parametrize(
    ("scene", "output", "flags", "message"),
    [
        ("", "a.ply", [], "holds 3 scenes"),
        ("absent", "a.ply", [], "does not exist"),
        ("a", "a.obj", [], "which format"),
        ("a", "a.ply", ["--weights", "absent.safetensors"], "no file absent.safetensors"),
        ("a", "a.ply", ["--tile-side-px", "0"], "tile-side-px is 0"),
    ],
)
def test_the_command_explains_bad_input(kit, tmp_path, scene, output, flags, message):
    with pytest.raises(SystemExit, match=message):
        cli.main(["splat", str(kit.scenes / scene), "--output", str(tmp_path / output), *flags])
    assert not any(tmp_path.iterdir())
