"""PLY and SPZ, as PlayCanvas's splat-transform decodes them."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from gsplat.cuda._torch_impl import _eval_sh_bases_fast
from plyfile import PlyData
from scipy.spatial.transform import Rotation

from geosplat.camera import Camera
from geosplat.cli import load_reconstruction
from geosplat.export import ExportOptions, export
from geosplat.export.colours import harmonics
from geosplat.gaussians import Gaussians, Origin
from geosplat.geo.frame import SceneFrame
from geosplat.metrics import psnr, to_8_bits
from geosplat.render import render
from tests.export.scenes import ORIGIN, assembled, blobs, lattice, random_splat
from tests.tools.runs import TIMEOUT_S

TURN = Rotation.from_euler("xyz", (110, -35, 60), degrees=True).as_matrix()
GEOREFERENCED = SceneFrame(ORIGIN, np.array([12.0, -7.0, -40.0]), scale=1 / 50)
# SPZ keeps about 8 bits of each attribute.
LEAST_PSNR = {"ply": 60, "spz": 40}


@pytest.fixture
def decode(node_modules):
    def decoded(path) -> Gaussians:
        copy = path.with_name(f"decoded {path.suffix[1:]}.ply")
        program = node_modules / "@playcanvas" / "splat-transform" / "bin" / "cli.mjs"
        subprocess.run(["node", program, "--quiet", path, copy], check=True, timeout=TIMEOUT_S)
        rows = PlyData.read(copy)["vertex"].data

        def numbered(prefix):
            count = sum(name.startswith(prefix) for name in rows.dtype.names)
            return torch.tensor(
                np.array([rows[f"{prefix}{k}"] for k in range(count)]).reshape(count, len(rows)).T
            ).float()

        rest = numbered("f_rest_")
        return Gaussians(
            torch.tensor(np.column_stack([rows[axis] for axis in "xyz"])),
            numbered("scale_"),
            numbered("rot_"),
            torch.tensor(rows["opacity"][:, None].copy()),
            numbered("f_dc_"),
            rest.reshape(len(rows), 3, rest.shape[1] // 3).mT,
        ).map(torch.Tensor.contiguous)

    return decoded


def record_of(path) -> dict:
    if path.suffix == ".spz":
        return json.loads(path.with_name(f"{path.name}.json").read_text())
    return json.loads(PlyData.read(path).comments[0].removeprefix("geosplat "))


def likeness(reconstruction, decoded: Gaussians, camera: Camera, offset=(0, 0, 0)) -> float:
    """The PSNR between a scene-frame camera's picture and that of the same camera in the export's frame."""
    frame, pose = reconstruction.frame, np.eye(4)
    pose[:3, :3] = frame.rotation.T @ camera.world_from_camera[:3, :3]
    pose[:3, 3] = frame.world_from_scene(camera.position) - offset
    own = to_8_bits(render(reconstruction.gaussians, camera).rgb)
    assert own.std() > 10
    return psnr(own, to_8_bits(render(decoded, replace(camera, world_from_camera=pose)).rgb))


@pytest.mark.parametrize("format", ["ply", "spz"])
def test_a_levelled_scene_returns_to_its_inputs_frame_and_renders_the_same(format, decode, tmp_path, capsys):
    splat = random_splat(SceneFrame(None, np.array([3.0, 1.0, -2.0]), TURN, 0.2))
    export(splat, None, path := tmp_path / f"splat.{format}")
    decoded = decode(path)
    for position in ((1.5, 0.2, 0.4), (-0.5, -1.0, -1.2)):
        camera = Camera.looking_at(np.zeros(3), np.array(position), width=96, height=64, focal_px=90)
        assert likeness(splat, decoded, camera) > LEAST_PSNR[format]
    assert record_of(path)["enu_origin"] is None
    assert "not georeferenced" in capsys.readouterr().out


def test_a_trained_run_renders_the_same_in_metres_about_its_recorded_origin(tiny_run, town, decode, tmp_path):
    run = load_reconstruction(tiny_run.config).finite_on_cpu()
    for format, least in LEAST_PSNR.items():
        export(run, format, path := tmp_path / f"splat.{format}")
        assert likeness(run, decode(path), run.cameras[0]) > least
        origin = record_of(path)["enu_origin"]
        assert (origin["latitude"], origin["height"]) == (town.origin.latitude_deg, town.origin.height_m)


@pytest.mark.parametrize("format", ["ply", "spz"])
def test_a_centimetre_survives_in_a_scene_given_in_map_coordinates(format, decode, tmp_path):
    frame = SceneFrame(None, np.array([576_700.3, 5_188_160.7, 160.2]), scale=1 / 60)
    points = frame.centre_world + np.array([(0, 0, 0), (0.01, 0, 0), (0, 0.01, 0), (0, 10, 0)]) + 30
    splat = assembled(frame, (blobs(frame.scene_from_world(points), 1e-3, 0.5), Origin.MEASURED))
    export(splat, format, path := tmp_path / f"splat.{format}")
    np.testing.assert_allclose(
        decode(path).means.double().numpy() + record_of(path)["offset"], points, rtol=0, atol=5e-4
    )


def test_spz_keeps_the_ground_exact_and_the_sky_whole_under_a_distant_dome(decode, tmp_path):
    frame = replace(GEOREFERENCED, scale=1 / 400)
    ground = blobs(lattice(1, 0.05), 0.025, (0.1, 0.8, 0.1))
    splat = assembled(
        frame, (ground, Origin.MEASURED), (blobs(lattice(80, 4, 40), 2.5, (0.3, 0.5, 1)), Origin.INVENTED)
    )
    export(splat, "spz", path := tmp_path / "splat.spz")
    decoded = decode(path)
    np.testing.assert_allclose(decoded.means[: len(ground)], frame.world_from_scene(ground.means.numpy()), atol=2e-3)
    upward = Camera.looking_at(np.array([0, 1.0, 2]), np.array([0, 0, 0.2]), width=64, height=64, focal_px=80)
    assert likeness(splat, decoded, upward) > 30


def test_ply_marks_origins_and_leaves_out_what_cannot_be_drawn(tmp_path):
    broken = blobs(lattice(1, 0.5), 0.1, 0.5)
    broken.means[0, 0], broken.features_dc[1, 2], broken.quats[2] = np.nan, np.inf, 0
    splat = assembled(GEOREFERENCED, (broken, Origin.ONE_PHOTO), (blobs(lattice(1, 0.5), 0.1, 0.5), Origin.INVENTED))
    for hide, expected in ((False, [1, 3, 3, 3, 3]), (True, [1])):
        export(splat, "ply", tmp_path / "splat.ply", ExportOptions(hide_invented=hide))
        assert PlyData.read(tmp_path / "splat.ply")["vertex"]["origin"].tolist() == expected


def test_harmonics_are_gsplats():
    directions = torch.nn.functional.normalize(torch.randn(50, 3, generator=torch.manual_seed(0)).double())
    np.testing.assert_allclose(harmonics(directions.numpy(), 3), _eval_sh_bases_fast(16, directions)[:, 1:], atol=1e-6)
