"""Held-out scores, time and memory of `ns-train geoprop-gs` with default settings, through the real commands."""

from pathlib import Path

import numpy as np
import rasterio
import tyro

from benchmarks.commands import cells, score_run, train
from geosplat.synthetic import generate_town, survey, write_dataset


def spoilt_copy(basemap: Path, folder: Path) -> Path:
    """The map, 3 m out of place and tinted."""
    with rasterio.open(basemap) as source:
        pixels, profile, mask = source.read(), source.profile, source.dataset_mask()
        shift = np.array([2.4, -1.8]) / source.crs.linear_units_factor[1]
    tinted = pixels[:3] * np.array([1.15, 0.95, 0.8])[:, None, None] + np.array([5, 10, 20])[:, None, None]
    transform = rasterio.Affine.translation(*shift) * profile["transform"]
    shape = {key: profile[key] for key in ("width", "height", "crs")}
    path = folder / f"spoilt_{basemap.name}"
    with rasterio.open(path, "w", "GTiff", count=3, dtype="uint8", transform=transform, **shape) as target:
        target.write(tinted.clip(0, 255).astype(np.uint8))
        target.write_mask(mask)
    return path


def main(
    scenes: tuple[Path, ...],
    /,
    basemaps: Path | None = None,
    towns: bool = False,
    train_indices: tuple[int, ...] = (),
    output: Path = Path("outputs/quality"),
) -> None:
    """
    Args:
        scenes: Folders with held-out views.
        basemaps: A folder of SCENE.tif. Those scenes are also run with their map, clean and spoilt.
        towns: Add a nadir and an oblique flight over generated towns.
        train_indices: The training photos of scenes that have no split of their own.
        output: Where the runs and their renders are kept.
    """
    output.mkdir(parents=True, exist_ok=True)
    for seed, kind in ((11, "nadir"), (12, "oblique")) if towns else ():
        scenes += (output / f"town_{kind}",)
        if not scenes[-1].exists():
            write_dataset(town := generate_town(seed), survey(town, kind), scenes[-1])

    def row(label: str, scene: Path, *options: object) -> np.ndarray:
        split = ("--train-indices", *train_indices) if train_indices else ()
        config, finished = train(scene, output, "aerial-data", *split, *options)
        scores = score_run(config)
        print(f"| {label} | {cells(scores)} | {finished.seconds:.1f} s | {finished.peak_gb:.2f} GB |", flush=True)
        return scores

    print("| Scene | PSNR | SSIM | LPIPS | Command to checkpoint | Peak memory |\n" + "| --- " * 6 + "|")
    print(f"| Mean | {cells(np.mean([row(scene.name, scene) for scene in scenes], axis=0))} | | |")
    for scene in scenes:
        if basemaps and (basemap := basemaps / f"{scene.name}.tif").exists():
            row(f"{scene.name}, basemap", scene, "--basemap", basemap)
            row(f"{scene.name}, basemap shifted and tinted", scene, "--basemap", spoilt_copy(basemap, output))


if __name__ == "__main__":
    tyro.cli(main)
