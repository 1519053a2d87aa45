"""`ns-train crossview-splatter`, and nerfstudio's tools on its runs."""
# ruff: noqa: F811

import json
import sys
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import tyro
from plyfile import PlyData
from safetensors.torch import load_file

from crossview_ns.config import crossview_splatter, crossview_splatter_vggt
from crossview_ns.trainer import WEIGHTS_FILE, CrossViewTrainerConfig
from geosplat.errors import InputError
from geosplat.host.config import load_run
from tests.crossview.learning import TINY_VGGT, kit, save_anysplat  # noqa: F401
from tests.tools.runs import Run, command, only_run

OTHER_LOSSES = ("depth", "height", "sky-depth", "consistency", "ground-colour", "satellite-colour", "orthographic")
COLOUR_ONLY = [f"--pipeline.model.losses.{name}=0" for name in OTHER_LOSSES]


def flags(kit, data, steps, *more):
    model = ["splatter.weights", kit.weights, "splatter.correct-poses", False, "losses.perceptual", 0]
    model[::2] = [f"--pipeline.model.{name}" for name in model[::2]]
    given = ["--data", data, "--max-num-iterations", steps, "--vis", "tensorboard", "--machine.device-type", "cpu"]
    return [str(flag) for flag in (*given, *model, *more)]


def ready(folder, arguments, method=crossview_splatter):
    arguments = [*arguments, "--output-dir", str(folder)]
    kind = tyro.conf.FlagConversionOff[CrossViewTrainerConfig]
    config = tyro.cli(kind, default=deepcopy(method.config), args=arguments)
    config.pipeline.datamanager.dataparser.use_dsm = False
    trainer = config.setup()
    trainer.setup()
    return trainer


@pytest.fixture(scope="module")
def adapted(kit, tmp_path_factory):
    """A trained run on one scene, and its training photos' colour error before training."""
    trainer = ready(tmp_path_factory.mktemp("adapted"), flags(kit, kit.scenes / "a", 24, *COLOUR_ONLY))
    before = colour_error(trainer)
    trainer.train()
    return trainer, before


def colour_error(trainer):
    return sum(trainer.pipeline.get_train_loss_dict(step)[1]["combined_colour"].item() for step in range(2))


def test_adapting_improves_each_photos_prediction_from_the_other(adapted):
    trainer, before = adapted
    assert colour_error(trainer) < 0.97 * before


def test_the_checkpoint_holds_what_the_saved_weights_predict(kit, adapted):
    run = adapted[0].base_dir
    model = load_run(run / "config.yml").model
    assert model.network is None
    splatter = kit.splatter(run / WEIGHTS_FILE)
    splatter.options.bfloat16 = True
    expected = splatter(kit.scene(tile_size_m=244))
    torch.testing.assert_close(model.gaussians().attributes(), expected.gaussians.attributes(), atol=1e-4, rtol=1e-4)
    assert torch.equal(model.origins(), expected.origins)


def test_nerfstudios_tools_score_render_and_export_a_run(adapted, tmp_path, monkeypatch):
    from nerfstudio.scripts.eval import ComputePSNR
    from nerfstudio.scripts.exporter import ExportGaussianSplat
    from nerfstudio.scripts.render import DatasetRender

    monkeypatch.setattr("geosplat.host.pipeline._has_lpips", bool)
    monkeypatch.setattr(sys, "argv", ["ns"])
    trainer = adapted[0]
    config = trainer.base_dir / "config.yml"
    ComputePSNR(config, tmp_path / "scores.json").main()
    scores = json.loads((tmp_path / "scores.json").read_text())["results"]
    assert scores["psnr"] == pytest.approx(trainer.held_out_scores["psnr"], abs=0.01)
    assert len({scores[name] for name in ("psnr", "ground_psnr", "terrain_psnr")}) == 3
    names = ["rgb", "rgb_terrain"]
    DatasetRender(config, output_path=tmp_path, split="test", rendered_output_names=names, image_format="png").main()
    assert len(list(tmp_path.glob("test/*/*.png"))) == 4
    ExportGaussianSplat(config, tmp_path).main()
    assert PlyData.read(tmp_path / "splat.ply")["vertex"].count > 0.9 * trainer.pipeline.model.num_points


def test_a_resumed_run_goes_on_from_the_trained_network(kit, adapted, tmp_path):
    first = adapted[0]
    second = ready(tmp_path, flags(kit, kit.scenes / "a", 26, "--load-dir", first.base_dir))
    torch.testing.assert_close(second.pipeline.model.network.state_dict(), first.pipeline.model.network.state_dict())
    second.train()
    before, after = (load_file(run.base_dir / WEIGHTS_FILE)["photo_attributes.weight"] for run in (first, second))
    assert Run(second.base_dir).checkpoint()["step"] == 25 and not torch.equal(before, after)


def test_the_papers_size_trains_on_many_scenes_and_its_weights_load_again(kit, tmp_path, monkeypatch):
    monkeypatch.setattr("crossview_ns.network.sizes.VGGT", TINY_VGGT)
    start = save_anysplat(tmp_path / "anysplat.safetensors")
    arguments = flags(replace(kit, weights=start), kit.scenes, 2)
    trainer = ready(tmp_path, arguments, crossview_splatter_vggt)
    trainer.train()
    gaussians = kit.splatter(trainer.base_dir / WEIGHTS_FILE)(kit.scene("c")).gaussians
    assert gaussians.sh_degree == 3 and gaussians.features_rest.any()
    assert all(attribute.isfinite().all() for attribute in gaussians.attributes().values())


def test_two_processes_average_the_gradients_of_different_scenes(kit, tmp_path):
    parser = ["crossview-data", "--use-dsm", "False", "--held-out-scene", "c"]
    arguments = flags(kit, kit.scenes, 1, "--pipeline.examples.per-scene", 1)
    unclipped = [f"--optimizers.{group}.optimizer.max-norm={1e9}" for group in ("backbone", "new-layers")]
    log = command(
        "ns-train", "crossview-splatter", *arguments, *unclipped, "--machine.num-devices", 2, *parser, cwd=tmp_path
    )
    assert "2 processes" in log and "2 to learn from" in log

    alone = ready(tmp_path / "alone", arguments).pipeline
    for draw in range(2):
        (sum(alone.get_train_loss_dict(draw)[1].values()) / 2).backward()
    moments = Run(only_run(tmp_path)).checkpoint()["optimizers"]["new_layers"]["state"]
    # After one step, the momentum is a twentieth of the gradient.
    for index, parameter in enumerate(alone.get_param_groups()["new_layers"]):
        torch.testing.assert_close(20 * moments[index]["exp_avg"], parameter.grad, rtol=0.05, atol=2e-5)


def test_a_network_too_large_to_train_is_refused(kit, tmp_path, monkeypatch):
    monkeypatch.setattr("geosplat.memory.free_bytes", lambda device: 1.2e7)
    with pytest.raises(InputError, match="small size"):
        ready(tmp_path, flags(kit, kit.scenes, 1))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--machine.num-machines", "2"], "dist-url"),
        (["--machine.machine-rank", "1"], "machine-rank"),
        (["--pipeline.model.losses.height", "-1"], "losses.height is -1"),
        (["--pipeline.examples.most-photos", "0"], "most-photos is 0"),
    ],
)
def test_bad_options_are_refused_before_a_run_is_made(kit, tmp_path, more, message):
    with pytest.raises(InputError, match=message):
        ready(tmp_path, flags(kit, kit.scenes, 1, *more), crossview_splatter_vggt)
    assert not any(tmp_path.iterdir())
