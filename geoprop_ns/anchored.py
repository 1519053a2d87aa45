"""AGO: proposals held as residuals over the nearest reliable Gaussian."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from scipy.spatial import KDTree
from torch import Tensor, nn

from geosplat.gaussians import Gaussians, Origin

_MEAN_WEIGHT = 3e-4
_VARIANCE_WEIGHT = 1e-5


class _AddAnchors(torch.autograd.Function):
    """Adds a share of an anchor's row to each of the last rows. Slicing would copy the table thrice."""

    @staticmethod
    def forward(context: Any, table: Tensor, anchors: Tensor, shares: Tensor) -> Tensor:
        context.save_for_backward(anchors, shares)
        summed = table.clone()
        summed.flatten(1)[len(table) - len(anchors) :].addcmul_(table.flatten(1).index_select(0, anchors), shares)
        return summed

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        anchors, shares = context.saved_tensors
        own = gradient[len(gradient) - len(anchors) :].flatten(1) * shares
        return gradient.flatten(1).scatter_add(0, anchors[:, None].expand_as(own), own).view_as(gradient), None, None


class AnchoredGaussians(nn.Module):
    """Trainable Gaussians. The reliable ones come first; each later row holds a residual, added before activation."""

    origins: UInt8[Tensor, "n"]
    anchors: Int[Tensor, "anchored"]
    """The anchor of each of the last rows."""
    shares: Float[Tensor, "anchored 1"]
    """How much of it each adds."""
    length_unit: Float[Tensor, ""]
    """Positions are stored in this unit, a typical pixel's size, so that one learning rate suits every scene."""

    def __init__(self, sh_degree: int) -> None:
        super().__init__()
        shapes = {"means": (3,), "scales": (3,), "quats": (4,), "opacities": (1,), "features_dc": (3,)}
        shapes["features_rest"] = ((sh_degree + 1) ** 2 - 1, 3)
        self.table = nn.ParameterDict({name: nn.Parameter(torch.zeros(0, *shape)) for name, shape in shapes.items()})
        self.register_buffer("origins", torch.zeros(0, dtype=torch.uint8))
        self.register_buffer("anchors", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("shares", torch.zeros(0, 1))
        self.register_buffer("length_unit", torch.ones(()))

    @torch.no_grad()
    def start_from(self, gaussians: Gaussians, origins: UInt8[Tensor, "n"], length_unit: float, reach: float) -> None:
        """Hold these Gaussians, given on the CPU with those from photos first. Missing harmonics start at zero.

        A proposal's share of its anchor falls by e for every `reach` length units between them. Infinity gives the
        paper's whole share, and 0 anchors nothing.
        """
        missing = self.table["features_rest"].shape[1] - gaussians.features_rest.shape[1]
        rest = nn.functional.pad(gaussians.features_rest, (0, 0, 0, missing))
        gaussians = replace(gaussians, means=gaussians.means / length_unit, features_rest=rest)
        first = int((origins <= Origin.ONE_PHOTO).sum()) if reach > 0 else len(gaussians)
        anchors = torch.from_numpy(_nearest(gaussians.means[:first].numpy(), gaussians.means[first:].numpy()))
        distances = (gaussians.means[first:] - gaussians.means[anchors]).norm(dim=1, keepdim=True)
        # The floor keeps products with the shares clear of slow subnormal numbers.
        shares = torch.exp(-distances / reach).clamp_min(1e-6)
        device = self.length_unit.device
        for name, values in gaussians.attributes().items():
            self.table[name].data = _AddAnchors.apply(values, anchors, -shares).to(device)
        self.origins, self.anchors, self.shares = origins.to(device), anchors.to(device), shares.to(device)
        self.length_unit.fill_(length_unit)

    def forward(self) -> Gaussians:
        def summed(table: Tensor) -> Tensor:
            return _AddAnchors.apply(table, self.anchors, self.shares) if table.numel() and len(self.anchors) else table

        gaussians = Gaussians(**self.table).map(summed)
        return replace(gaussians, means=gaussians.means * self.length_unit)

    def colour_regulariser(self, features_dc: Float[Tensor, "n 3"]) -> Float[Tensor, ""]:
        """Draws the mean and variance of the anchored Gaussians' colour toward those of all, which it leaves alone."""
        if len(self.anchors) < 2:
            return features_dc.new_zeros(())
        mean, variance = _moments(features_dc[-len(self.anchors) :])
        overall_mean, overall_variance = _moments(features_dc.detach())
        mse = nn.functional.mse_loss
        return _MEAN_WEIGHT * mse(mean, overall_mean) + _VARIANCE_WEIGHT * mse(variance, overall_variance)


def _moments(colours: Float[Tensor, "n 3"]) -> tuple[Tensor, Tensor]:
    # Products with a vector are many times faster on the CPU than reductions down three columns.
    share = colours.new_full((len(colours),), 1 / len(colours))
    mean = share @ colours
    return mean, share @ colours.square() - mean.square()


def _nearest(points: Float[np.ndarray, "n 3"], queries: Float[np.ndarray, "m 3"]) -> Int[np.ndarray, "m"]:
    """The nearest point: exactly within a few units, and beyond that among ever fewer of them.

    From far away, much of a surface is about equally near, and an exact search would visit all of that.
    """
    nearest, left, stride, reach = np.zeros(len(queries), np.int64), np.arange(len(queries)), 1, 4.0
    while len(left):
        sample = points[::stride]
        tree = KDTree(sample, balanced_tree=False, compact_nodes=False)
        distances, found = tree.query(queries[left], distance_upper_bound=reach if len(sample) > 300 else np.inf)
        nearest[left] = found * stride
        left, stride, reach = left[np.isinf(distances)], stride * 13, reach * 6
    return nearest
