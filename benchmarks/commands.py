"""Running and timing the real commands."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from geosplat import metrics
from geosplat.scene_folder import PreparedScene, PreparedView, read_scene


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_gb: float
    output: str


def run(program: str | Path, *arguments: object, env: dict[str, str] | None = None) -> Finished:
    """Run an installed command, or the program at an absolute path, to its end."""
    command = [str(Path(sys.executable).parent / program), *map(str, arguments)]
    with tempfile.TemporaryFile("w+", encoding="utf-8") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **(env or {})})
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{output}")
    return Finished(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, output)


def train(
    data: Path, folder: Path, *options: object, method: str = "geoprop-gs", env: dict[str, str] | None = None
) -> tuple[Path, Finished]:
    """Train into a new folder below `folder`, and return the run's config.yml."""
    folder.mkdir(parents=True, exist_ok=True)
    outputs = Path(tempfile.mkdtemp(prefix=f"{data.name}-", dir=folder))
    finished = run("ns-train", method, "--data", data, "--output-dir", outputs, *options, env=env)
    return next(outputs.rglob("config.yml")), finished


def score_pairs(pairs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Mean PSNR, SSIM and LPIPS of photos and their renders."""
    return np.mean(
        [[metric(*pair) for metric in (metrics.psnr, metrics.ssim, metrics.lpips)] for pair in pairs], axis=0
    )


def test_views(scene: PreparedScene, indices: Sequence[int] = ()) -> list[PreparedView]:
    """The scene's test views, or those with these places among all its photos."""
    photos = sorted(scene.views, key=lambda view: view.original.path)
    return [view for index, view in enumerate(photos) if "test" in view.splits and (index in indices or not indices)]


def score_run(config: Path, indices: Sequence[int] = ()) -> np.ndarray:
    """Render a run's test views into its `renders/test/rgb` with `ns-render`, and score those files."""
    renders, scene = config.parent / "renders", read_scene(config.parent / "scene")
    options = ["--split", "test", "--rendered-output-names", "rgb", "--image-format", "png", "--output-path", renders]
    run("ns-render", "dataset", "--load-config", config, *options)
    files = {view: renders / "test" / "rgb" / f"{view.name}.png" for view in test_views(scene, indices)}
    return score_pairs([(scene.load(view).rgb, np.array(Image.open(path))) for view, path in files.items()])


def cells(scores: np.ndarray) -> str:
    return "{:.2f} | {:.3f} | {:.3f}".format(*scores)
