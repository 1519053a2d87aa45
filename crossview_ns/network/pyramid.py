"""A small convolutional encoder, which gives the dense heads the detail that a frozen DINOv2's patches lack."""

from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor, nn

from crossview_ns.network.dense_head import ResidualUnit, keep_signal


class Pyramid(nn.Module):
    """Each level halves the resolution of the one before."""

    def __init__(self, hints: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(nn.Conv2d(before, width, 4, stride=2, padding=1), ResidualUnit(width))
            for before, width in pairwise((3 + hints, *widths))
        )
        keep_signal(self)

    def forward(
        self, rgb: Float[Tensor, "images 3 height width"], hints: Float[Tensor, "images hints height width"]
    ) -> list[Tensor]:
        features = [torch.cat([4 * (rgb - 0.4), hints], dim=1)]
        for level in self.levels:
            features.append(level(features[-1]))
        return features[1:]
