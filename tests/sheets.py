"""Level sheets of Gaussians whose every position is known."""

import numpy as np
import torch

from geosplat.camera import Camera
from geosplat.gaussians import Gaussians


def sheet(height, half_side=1.0, centre=(0.0, 0.0), opacity=0.9, count=41):
    steps = torch.linspace(-half_side, half_side, count)
    means = torch.cartesian_prod(steps + centre[0], steps + centre[1], torch.tensor([float(height)]))
    spacing = 2 * half_side / (count - 1)
    return Gaussians(
        means=means,
        scales=(spacing * torch.tensor([0.6, 0.6, 0.01])).log().repeat(len(means), 1),
        quats=torch.tensor([1.0, 0, 0, 0]).repeat(len(means), 1),
        opacities=torch.full((len(means), 1), opacity).logit(),
        features_dc=torch.zeros(len(means), 3),
        features_rest=torch.zeros(len(means), 0, 3),
    )


def labelled(*sheets_and_origins):
    """The Gaussians and origins of several (sheet, origin) pairs."""
    origins = [torch.full((len(part),), int(origin), dtype=torch.uint8) for part, origin in sheets_and_origins]
    return Gaussians.concatenate([part for part, _ in sheets_and_origins]), torch.cat(origins)


def looking_down(x, y, height=1.0):
    """Its picture spans `height` by 0.75 `height` of the ground at z = 0."""
    target, position = np.array([x, y, 0.0]), np.array([x, y, height])
    return Camera.looking_at(target, position, width=64, height=48, focal_px=64, up=(0, 1, 0))
