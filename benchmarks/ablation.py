"""The paper's ablation table: what each stage of GeoProp-GS gives over plain 3DGS."""

import re
from pathlib import Path
from typing import Literal

import numpy as np
import tyro
from commands import cells, score_pairs, score_run, test_views, train
from plain_3dgs import best_renders

from geosplat.render import usable_device
from geosplat.scene_folder import read_scene

BASELINE = "3DGS from SfM points"
ROWS = {
    "+ HDD": ["--pipeline.model.augment", "False"],
    "+ GVA, without AGO": ["--pipeline.model.anchor-reach-px", "0"],
    "+ GVA, with the paper's AGO": ["--pipeline.model.anchor-reach-px", "inf"],
    "Everything": [],
}
SPLITS = {"own": ((), ()), "levir-nvs": ((0, 7, 15), ()), "3d-as": ((1, 11, 23, 34, 46, 58, 69), range(0, 70, 7))}
"""The photos that train and those that are scored. None means the scene's own, or all the others."""


def main(
    scenes: tuple[Path, ...],
    /,
    split: Literal["own", "levir-nvs", "3d-as"] = "own",
    max_image_size: int | None = None,
    output: Path = Path("outputs/ablation"),
) -> None:
    """
    Args:
        scenes: Folders that `aerial-data` reads.
        split: The scenes' own split, or the paper's for one of its datasets.
        max_image_size: The working images' long side in pixels. The paper takes 3D-AS at a quarter of its size.
        output: Where the runs and their renders are kept.
    """
    training, scored = SPLITS[split]
    parser = ["aerial-data", "--max-image-size", max_image_size, *(("--train-indices", *training) if training else ())]
    table: dict[str, list[np.ndarray]] = {label: [] for label in (BASELINE, *ROWS)}
    for data in scenes:
        for label, options in ROWS.items():
            config, finished = train(data, output, *options, *parser)
            table[label].append(score_run(config, scored))
        # Ours is the time of every stage of the full method, and of its steps.
        stages = re.findall(r"done in ([\d.]+) s", finished.output)
        steps = re.findall(r"Step .*, ([\d.]+) s", finished.output)[-1]
        seconds = 10 * sum(map(float, [*stages, steps]))
        scene = read_scene(config.parent / "scene")
        held_out = [scene.load(view) for view in test_views(scene, scored)]
        renders, best, last = best_renders(
            scene.capture().views, held_out, scene.points, seconds, usable_device("cuda")
        )
        table[BASELINE].append(score_pairs([(view.rgb, image) for view, image in zip(held_out, renders, strict=True)]))
        print(f"{data.name}: 3DGS ran {last} steps in {seconds:.0f} s, and was best at step {best}", flush=True)

    print(
        f"| | PSNR | SSIM | LPIPS | {' | '.join(data.name for data in scenes)} |\n" + "| --- " * (4 + len(scenes)) + "|"
    )
    for label, scores in table.items():
        print(f"| {label} | {cells(np.mean(scores, axis=0))} | {' | '.join(f'{row[0]:.2f}' for row in scores)} |")


if __name__ == "__main__":
    tyro.cli(main)
