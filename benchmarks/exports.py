"""Accuracy and speed of the exports: `python -m benchmarks.exports ply town brighton pleiades --data DATA`.

Scenes are trained with the default options, by the real commands, in a folder that `--keep` can name and reuse.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import rasterio
import torch
from rasterio.vrt import WarpedVRT
from rasterio.warp import Resampling

from geosplat.export import Reconstruction, export
from geosplat.gaussians import Gaussians
from geosplat.geo.frame import SceneFrame
from geosplat.synthetic import generate_town, survey, write_dataset
from tests.export.truth import height_errors_m, marker_errors_px

OUTPUTS = {"ortho": "ortho.tif", "dsm": "dsm.tif", "3dtiles": "tiles"}
PATCH_PX = 32
REACH_PX = 12


def timed(title: str, program: str, *arguments: object) -> np.ndarray:
    """Run a command, and return its wall and CPU seconds."""

    def clocks() -> np.ndarray:
        return np.array([time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])])

    start = clocks()
    done = subprocess.run(
        [Path(sys.executable).with_name(program), *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    wall_s, cpu_s = spent = clocks() - start
    print(f"  {title}: {wall_s:.0f} s, {cpu_s:.0f} CPU s", flush=True)
    return spent


def make_maps(folder: Path, data: Path, formats: list[str], *parser: str) -> None:
    total = np.zeros(2)
    config = folder / "run" / "geoprop-gs" / "run" / "config.yml"
    if not config.exists():
        naming = ["--output-dir", folder, "--experiment-name", "run", "--timestamp", "run"]
        total += timed("training", "ns-train", "geoprop-gs", "--data", data, *naming, *parser)
    for name in formats:
        if not (output := folder / OUTPUTS[name]).exists():
            total += timed(name, "geosplat", "export", name, "--load-config", config, "--output", output)
    print(f"  in all: {total[0]:.0f} s, {total[1]:.0f} CPU s")


def on_grid_of(reference: rasterio.DatasetReader, path: Path, resampling: Resampling) -> np.ma.MaskedArray:
    grid = {
        "crs": reference.crs,
        "transform": reference.transform,
        "width": reference.width,
        "height": reference.height,
    }
    with rasterio.open(path) as ours, WarpedVRT(ours, resampling=resampling, **grid) as warped:
        return warped.read(masked=True)


def report_heights(dsm: Path, reference_path: Path) -> None:
    with rasterio.open(reference_path) as reference:
        truth = reference.read(1, masked=True).filled(np.nan)
        errors = on_grid_of(reference, dsm, Resampling.nearest)[0].filled(np.nan) - truth
    offset = np.nanmedian(errors)
    print(
        f"  heights: median error {np.nanmedian(np.abs(errors - offset)):.3f} m after removing {offset:+.2f} m, "
        f"over {np.isfinite(errors).sum() / np.isfinite(truth).sum():.1%} of the reference's valid cells"
    )


def report_position(ortho: Path, basemap_path: Path) -> None:
    """Match patches of the orthophoto with the basemap, wherever both have texture."""
    with rasterio.open(basemap_path) as basemap:
        pair, pixel_m = (on_grid_of(basemap, ortho, Resampling.average), basemap.read(masked=True)), basemap.res[0]
    ours, theirs = (image[:3].astype(np.float32).mean(axis=0).filled(np.nan).astype(np.float32) for image in pair)
    shifts, side = [], PATCH_PX + 2 * REACH_PX
    for top in range(0, ours.shape[0] - side, PATCH_PX // 4):
        for left in range(0, ours.shape[1] - side, PATCH_PX // 4):
            area = np.s_[top : top + side, left : left + side]
            patch = theirs[area][REACH_PX:-REACH_PX, REACH_PX:-REACH_PX]
            if np.isfinite(patch).all() and np.isfinite(ours[area]).mean() > 0.9:
                filled = np.nan_to_num(ours[area], nan=np.nanmean(ours[area]))
                _, likeness, _, place = cv2.minMaxLoc(cv2.matchTemplate(filled, patch, cv2.TM_CCOEFF_NORMED))
                if likeness > 0.7:
                    shifts.append(np.linalg.norm(np.subtract(place, REACH_PX)) * pixel_m)
    median, most = np.percentile(shifts, [50, 90])
    print(f"  position: {median:.2f} m from the basemap (median of {len(shifts)} patches; nine in ten {most:.2f} m)")


def report_town(folder: Path) -> None:
    town = generate_town(0)
    errors_m, covered = height_errors_m(town, folder / "dsm.tif")
    median, most = np.percentile(np.abs(errors_m), [50, 90])
    print(f"  heights: median error {median:.3f} m, nine in ten {most:.2f} m, over {covered:.0%} of the raster")
    errors_px = marker_errors_px(town, folder / "ortho.tif")
    print(f"  markers: {len(errors_px)} in view, off by at most {max(errors_px):.2f} px")


def ply(folder: Path, data: Path) -> None:
    count = 1_000_000
    gaussians = Gaussians(*(torch.randn(count, *shape) for shape in ((3,), (3,), (4,), (1,), (3,), (15, 3))))
    turned = SceneFrame(rotation=np.roll(np.eye(3), 1, axis=0))
    start, cpu_start = time.perf_counter(), time.process_time()
    export(Reconstruction(gaussians, torch.zeros(count, dtype=torch.uint8), turned), "ply", folder / "splat.ply")
    print(f"  degree 3, rotated: {time.perf_counter() - start:.2f} s, {time.process_time() - cpu_start:.2f} CPU s")


def town(folder: Path, data: Path) -> None:
    if not (folder / "photos" / "transforms.json").exists():
        place = generate_town(0)
        write_dataset(place, survey(place, size=(1024, 768), training=6, held_out=0), folder / "photos")
    make_maps(folder, folder / "photos", ["ortho", "dsm"], "aerial-data", "--max-image-size", "512")
    report_town(folder)


def brighton(folder: Path, data: Path) -> None:
    make_maps(folder, data / "raw" / "brighton_dji", ["ortho", "dsm", "3dtiles"])
    report_heights(folder / "dsm.tif", data / "raw" / "brighton_dji" / "reference_dsm.tif")
    report_position(folder / "ortho.tif", data / "basemaps" / "brighton_beach.tif")


def pleiades(folder: Path, data: Path) -> None:
    make_maps(folder, data / "satellite" / "pleiades_triplet", ["dsm"], "satellite-data")
    report_heights(folder / "dsm.tif", data / "satellite" / "pleiades_triplet" / "reference_dsm.tif")


def main() -> None:
    parts = {part.__name__: part for part in (ply, town, brighton, pleiades)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, help="the folder of real data, for brighton and pleiades")
    parser.add_argument("--keep", type=Path, help="where to keep runs and maps; what is already there is reused")
    options = parser.parse_args()
    if options.data is None and {"brighton", "pleiades"} & set(options.parts):
        parser.error("brighton and pleiades need --data")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts:
            print(name, flush=True)
            parts[name]((options.keep or Path(scratch)) / name, options.data)


if __name__ == "__main__":
    main()
