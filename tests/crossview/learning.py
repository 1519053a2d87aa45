"""Tiny towns and a tiny network, for the tests of learning. Nothing here downloads a model."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from crossview_ns.network.encoder import Encoder
from crossview_ns.network.model import CrossViewNetwork
from crossview_ns.network.sizes import SMALL, NetworkSize
from crossview_ns.network.weights import save_weights
from crossview_ns.options import SplatterOptions
from crossview_ns.splatter import Splatter
from dataparsers.street import read_street_scene
from geosplat.synthetic import generate_town
from geosplat.synthetic.street import write_street_scene

TINY = replace(SMALL, encoder_width=16, encoder_blocks=1, encoder_heads=2, width=24, photo_patches=4, tile_patches=4)
TINY_VGGT = replace(TINY, width=16, heads=2, camera_heads=2, encoder_registers=4, absolute_geometry=True, sh_degree=3)


@dataclass(frozen=True)
class Kit:
    scenes: Path
    """Three scenes, named a, b and c, each of two photos and two held-out ones."""
    weights: Path
    """An untrained tiny network."""

    def scene(self, name="a", **options):
        return read_street_scene(self.scenes / name, **{"use_dsm": False, "tile_size_m": 100} | options)

    def splatter(self, weights=None):
        return Splatter(SplatterOptions(str(weights or self.weights), correct_poses=False, bfloat16=False), "cpu")


def random_encoder(size: NetworkSize) -> dict[str, torch.Tensor]:
    return {f"aggregator.patch_embed.{key}": tensor for key, tensor in Encoder(size).state_dict().items()}


def save_anysplat(path: Path, log_depth: float = 0.0) -> Path:
    """A random checkpoint of `TINY_VGGT`, with AnySplat's names. `log_depth` multiplies all its depths."""
    torch.manual_seed(0)
    network = CrossViewNetwork(TINY_VGGT)
    tensors = {key: tensor for key, tensor in network.state_dict().items() if network.is_backbone(key)}
    tensors["depth_head.scratch.output_conv2.2.weight"].normal_()
    tensors["depth_head.scratch.output_conv2.2.bias"].fill_(log_depth)
    save_file({f"encoder.{key}": tensor for key, tensor in (tensors | random_encoder(TINY_VGGT)).items()}, path)
    return path


@pytest.fixture(scope="session")
def kit(tmp_path_factory) -> Kit:
    return _kit_in(tmp_path_factory.getbasetemp() / "learning")


@cache
def _kit_in(folder: Path) -> Kit:
    town = generate_town(0)
    for seed, name in enumerate("abc"):
        write_street_scene(town, folder / "scenes" / name, seed, (48, 40), training=2, held_out=2, tile_pixel_m=3)
    torch.manual_seed(0)
    save_file(random_encoder(TINY), folder / "encoder.safetensors")
    save_weights(CrossViewNetwork(TINY), str(folder / "encoder.safetensors"), folder / "tiny.safetensors")
    return Kit(folder / "scenes", folder / "tiny.safetensors")
