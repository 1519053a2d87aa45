"""Levels of detail: ever fewer Gaussians that look the same from ever farther away."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.spatial.transform import Rotation

from geosplat.export.geometry import covariances
from geosplat.export.selection import widths
from geosplat.gaussians import Gaussians

_SCATTER_GAIN = 3.0
"""Matching moments would leave neighbours 3.5 sigmas apart, which shows as a grid. This makes it 2."""
_MOST_OPACITY = 0.98


@dataclass(frozen=True, eq=False)
class Level:
    gaussians: Gaussians
    cell: float
    """The side of the cubes within which the Gaussians of the level below were merged; 0 for the originals."""
    parents: Int[np.ndarray, "finer"] | None = None
    """Which of these each Gaussian of the level below became."""


def pyramid(gaussians: Gaussians, coarsest_count: int) -> list[Level]:
    """From the originals up to a level of at most `coarsest_count`."""
    levels = [Level(gaussians, 0.0)]
    cell = max(4 * float(np.percentile(widths(gaussians), 25)), 1e-6)
    while len(finer := levels[-1].gaussians) > coarsest_count:
        parents = _groups(finer, cell)
        if parents.max() < 0.7 * len(finer):
            levels.append(Level(_merged(finer, parents), cell, parents))
        cell *= 2
    return levels


def _from_covariances(
    covariance: Float[np.ndarray, "n 3 3"],
) -> tuple[Float[torch.Tensor, "n 3"], Float[torch.Tensor, "n 4"]]:
    """Logarithmic scales in rising order, and quaternions."""
    variances, axes = np.linalg.eigh(covariance)
    axes[:, :, 0] = np.cross(axes[:, :, 1], axes[:, :, 2])
    scales = 0.5 * np.log(np.maximum(variances, 1e-8 * variances[:, -1:] + 1e-30))
    return torch.from_numpy(scales).float(), torch.from_numpy(
        np.roll(Rotation.from_matrix(axes).as_quat(), 1, 1)
    ).float()


def _groups(gaussians: Gaussians, cell: float) -> Int[np.ndarray, "n"]:
    """Number the occupied cubes. A Gaussian too large for one stays alone."""
    means = gaussians.means.numpy()
    cubes = ((means - means.min(axis=0)) / cell).astype(np.int64)
    # Should these products wrap around, they still serve as a hash.
    keys = (cubes[:, 0] * 2_097_169 + cubes[:, 1]) * 2_097_211 + cubes[:, 2]
    keys = np.where(widths(gaussians) < 0.5 * cell, keys, -1 - np.arange(len(keys)))
    return np.unique(keys, return_inverse=True)[1]


def _merged(gaussians: Gaussians, parents: Int[np.ndarray, "n"]) -> Gaussians:
    """Each group keeps the light that it stops, its centre, its spread and its mean colour."""
    count = len(gaussians)
    masses = gaussians.opacities[:, 0].sigmoid().numpy().astype(np.float64) * _areas(gaussians.scales) + 1e-30
    totals = np.bincount(parents, masses)
    shares = csr_array((masses / totals[parents], (parents, np.arange(count))))

    def mean(values: np.ndarray) -> np.ndarray:
        return (shares @ values.reshape(count, values[0].size)).reshape(len(totals), *values.shape[1:])

    means = mean(gaussians.means.numpy())
    offsets = gaussians.means.numpy() - means[parents]
    scales, quats = _from_covariances(
        mean(covariances(gaussians) + _SCATTER_GAIN * offsets[:, :, None] * offsets[:, None])
    )
    opacities = torch.from_numpy(np.minimum(totals / _areas(scales), _MOST_OPACITY)).float().logit(1e-6)[:, None]
    dc, rest = (
        torch.from_numpy(mean(part.numpy())).float() for part in (gaussians.features_dc, gaussians.features_rest)
    )
    return Gaussians(torch.from_numpy(means).float(), scales, quats, opacities, dc, rest)


def _areas(scales: Float[torch.Tensor, "n 3"]) -> Float[np.ndarray, "n"]:
    """The product of the two largest standard deviations."""
    return (scales.sum(dim=1) - scales.amin(dim=1)).double().exp().numpy()
