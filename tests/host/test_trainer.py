import os
import shutil
import signal
import sys

import pytest
import torch
import yaml
from gsplat.strategy.ops import duplicate
from nerfstudio.configs.base_config import MachineConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation

from geosplat import metrics
from geosplat.errors import GeosplatError, InputError, ModelUnavailableError
from geosplat.host import checkpoints
from geosplat.host.config import load_run
from geosplat.host.optimisers import DecaySchedulerConfig
from tests.host.toy import ready, toy_config, trained
from tests.tools.runs import Run


@pytest.fixture
def first(tiny_scene, tmp_path):
    """A finished run of six steps."""
    return Run(trained(toy_config(tiny_scene, tmp_path)).base_dir)


def after_step(trainer, step, action):
    where = [TrainingCallbackLocation.AFTER_TRAIN_ITERATION]
    trainer.callbacks.append(TrainingCallback(where, lambda step: action(), iters=(step,)))


def test_training_lowers_the_loss(tiny_scene, tmp_path):
    trainer = ready(toy_config(tiny_scene, tmp_path, max_num_iterations=30))
    before = trainer.pipeline.get_train_loss_dict(0)[1]["photometric"]
    trainer.train()
    assert trainer.pipeline.get_train_loss_dict(0)[1]["photometric"] < 0.9 * before


@pytest.mark.parametrize("inner", ["", "nerfstudio_models"])
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(first, tiny_scene, tmp_path, inner):
    unbroken = trained(toy_config(tiny_scene, tmp_path, timestamp="unbroken", max_num_iterations=13))
    resumed = trained(
        toy_config(None, tmp_path, timestamp="next", max_num_iterations=13, load_dir=first.folder / inner)
    )
    assert resumed.pipeline.model.captures == []
    assert resumed.base_dir == first.folder.with_name("next")
    assert Run(resumed.base_dir).checkpoint()["step"] == 12
    torch.testing.assert_close(Run(resumed.base_dir).tensors(), Run(unbroken.base_dir).tensors(), atol=0, rtol=0)
    shutil.rmtree(first.folder)
    assert load_run(Run(resumed.base_dir).config).model.step == 12


def test_a_run_resumes_in_its_own_folder(first, tiny_scene, tmp_path):
    trained(toy_config(tiny_scene, tmp_path, max_num_iterations=8, load_dir=first.folder, load_step=5))
    assert load_run(first.config).model.step == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "already had 6 steps"),
        ({"load_step": 3}, r"one of \[5\]"),
        ({"parser": NerfstudioDataParserConfig()}, "not trained with this parser"),
    ],
)
def test_resuming_that_cannot_work_is_refused(first, tiny_scene, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        trained(toy_config(tiny_scene, tmp_path, timestamp="next", load_dir=first.folder, **options))


def test_a_damaged_checkpoint_is_named(first, tmp_path):
    os.truncate(first.checkpoint_files[0], 5000)
    with pytest.raises(InputError, match=r"Cannot read the checkpoint .*step-000000005"):
        trained(toy_config(None, tmp_path, timestamp="next", max_num_iterations=9, load_dir=first.folder))


def test_a_checkpoint_of_another_format_is_refused(first):
    state = first.checkpoint()
    state["pipeline"][checkpoints.VERSION_KEY] += 1
    torch.save(state, first.checkpoint_files[0])
    with pytest.raises(InputError, match=f"has format {checkpoints.FORMAT_VERSION + 1}"):
        load_run(first.config)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("missing", {}, "missing does not exist"),
        (".", {"load_dir": "."}, "no checkpoint in"),
        (".", {"machine": MachineConfig(num_devices=2)}, "one device"),
    ],
)
def test_bad_options_are_refused_before_a_folder_is_made(tmp_path, data, options, message):
    options = {name: tmp_path if name == "load_dir" else value for name, value in options.items()}
    with pytest.raises(InputError, match=message):
        toy_config(tmp_path / data, tmp_path / "outputs", **options).save_config()
    assert not (tmp_path / "outputs").exists()


def test_a_trained_run_is_never_overwritten(first, tiny_scene, tmp_path):
    saved = first.config.read_bytes(), first.checkpoint_files[0].read_bytes()
    with pytest.raises(InputError, match="already holds a trained run"):
        trained(toy_config(tiny_scene, tmp_path))
    repeated = trained(yaml.load(first.config.read_text(), yaml.Loader))
    assert repeated.base_dir != first.folder
    assert (first.config.read_bytes(), first.checkpoint_files[0].read_bytes()) == saved


def test_the_scene_of_an_abandoned_run_is_not_reused(tiny_scene, tmp_path):
    ready(toy_config(tiny_scene, tmp_path))
    config = toy_config(tiny_scene, tmp_path)
    config.pipeline.datamanager.dataparser.max_image_size = 64
    assert ready(config).pipeline.model.captures[0].views[0].camera.width == 64


def test_a_moved_run_loads_its_own_files(first, tmp_path):
    moved = Run(first.folder.rename(tmp_path / "moved"))
    pipeline = load_run(moved.config)
    assert pipeline.model.captures == []
    assert pipeline.datamanager.get_datapath() == moved.folder
    torch.testing.assert_close(dict(pipeline.state_dict()), moved.tensors(), check_device=False)


def test_only_the_run_on_the_command_line_follows_its_file(first, tiny_scene, tmp_path, monkeypatch):
    other = Run(trained(toy_config(tiny_scene, tmp_path, timestamp="other")).base_dir)
    copy = Run(shutil.copytree(first.folder, tmp_path / "copy"))
    monkeypatch.setattr(sys, "argv", ["ns-eval", f"--load_config={copy.config}"])
    assert yaml.load(copy.config.read_text(), yaml.Loader).get_base_dir() == copy.folder
    assert yaml.load(other.config.read_text(), yaml.Loader).get_base_dir() == other.folder


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_mid_step_saves_that_whole_step(first, tiny_scene, tmp_path, number):
    handler = signal.getsignal(number)
    trainer = ready(toy_config(tiny_scene, tmp_path, timestamp="stopped", max_num_iterations=100))
    after_step(trainer, 5, lambda: signal.raise_signal(number))
    with pytest.raises(SystemExit) as exit_info:
        trainer.train()
    assert exit_info.value.code == 128 + number
    assert signal.getsignal(number) is handler
    torch.testing.assert_close(Run(trainer.base_dir).tensors(), first.tensors(), atol=0, rtol=0)


def test_a_failed_save_keeps_the_last_good_checkpoint(tiny_scene, tmp_path, monkeypatch, capsys):
    def fill_the_disk(_, file):
        file.write(b"half")
        raise OSError("No space left on device")

    trainer = ready(toy_config(tiny_scene, tmp_path, max_num_iterations=8, steps_per_save=2))
    after_step(trainer, 5, lambda: monkeypatch.setattr(torch, "save", fill_the_disk))
    with pytest.raises(GeosplatError, match=r"No space left.*last good one is .*step-000000004"):
        trainer.train()
    assert "Training goes on" in capsys.readouterr().out
    assert Run(trainer.base_dir).checkpoint()["step"] == 4
    assert not list(trainer.base_dir.glob(".writing*"))


def test_older_checkpoints_can_be_kept(tiny_scene, tmp_path):
    trainer = trained(toy_config(tiny_scene, tmp_path, steps_per_save=2, save_only_latest_checkpoint=False))
    assert sorted(checkpoints.in_folder(trainer.checkpoint_dir)) == [2, 4, 5]


def test_the_rate_decays_over_the_whole_run_by_default(tiny_scene, tmp_path):
    config = toy_config(tiny_scene, tmp_path)
    config.optimizers["means"]["scheduler"] = DecaySchedulerConfig(final_ratio=0.1)
    assert trained(config).optimizers.schedulers["means"].get_last_lr() == [pytest.approx(1e-5)]


def test_a_callback_can_densify_with_gsplat(tiny_scene, tmp_path):
    trainer = ready(toy_config(tiny_scene, tmp_path))
    model, count = trainer.pipeline.model, trainer.pipeline.model.num_points
    everything = torch.ones(count, dtype=torch.bool)
    after_step(trainer, 2, lambda: duplicate(model.params, trainer.optimizers.optimizers, {}, everything))
    trainer.train()
    assert trainer.optimizers.parameters["means"][0] is model.params["means"]
    assert load_run(Run(trainer.base_dir).config).model.num_points == 2 * count


def test_evaluation_in_training_needs_no_lpips_and_changes_nothing(first, tiny_scene, tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "lpips_network", lambda: pytest.fail("LPIPS was loaded"))
    trainer = trained(
        toy_config(tiny_scene, tmp_path, timestamp="scored", steps_per_eval_image=1, steps_per_eval_all_images=2)
    )
    assert {"psnr", "ssim"} <= trainer.held_out_scores.keys()
    torch.testing.assert_close(Run(trainer.base_dir).tensors(), first.tensors(), atol=0, rtol=0)


def test_one_held_out_view_scores_without_nan_even_offline(edited_scene, tmp_path, monkeypatch, capsys):
    def offline():
        raise ModelUnavailableError("offline")

    monkeypatch.setattr(metrics, "lpips_network", offline)
    one = ["images/held_out_000.png"]
    trainer = trained(toy_config(edited_scene(val_filenames=one, test_filenames=one), tmp_path))
    scores = load_run(Run(trainer.base_dir).config).get_average_eval_image_metrics(get_std=True)
    assert scores["psnr"] == trainer.held_out_scores["psnr"]
    assert torch.tensor(list(scores.values())).isfinite().all()
    assert "Scoring without LPIPS" in capsys.readouterr().out
