"""AGO: proposals held as residuals over the nearest reliable Gaussian."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from scipy.spatial import KDTree
from torch import Tensor, nn

from geosplat.gaussians import Gaussians, Origin
from geosplat.rows import take_rows

_MEAN_WEIGHT = 3e-4
_VARIANCE_WEIGHT = 1e-5
_COLOUR_SAMPLE = 2000


@dataclass(frozen=True, eq=False)
class Batch:
    """The rows that one step works on. The last three fields are places among `rows`."""

    rows: Int[Tensor, "rows"]
    shares: Float[Tensor, "anchored 1"]
    anchors: Int[Tensor, "anchored"]
    proposals: Int[Tensor, "some"]
    everything: Int[Tensor, "sample"]
    """An even sample of the whole scene."""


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
        shapes = {"means": [3], "scales": [3], "quats": [4], "opacities": [1], "features_dc": [3]}
        shapes["features_rest"] = [(sh_degree + 1) ** 2 - 1, 3]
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

    def forward(self, batch: Batch | None = None, harmonics: bool = True) -> Gaussians:
        """All the Gaussians, or a batch of them with sparse gradients; without `harmonics`, at degree 0."""
        anchors, shares = (self.anchors, self.shares) if batch is None else (batch.anchors, batch.shares)

        def summed(table: Tensor) -> Tensor:
            if table.shape[1] == 0:
                return table.new_zeros(len(table if batch is None else batch.rows), 0, 3)
            table = table if batch is None else take_rows(table, batch.rows)
            return _AddAnchors.apply(table, anchors, shares) if len(anchors) else table

        stored = Gaussians(**self.table)
        gaussians = (stored if harmonics else replace(stored, features_rest=stored.features_rest[:, :0])).map(summed)
        return replace(gaussians, means=gaussians.means * self.length_unit)

    def batch(self, in_view: Int[Tensor, "m"], turn: int, turns: int) -> Batch:
        """Some Gaussians with their anchors, and this turn's share of the proposals for the colour regulariser."""
        count, first, device = len(self.origins), len(self.origins) - len(self.anchors), self.anchors.device
        proposals = torch.arange(min(first + turn, count), count, turns, device=device)
        everything = torch.arange(0, count if len(proposals) else 0, count // _COLOUR_SAMPLE + 1, device=device)
        chosen = torch.zeros(count, dtype=torch.bool, device=device)
        chosen[torch.cat([in_view, proposals, everything])] = True
        anchors, shares = self.anchors[chosen[first:]], self.shares[chosen[first:]]
        chosen[anchors] = True
        rows = chosen.nonzero()[:, 0]
        places = (torch.searchsorted(rows, some) for some in (anchors, proposals, everything))
        return Batch(rows.int(), shares, *places)


def colour_regulariser(features_dc: Float[Tensor, "rows 3"], batch: Batch) -> Float[Tensor, ""]:
    """Draws the mean and variance of the proposals' colour toward those of all Gaussians, which it leaves alone."""
    if len(batch.proposals) < 2:
        return features_dc.new_zeros(())
    mean, variance = _moments(features_dc.gather(0, batch.proposals[:, None].expand(-1, 3)))
    overall_mean, overall_variance = _moments(features_dc.detach()[batch.everything])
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
