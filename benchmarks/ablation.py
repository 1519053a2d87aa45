"""The paper's ablation table: what each stage of GeoProp-GS gives over plain 3DGS."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import tyro

from benchmarks.commands import cells, score_pairs, score_run, test_views, train
from benchmarks.plain_3dgs import best_renders
from geosplat.depth.tie_points import triangulate
from geosplat.render import usable_device
from geosplat.scene_folder import Points, read_scene

Row = Literal["3dgs", "hdd", "gva", "paper-ago", "everything"]
LABELS: dict[Row, str] = {
    "3dgs": "3DGS from SfM points",
    "hdd": "+ HDD",
    "gva": "+ GVA, without AGO",
    "paper-ago": "+ GVA, with the paper's AGO",
    "everything": "Everything",
}
OPTIONS: dict[Row, list[str]] = {
    "hdd": ["--pipeline.model.augment", "False"],
    "gva": ["--pipeline.model.anchor-reach-px", "0"],
    "paper-ago": ["--pipeline.model.anchor-reach-px", "inf"],
    "everything": [],
}
SPLITS = {"own": ((), ()), "levir-nvs": ((0, 7, 15), ()), "3d-as": ((1, 11, 23, 34, 46, 58, 69), range(0, 70, 7))}
"""The photos that train and those that are scored. None means the scene's own, or all the others."""


def main(
    scenes: tuple[Path, ...],
    /,
    split: Literal["own", "levir-nvs", "3d-as"] = "own",
    rows: tuple[Row, ...] = tuple(LABELS),
    max_image_size: int | None = None,
    output: Path = Path("outputs/ablation"),
) -> None:
    """
    Args:
        scenes: Folders that `aerial-data` reads.
        split: The scenes' own split, or the paper's for one of its datasets.
        rows: The rows to measure.
        max_image_size: The working images' long side in pixels. The paper takes 3D-AS at a quarter of its size.
        output: Where the runs and their renders are kept.
    """
    training, scored = SPLITS[split]
    parser = ["aerial-data", "--max-image-size", max_image_size, *(("--train-indices", *training) if training else ())]
    table: dict[Row, list[np.ndarray]] = {row: [] for row in rows}
    for data in scenes:
        for row, options in OPTIONS.items():
            if row in rows or (row == "everything" and "3dgs" in rows):
                config, finished = train(data, output, *options, *parser)
            if row in rows:
                table[row].append(score_run(config, scored))
        if "3dgs" in rows:
            table["3dgs"].append(baseline(config, finished.output, scored))

    print(f"| | PSNR | SSIM | LPIPS | {' | '.join(d.name for d in scenes)} |\n" + "| --- " * (4 + len(scenes)) + "|")
    for row, scores in table.items():
        print(f"| {LABELS[row]} | {cells(np.mean(scores, axis=0))} | {' | '.join(f'{s[0]:.2f}' for s in scores)} |")


def baseline(config: Path, log: str, scored: Sequence[int]) -> np.ndarray:
    """Plain 3DGS on a run's scene, for ten times as long as all that run's stages and steps took."""
    stages, steps = re.findall(r"done in ([\d.]+) s", log), re.findall(r"Step .*, ([\d.]+) s", log)[-1]
    seconds = 10 * sum(map(float, [*stages, steps]))
    scene = read_scene(config.parent / "scene")
    training, held_out = scene.capture().views, [scene.load(view) for view in test_views(scene, scored)]
    points = scene.points if len(scene.points.xyz) else Points(*triangulate(training))
    renders, best, last = best_renders(training, held_out, points, seconds, usable_device("cuda"))
    print(f"3DGS ran {last} steps in {seconds:.0f} s, and was best at step {best}", flush=True)
    return score_pairs([(view.rgb, image) for view, image in zip(held_out, renders, strict=True)])


if __name__ == "__main__":
    tyro.cli(main)
