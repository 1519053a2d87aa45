"""Score one forward pass on a real street scene, with and without its DSM, and time a pass over three photos.

    python -m benchmarks.crossview DATA/crossview/london_bridge [--weights W]

For the scores after adaptation, run `ns-train crossview-splatter` on the scene and then `ns-eval`.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tyro

from crossview_ns.options import UNTRAINED, SplatterOptions
from crossview_ns.splatter import Splatter
from dataparsers.street import read_street_scene
from geosplat import metrics
from geosplat.render import render


def main(folder: tyro.conf.Positional[Path], weights: str = UNTRAINED) -> None:
    splatter = Splatter(SplatterOptions(weights))
    for use_dsm in (False, True):
        scene = read_street_scene(folder, use_dsm=use_dsm)
        gaussians = splatter(scene).gaussians
        background = torch.tensor(np.mean([view.rgb.mean(axis=(0, 1)) for view in scene.capture.views], axis=0) / 255)
        rows = []
        for view in scene.held_out:
            rgb = metrics.to_8_bits(render(gaussians, view.camera, background=background).rgb)
            rows.append([score(view.rgb, rgb) for score in (metrics.psnr, metrics.ssim, metrics.lpips)])
        psnr, ssim, lpips = np.mean(rows, axis=0)
        print(f"{'with' if use_dsm else 'without'} the DSM: {psnr:.2f} dB, SSIM {ssim:.3f}, LPIPS {lpips:.3f}")

    three = replace(scene, capture=replace(scene.capture, views=scene.capture.views[:3]))
    wall, processor = time.perf_counter(), time.process_time()
    splatter(three)
    print(f"three photos: {time.perf_counter() - wall:.1f} s, {time.process_time() - processor:.1f} CPU-seconds")


if __name__ == "__main__":
    tyro.cli(main)
