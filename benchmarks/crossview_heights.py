"""Train the satellite branch to read heights from real orthophotos, and score it on other areas.

    python -m benchmarks.crossview_heights DATA/ortho_height

The data is for non-commercial use, so the weights are not kept.
"""

import time
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
import torch
import tyro
from torch.nn.functional import interpolate, pad

from crossview_ns.config import RampSchedulerConfig
from crossview_ns.inputs import HEIGHT_UNIT_M
from crossview_ns.learner import with_dropout
from crossview_ns.losses import confidence_weighted
from crossview_ns.muon import Muon
from crossview_ns.network.model import HINTS, CrossViewNetwork, Images, value_and_confidence
from crossview_ns.network.sizes import PATCH_PX, SMALL
from crossview_ns.network.weights import load_encoder, read_checkpoint
from crossview_ns.precision import reduced_precision

CITIES = ("potsdam", "vaihingen")
WINDOW = 24
CROP = 14
"""Patches along the side of what the encoder sees at once, and of the part of that which one step learns from."""
CELL_PX = SMALL.output_px_per_patch
"""Pixels of the orthophoto to a patch: it is enlarged for the encoder, and the head works at its own resolution."""
SIDE_PX = WINDOW * CELL_PX
ZOOMS = (1.0, 0.9, 1.1)
"""Each training area is encoded at these sizes."""
CPU = torch.device("cpu")


@dataclass
class Window:
    tile: Images
    height_m: torch.Tensor
    """At the orthophoto's resolution, and NaN where unknown."""


def read_area(folder: Path, area: str) -> torch.Tensor:
    """Three colours and the height."""
    with rasterio.open(folder / f"{area}_ortho.tif") as ortho, rasterio.open(folder / f"{area}_height.tif") as heights:
        height_m = (heights.read(1, masked=True).astype(np.float32) * heights.scales[0]).filled(np.nan)
        return torch.tensor(np.concatenate([ortho.read() / 255, height_m[None]]), dtype=torch.float32)


def encoded(cut: torch.Tensor, encoder: torch.nn.Module) -> Window:
    rgb = cut[None, :3].nan_to_num()
    with reduced_precision(CPU):
        patches = encoder(interpolate(rgb, WINDOW * PATCH_PX, mode="bicubic"))
    return Window(Images(patches, rgb, torch.zeros(()).expand(1, HINTS, SIDE_PX, SIDE_PX)), cut[3])


def training_windows(area: torch.Tensor, encoder: torch.nn.Module) -> list[Window]:
    found = []
    for zoom in ZOOMS:
        layers = interpolate(area[None], scale_factor=zoom, mode="bilinear")[0]
        layers = pad(layers, (0, -layers.shape[2] % SIDE_PX, 0, -layers.shape[1] % SIDE_PX), value=torch.nan)
        cuts = layers.unfold(1, SIDE_PX, SIDE_PX).unfold(2, SIDE_PX, SIDE_PX).flatten(1, 2).unbind(1)
        found += [encoded(cut, encoder) for cut in cuts if cut[3].isfinite().float().mean() > 0.3]
    return found


def varied(window: Window, random: np.random.Generator) -> Window:
    """A random part of the window, in slightly other colours."""
    corner = random.integers(WINDOW - CROP + 1, size=2)
    patches, pixels = ([slice(start * unit, (start + CROP) * unit) for start in corner] for unit in (1, CELL_PX))
    tile, cut = window.tile, (..., *pixels)
    rgb = tile.rgb[cut] * (random.normal(1, 0.1) + 0.05 * torch.randn(3, 1, 1)) + random.normal(0, 0.03)
    tile = replace(tile, patches=tile.patches[:, patches[0], patches[1]], rgb=rgb, hints=tile.hints[cut])
    return Window(with_dropout(tile, random), window.height_m[cut])


def predict(network: CrossViewNetwork, tiles: list[Images]) -> torch.Tensor:
    """Heights in metres, with one blank patch in place of each tile's photos."""
    blank = Images(torch.zeros(1, 1, 1, SMALL.encoder_width), torch.zeros(1, 3, 1, 1), torch.zeros(1, HINTS, 1, 1))
    rgb = torch.cat([tile.rgb for tile in tiles]).contiguous(memory_format=torch.channels_last)
    hints = torch.cat([tile.hints for tile in tiles]).contiguous(memory_format=torch.channels_last)
    with reduced_precision(CPU):
        tokens = [network.aggregate(blank, tile, torch.zeros(1, 1, 1, 2)).tile for tile in tiles]
        taps = [torch.cat(tap) for tap in zip(*tokens, strict=True)]
        raw = network.height_head(taps, tiles[0].patches.shape[1:3], rgb, hints, network.tile_details(rgb, hints))
    return HEIGHT_UNIT_M * value_and_confidence(raw)[0]


@torch.no_grad()
def predict_area(network: CrossViewNetwork, encoder: torch.nn.Module, area: torch.Tensor) -> torch.Tensor:
    """Windows overlap by about a third, and each counts most at its middle."""
    taper = torch.hann_window(SIDE_PX + 2, periodic=False)[1:-1]
    taper, (total, weight) = taper[:, None] * taper, torch.zeros(2, *area.shape[1:])
    starts = [np.linspace(0, side - SIDE_PX, 3 * side // (2 * SIDE_PX), dtype=int) for side in area.shape[1:]]
    for top, left in product(*starts):
        cut = (..., slice(top, top + SIDE_PX), slice(left, left + SIDE_PX))
        if area[cut][:3].any():
            total[cut] += taper * predict(network, [encoded(area[cut], encoder).tile])[0]
            weight[cut] += taper
    return (total / weight).nan_to_num().clamp_min(0)


def main(folder: tyro.conf.Positional[Path], steps: int = 3600, rate: float = 1e-3) -> None:
    """A step learns from two crops of each city."""
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    encoder = load_encoder(SMALL, read_checkpoint("facebook/dinov2-small"), "facebook/dinov2-small")
    pools = [training_windows(read_area(folder, f"{city}_train"), encoder) for city in CITIES]
    network = CrossViewNetwork(SMALL).to(memory_format=torch.channels_last)
    optimiser = Muon(network.parameters(), rate)
    schedule = RampSchedulerConfig(max_steps=steps).setup().get_scheduler(optimiser, rate)
    for _ in range(steps):
        optimiser.zero_grad()
        crops = [varied(pool[random.integers(len(pool))], random) for pool in 2 * pools]
        error = predict(network, [crop.tile for crop in crops]) - torch.stack([crop.height_m for crop in crops])
        # A learned confidence would neglect the hardest pixels, which the score counts in full.
        confidence_weighted(error / HEIGHT_UNIT_M, torch.ones(()), 0.0).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    for city in CITIES:
        area = read_area(folder, f"{city}_test")
        error, constant = (
            (guess - area[3]).abs() for guess in (predict_area(network, encoder, area), area[3].nanmedian())
        )
        print(f"{city}: mean absolute error {error.nanmean():.2f} m; the best constant's is {constant.nanmean():.2f} m")
    print(f"{time.process_time():.0f} CPU-seconds")


if __name__ == "__main__":
    tyro.cli(main)
