"""Train the satellite branch to read heights from real orthophotos, and score it on other areas.

    python -m benchmarks.crossview_heights DATA/ortho_height

The data is for non-commercial use, so the weights are not kept.
"""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
import torch
import tyro
from torch.nn.functional import interpolate, pad

from crossview_ns.inputs import HEIGHT_UNIT_M
from crossview_ns.losses import confidence_weighted
from crossview_ns.network.model import HINTS, CrossViewNetwork, Images, value_and_confidence
from crossview_ns.network.sizes import PATCH_PX, SMALL
from crossview_ns.network.weights import load_encoder, read_checkpoint
from crossview_ns.precision import reduced_precision

CITIES = ("potsdam", "vaihingen")
WINDOW = 20
CROP = 14
"""Patches along the side of what the encoder sees at once, and of the part of that which one step learns from."""
CELL_PX = SMALL.output_px_per_patch
"""Pixels of the orthophoto to a patch: it is enlarged for the encoder, and the head works at its own resolution."""
CPU = torch.device("cpu")


@dataclass
class Window:
    tile: Images
    height_m: torch.Tensor
    """At the orthophoto's resolution, and NaN where unknown."""


def windows(folder: Path, area: str, encoder: torch.nn.Module) -> list[Window]:
    with rasterio.open(folder / f"{area}_ortho.tif") as ortho, rasterio.open(folder / f"{area}_height.tif") as heights:
        height_m = (heights.read(1, masked=True).astype(np.float32) * heights.scales[0]).filled(np.nan)
        layers = torch.tensor(np.concatenate([ortho.read() / 255, height_m[None]]), dtype=torch.float32)
    side = WINDOW * CELL_PX
    layers = pad(layers, (0, -layers.shape[2] % side, 0, -layers.shape[1] % side), value=torch.nan)
    found = []
    for cut in layers.unfold(1, side, side).unfold(2, side, side).flatten(1, 2).unbind(1):
        if cut[3].isfinite().any():
            rgb = cut[None, :3].nan_to_num()
            enlarged = interpolate(rgb, WINDOW * PATCH_PX, mode="bicubic")
            with reduced_precision(CPU):
                found.append(Window(Images(encoder(enlarged), rgb, torch.zeros(1, HINTS, side, side)), cut[3]))
    return found


def cropped(window: Window) -> Window:
    corner = torch.randint(WINDOW - CROP + 1, (2,)).tolist()
    patches, pixels = ([slice(start * unit, (start + CROP) * unit) for start in corner] for unit in (1, CELL_PX))
    tile, cut = window.tile, (..., *pixels)
    return Window(Images(tile.patches[:, patches[0], patches[1]], tile.rgb[cut], tile.hints[cut]), window.height_m[cut])


def predict(network: CrossViewNetwork, tile: Images) -> torch.Tensor:
    """Heights in metres, with one blank patch in place of the photos."""
    blank = Images(torch.zeros(1, 1, 1, SMALL.encoder_width), torch.zeros(1, 3, 1, 1), torch.zeros(1, HINTS, 1, 1))
    with reduced_precision(CPU):
        taps = network.aggregate(blank, tile, torch.zeros(1, 1, 1, 2)).tile
        raw = network.height_head(taps, tile.patches.shape[1:3], tile.rgb, tile.hints)
    return HEIGHT_UNIT_M * value_and_confidence(raw)[0][0]


def main(folder: tyro.conf.Positional[Path], steps: int = 5000, rate: float = 1e-3) -> None:
    torch.manual_seed(0)
    encoder = load_encoder(SMALL, read_checkpoint("facebook/dinov2-small"), "facebook/dinov2-small")
    training = {city: windows(folder, f"{city}_train", encoder) for city in CITIES}
    pool = [window for city in CITIES for window in training[city]]
    network = CrossViewNetwork(SMALL).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps, pct_start=0.05)
    for index in torch.randint(len(pool), (steps,)).tolist():
        window = cropped(pool[index])
        optimiser.zero_grad()
        error = (predict(network, window.tile) - window.height_m) / HEIGHT_UNIT_M
        # A learned confidence would neglect the hardest pixels, which the score counts in full.
        confidence_weighted(error, torch.ones(()), 0.0).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    for city in CITIES:
        test = windows(folder, f"{city}_test", encoder)
        truth = torch.stack([window.height_m for window in test])
        with torch.no_grad():
            error = torch.stack([predict(network, window.tile).clamp_min(0) for window in test]) - truth
        constant = (truth - truth.nanmedian()).abs().nanmean()
        print(f"{city}: mean absolute error {error.abs().nanmean():.2f} m; the best constant's is {constant:.2f} m")
    print(f"{time.process_time():.0f} CPU-seconds")


if __name__ == "__main__":
    tyro.cli(main)
