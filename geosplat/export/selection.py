"""Which Gaussians belong on a map: not the faded ones, the sky or the far horizon."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from geosplat.errors import InputError
from geosplat.export.reconstruction import Reconstruction
from geosplat.gaussians import Gaussians, Origin

_LEAST_OPACITY = 0.02
_COARSEST_OVER_TYPICAL = 4.0
"""Gaussians grow with their distance from the cameras, so size tells the site from the horizon and the sky."""
_NEIGHBOURS = 24
_SAMPLES = 2000


def site_box(reconstruction: Reconstruction, with_map: bool) -> Float[np.ndarray, "2 3"]:
    """The lowest and highest corner, in the scene frame, of what the photos resolve, and perhaps of the map layers."""
    means, origins = reconstruction.gaussians.means.numpy(), reconstruction.origins.numpy()
    sizes, solid = widths(reconstruction.gaussians), _solid(reconstruction.gaussians)
    seen, mapped = solid & (origins <= Origin.ONE_PHOTO), solid & (origins == Origin.MAP)
    measured = solid & (origins == Origin.MEASURED)
    resolved = np.zeros(len(means), bool)
    if seen.any():
        # Either may mislead alone: most of what was seen can be sky, and all that was measured can be far away.
        typical = min(np.median(sizes[kind]) for kind in (seen, measured) if kind.any())
        resolved |= seen & (sizes <= _COARSEST_OVER_TYPICAL * typical)
    if with_map and mapped.any():
        resolved |= mapped & (sizes <= _COARSEST_OVER_TYPICAL * np.median(sizes[mapped]))
    if not resolved.any():
        remedy = "Add --include-inferred to use its map layers" if mapped.any() else "Export it as ply or spz"
        raise InputError(f"Nothing in this scene was seen in a photo, so there is no area to map. {remedy}.")
    box = np.stack([means[resolved].min(axis=0), means[resolved].max(axis=0)]).astype(np.float64)
    margin = np.median(sizes[resolved]) + 0.1 * np.ptp(box[:, :2], axis=0).max() * np.array([0, 0, 1])
    return box + np.stack([-margin, margin])


def within(reconstruction: Reconstruction, box: Float[np.ndarray, "2 3"], last: Origin) -> Reconstruction:
    """The solid Gaussians in a box, whose evidence is at least as good as `last`."""
    means = reconstruction.gaussians.means.numpy()
    inside = ((means >= box[0]) & (means <= box[1])).all(axis=1)
    return reconstruction.only(
        torch.from_numpy(inside & _solid(reconstruction.gaussians)) & (reconstruction.origins <= last)
    )


def require_measured(reconstruction: Reconstruction) -> None:
    if not (reconstruction.origins == Origin.MEASURED).any():
        raise InputError(
            "No height in this scene was measured, which takes overlapping photos from different places. "
            "Add --include-inferred for the heights that were inferred."
        )


def without_harmonics(reconstruction: Reconstruction) -> Reconstruction:
    """A light copy, for work that needs no view-dependent colour."""
    gaussians = reconstruction.gaussians
    return replace(reconstruction, gaussians=replace(gaussians, features_rest=gaussians.features_rest[:, :0]))


def widths(gaussians: Gaussians) -> Float[np.ndarray, "n"]:
    """The middle one of each Gaussian's standard deviations, which neither flatness nor a long axis changes."""
    a, b, c = gaussians.scales.numpy().T
    return np.exp(np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)))


def best_known(reconstruction: Reconstruction) -> Bool[np.ndarray, "n"]:
    """The Gaussians with the best evidence, and as many further kinds as it takes to make a tenth of all."""
    origins = reconstruction.origins.numpy()
    return origins <= np.percentile(origins, 10)


def typical_spacing(reconstruction: Reconstruction) -> float:
    """The distance between neighbours, seen from above, among the Gaussians with the best evidence."""
    best = best_known(reconstruction)
    plan = reconstruction.gaussians.means.numpy()[best, :2]
    least = float(np.median(widths(reconstruction.gaussians)[best]))
    if len(plan) <= _NEIGHBOURS:
        return least
    tree = KDTree(plan, leafsize=64, balanced_tree=False, compact_nodes=False)
    radii = tree.query(plan[:: len(plan) // _SAMPLES + 1], [_NEIGHBOURS + 1])[0]
    return max(least, float(np.median(radii) * np.sqrt(np.pi / _NEIGHBOURS)))


def _solid(gaussians: Gaussians) -> Bool[np.ndarray, "n"]:
    return (gaussians.opacities[:, 0].sigmoid() >= _LEAST_OPACITY).numpy()
