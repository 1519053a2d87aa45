"""Refusing at the start a scene that would run out of memory later."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from geosplat import memory
from geosplat.capture import View
from geosplat.depth.relief import Relief
from geosplat.errors import InputError
from geosplat.render.cpu.backend import MAX_GAUSSIANS

# Measured peaks, beyond what the process holds by the time of this check.
_BYTES_PER_PIXEL = 25
_BYTES_PER_GAUSSIAN = 400
_BYTES_PER_PIXEL_IN_VIEW = 1000
_REPEATED_SHARE = 0.25
"""Of the pixels that show ground which another photo covers, about this many get a Gaussian all the same."""
_GRID = 12


def require_memory(views: Sequence[View], relief: Relief, device: torch.device) -> None:
    """Raise, naming a working size that would fit, unless this scene does."""
    pixels = np.array([view.camera.width * view.camera.height for view in views], float)
    gaussians = pixels @ (_REPEATED_SHARE + (1 - _REPEATED_SHARE) * _own_shares(views, relief))
    training = _BYTES_PER_GAUSSIAN * gaussians + _BYTES_PER_PIXEL_IN_VIEW * pixels.max()
    for place, needed in ((torch.device("cpu"), training + _BYTES_PER_PIXEL * pixels.sum()), (device, training)):
        free = memory.free_bytes(place)
        if device.type == "cpu":
            free = min(free, needed * MAX_GAUSSIANS / gaussians)
        if needed > free:
            side = max(max(view.camera.width, view.camera.height) for view in views) * math.sqrt(0.9 * free / needed)
            raise InputError(
                f"These {len(views)} photos need about {memory.amount(needed)} of {place.type.upper()} memory, and "
                f"{memory.amount(free)} can be used. End the command with `aerial-data --max-image-size {int(side)}` "
                "(or `satellite-data` with that option), or train on fewer photos."
            )


def _own_shares(views: Sequence[View], relief: Relief) -> np.ndarray:
    """Each photo's share of the ground that it shows, where ground is split evenly among the photos that show it."""
    frames = [relief.frame(view.camera).resized(_GRID, _GRID) for view in views]
    ground = np.array([f.camera.unproject(f.camera.pixel_centres(), f.depth(np.zeros((_GRID, _GRID)))) for f in frames])
    sightings = sum(view.camera.contains(*view.camera.project(ground)) for view in views)
    return (1 / np.maximum(sightings, 1)).mean(axis=(1, 2))
