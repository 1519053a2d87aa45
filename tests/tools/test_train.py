import json
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from geosplat.host.config import load_run
from tests.tools.runs import STEPS, Run, command, finish, only_run, read_until, start, train

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and resource limits")


def test_training_reports_progress_and_exits_with_one_checkpoint(tiny_run):
    for expected in (
        "http://127.0.0.1:",
        f"Step {STEPS} of {STEPS}",
        "Held-out views: PSNR",
        "ns-viewer --load-config",
    ):
        assert expected in tiny_run.log
    assert tiny_run.checkpoint()["step"] == STEPS - 1
    assert (tiny_run.folder / "dataparser_transforms.json").is_file()


def test_tensorboard_holds_the_last_steps_loss_scores_and_picture(tiny_run):
    events = EventAccumulator(str(tiny_run.folder)).Reload()
    assert events.Scalars("Train Loss")[-1].step == STEPS - 1
    assert events.Scalars("Train Metrics Dict/psnr")[-1].value > 15
    assert events.Scalars("Eval Images Metrics Dict (all images)/ssim")[-1].step == STEPS - 1
    assert events.Images("Eval Images/img")[-1].step == STEPS - 1


def test_held_out_photos_and_poses_do_not_reach_the_scene(tiny_scene, tiny_run, tmp_path):
    if torch.cuda.is_available():
        pytest.skip("training on CUDA does not repeat exactly")
    data = shutil.copytree(tiny_scene, tmp_path / "town")
    transforms = json.loads((data / "transforms.json").read_text())
    random = np.random.default_rng(0)
    for frame in transforms["frames"]:
        if frame["file_path"] in transforms["test_filenames"]:
            path = data / frame["file_path"]
            Image.fromarray(random.integers(0, 256, np.shape(Image.open(path)), np.uint8)).save(path)
            pose = np.array(frame["transform_matrix"])
            pose[:3, 3] += random.normal(0, 40, 3)
            frame["transform_matrix"] = (pose @ np.diag([-1, -1, 1, 1])).tolist()
    (data / "transforms.json").write_text(json.dumps(transforms))
    files = sorted(data.rglob("*"))

    run = train("--data", data, "--max-num-iterations", STEPS, cwd=tmp_path)
    torch.testing.assert_close(run.tensors(), tiny_run.tensors(), atol=0, rtol=0)
    assert sorted(data.rglob("*")) == files


def test_resuming_needs_only_the_run_and_goes_on_learning(tiny_run, tmp_path):
    run = train("--load-dir", tiny_run.folder, "--max-num-iterations", 2 * STEPS, cwd=tmp_path)
    assert run.checkpoint()["step"] == 2 * STEPS - 1
    assert (run.folder / "scene").is_dir()
    before, after = (load_run(one.config).train() for one in (tiny_run, run))
    for step in range(3):
        assert after.get_train_loss_dict(step)[2]["psnr"] > before.get_train_loss_dict(step)[2]["psnr"]


@posix_only
def test_ctrl_c_saves_and_says_how_to_go_on(tiny_run, tmp_path):
    process = start(
        *("ns-train", "geoprop-gs", "--load-dir", tiny_run.folder, "--max-num-iterations", 10**6),
        cwd=tmp_path,
        # A shell ignores this signal in its background jobs, and their children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    read_until(process, f"Step {STEPS + 1} of")
    process.send_signal(signal.SIGINT)
    assert "--load-dir" in finish(process, status=130)
    run = Run(only_run(tmp_path))
    assert run.checkpoint()["step"] >= STEPS
    assert run.tensors().keys() == tiny_run.tensors().keys()


@posix_only
def test_a_full_disk_leaves_the_last_checkpoint_whole(tiny_run, tmp_path):
    import resource

    run = Run(shutil.copytree(tiny_run.folder, tmp_path / "outputs/town/geoprop-gs/full"))
    saved = run.checkpoint_files[0].read_bytes()
    log = command(
        *("ns-train", "geoprop-gs", "--load-dir", run.folder, "--timestamp", "full", "--steps-per-save", 30),
        *("--max-num-iterations", STEPS + 30, "--logging.steps-per-log", 1),
        cwd=tmp_path,
        # Room for config.yml, but for neither a checkpoint nor all of TensorBoard's log.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        status=1,
    )
    assert "Cannot write the logs" in log
    assert log.splitlines()[-1].startswith("Error: Cannot write the checkpoint")
    assert [path.read_bytes() for path in run.checkpoint_files] == [saved]


def test_bad_data_ends_in_one_message(tmp_path):
    (tmp_path / "empty").mkdir()
    log = command("ns-train", "geoprop-gs", "--data", "empty", cwd=tmp_path, status=1)
    assert log.splitlines()[-1].startswith("Error: ") and str(tmp_path / "empty") in log.splitlines()[-1]


def test_importing_the_plugin_loads_nothing_heavy():
    script = "import sys, nerfstudio.configs.method_configs; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "geoprop_ns.config" in modules
    assert not modules & {"numba", "lpips", "torchmetrics", "huggingface_hub", "transformers", "pyproj", "open3d"}


def test_the_config_names_no_path_class_of_one_python_version(tiny_run):
    assert set(re.findall(r"pathlib[\w.]*", tiny_run.config.read_text(encoding="utf-8"))) == {"pathlib.Path"}
