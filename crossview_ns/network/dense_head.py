"""The DPT head (Ranftl et al. 2021), in VGGT's variant: four rounds of tokens become one image."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import interpolate, layer_norm, relu

from crossview_ns.network.aggregator import SPECIAL_TOKENS
from crossview_ns.network.layers import frequencies, zeroed
from crossview_ns.network.sizes import NetworkSize


class DenseHead(nn.Module):
    def __init__(self, size: NetworkSize, hidden: int, outputs: int, *, hints: int, image_skip: bool) -> None:
        super().__init__()
        levels, features = size.head_levels, size.head_features
        self.norm = nn.LayerNorm(2 * size.width)
        self.projects = nn.ModuleList(nn.Conv2d(2 * size.width, level, 1) for level in levels)
        self.resize_layers = nn.ModuleList(
            [
                nn.ConvTranspose2d(levels[0], levels[0], 4, stride=4),
                nn.ConvTranspose2d(levels[1], levels[1], 2, stride=2),
                nn.Identity(),
                nn.Conv2d(levels[3], levels[3], 3, stride=2, padding=1),
            ]
        )
        self.scratch = nn.ModuleDict()
        for number, level in enumerate(levels, start=1):
            self.scratch[f"layer{number}_rn"] = nn.Conv2d(level, features, 3, padding=1, bias=False)
            self.scratch[f"refinenet{number}"] = _Fusion(features, has_skip=number < len(levels))
        half, kernel = features // 2, size.skip_kernel_px
        self.scratch["output_conv1"] = nn.Conv2d(features, half, 3, padding=1)
        activation = nn.Sequential(Steadied(), nn.ReLU()) if size.steadied_heads else nn.ReLU()
        self.scratch["output_conv2"] = nn.Sequential(
            nn.Conv2d(half, hidden, 3, padding=1), activation, nn.Conv2d(hidden, outputs, 1)
        )
        self.input_merger = nn.Sequential(nn.Conv2d(3, half, kernel, padding="same"), nn.ReLU()) if image_skip else None
        keep_signal(self)
        self.hint_merger = zeroed(nn.Conv2d(hints, half, 1))

    def forward(
        self,
        taps: Sequence[Float[Tensor, "images tokens twice_width"]],
        grid: Sequence[int],
        rgb: Float[Tensor, "images 3 height width"],
        hints: Float[Tensor, "images hints height width"],
        details: Sequence[Tensor] = (),
    ) -> Float[Tensor, "images outputs height width"]:
        """`details` are features of the image itself, to be added to the levels from the finest on."""
        aspect = grid[1] / grid[0]
        levels = []
        for index, tokens in enumerate(taps):
            patches = self.norm(tokens[:, SPECIAL_TOKENS:]).unflatten(1, grid).permute(0, 3, 1, 2)
            level = self.resize_layers[index](_with_position(self.projects[index](patches), aspect))
            if index < len(details):
                level = level + _resized(details[index], level.shape[2:])
            levels.append(self.scratch[f"layer{index + 1}_rn"](level))
        sizes = [(8 * grid[0], 8 * grid[1]), *(level.shape[2:] for level in levels)]
        fused = None
        for index in reversed(range(len(levels))):
            fused = self.scratch[f"refinenet{index + 1}"](fused, levels[index], sizes[index])
        features = _resized(self.scratch["output_conv1"](fused), rgb.shape[2:]) + self.hint_merger(hints)
        if self.input_merger is not None:
            features = features + self.input_merger(rgb)
        return self.scratch["output_conv2"](_with_position(features, aspect)).float()


@torch.no_grad()
def keep_signal(module: nn.Module) -> None:
    """Start the convolutions so that the signal neither grows nor, as by default, shrinks at every layer."""
    for name, layer in module.named_modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            layer.weight *= 0.3 if name.endswith(".conv2") else 1


class Steadied(nn.Module):
    """Gives each pixel's features one size. Before a layer that starts at zero they would grow until its every step of
    training shook the output."""

    def forward(self, features: Float[Tensor, "images channels rows columns"]) -> Tensor:
        return 2 * layer_norm(features.movedim(1, -1), features.shape[1:2]).movedim(-1, 1)


class ResidualUnit(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(features, features, 3, padding=1)
        self.conv2 = nn.Conv2d(features, features, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        # VGGT rectifies in place, so its weights expect the shortcut to be rectified too.
        features = relu(features)
        return features + self.conv2(relu(self.conv1(features)))


class _Fusion(nn.Module):
    def __init__(self, features: int, has_skip: bool) -> None:
        super().__init__()
        self.out_conv = nn.Conv2d(features, features, 1)
        if has_skip:
            self.resConfUnit1 = ResidualUnit(features)
        self.resConfUnit2 = ResidualUnit(features)

    def forward(self, coarser: Tensor | None, level: Tensor, size: Sequence[int]) -> Tensor:
        features = level if coarser is None else coarser + self.resConfUnit1(level)
        # A 1 × 1 convolution commutes with upsampling, and has a quarter of the pixels before it.
        return _resized(self.out_conv(self.resConfUnit2(features)), size)


def _resized(features: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(features.shape[2:]) == tuple(size):
        return features
    return interpolate(features, tuple(size), mode="bilinear", align_corners=True)


def _with_position(features: Float[Tensor, "images channels rows columns"], aspect: float) -> Tensor:
    channels, rows, columns = features.shape[1:]

    def code(count: int, half_span: float) -> Tensor:
        centres = ((2 * torch.arange(count, device=features.device) + 1) / count - 1) * half_span
        angles = centres[:, None] * frequencies(channels // 4, features.device)
        return 0.1 * torch.cat([angles.sin(), angles.cos()], dim=-1).to(features.dtype)

    diagonal = math.hypot(aspect, 1)
    across, down = code(columns, aspect / diagonal), code(rows, 1 / diagonal)
    return features + torch.cat(torch.broadcast_tensors(across[None], down[:, None]), dim=-1).permute(2, 0, 1)
