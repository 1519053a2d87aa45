"""A tiny scene, one run trained on it, and nerfstudio's commands in new processes.

To use a fixture elsewhere, import it into that folder's conftest. Each is built once, however many folders import it.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
import torch

from geosplat.host import checkpoints
from geosplat.synthetic import generate_town, survey, write_dataset

IMAGE_SIZE = (128, 96)
HELD_OUT_VIEWS = 2
STEPS = 20
TIMEOUT_S = 600


@dataclass(frozen=True)
class Run:
    """A run's folder, and what training printed."""

    folder: Path
    log: str = ""

    @property
    def config(self) -> Path:
        return self.folder / "config.yml"

    @property
    def checkpoint_files(self) -> list[Path]:
        return sorted((self.folder / "nerfstudio_models").iterdir())

    def checkpoint(self) -> dict:
        (path,) = self.checkpoint_files
        return torch.load(path, weights_only=True)

    def tensors(self) -> dict[str, torch.Tensor]:
        return checkpoints.without_version(self.checkpoint()["pipeline"])


def start(
    program: str, *arguments: object, cwd: Path, env: dict[str, str] | None = None, **options
) -> subprocess.Popen:
    """Start an installed command. It may use models that are already cached, but not download any."""
    return subprocess.Popen(
        [str(Path(sys.executable).with_name(program)), *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", "COLUMNS": "200", **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        **options,
    )


def finish(process: subprocess.Popen, status: int = 0) -> str:
    """The rest of a command's output, which must end with this exit status and without a traceback."""
    try:
        output, _ = process.communicate(timeout=TIMEOUT_S)
    finally:
        process.kill()
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def command(program: str, *arguments: object, status: int = 0, **options) -> str:
    return finish(start(program, *arguments, **options), status)


def read_until(process: subprocess.Popen, text: str) -> str:
    """The first line of output that holds this text."""
    lines = []
    for line in process.stdout:
        if text in line:
            return line
        lines.append(line)
    pytest.fail(f"the command ended without printing {text!r}:\n{''.join(lines)}")


def train(*arguments: object, cwd: Path, **options) -> Run:
    """Run `ns-train geoprop-gs` in a folder that has no runs yet."""
    log = command("ns-train", "geoprop-gs", *arguments, cwd=cwd, **options)
    return Run(only_run(cwd), log)


def only_run(cwd: Path) -> Path:
    (config,) = cwd.glob("outputs/*/*/*/config.yml")
    return config.parent


@pytest.fixture(scope="session")
def tiny_scene(tmp_path_factory) -> Path:
    """A folder with transforms.json: three training photos of the generated town, and two held out. Read-only."""
    return _scene_in(tmp_path_factory.getbasetemp() / "tiny" / "town")


@pytest.fixture(scope="session")
def tiny_run(tiny_scene) -> Run:
    """`geoprop-gs` on the tiny scene, trained through relative paths from data that is then deleted. Read-only."""
    return _run_on(tiny_scene)


@cache
def _scene_in(folder: Path) -> Path:
    town = generate_town(0)
    write_dataset(town, survey(town, "nadir", size=IMAGE_SIZE, held_out=HELD_OUT_VIEWS), folder)
    return folder


@cache
def _run_on(scene: Path) -> Run:
    cwd = scene.with_name("a folder with spaces")
    shutil.copytree(scene, cwd / "town")
    run = train("--data", "town", "--max-num-iterations", STEPS, cwd=cwd)
    shutil.rmtree(cwd / "town")
    return run
