"""Refusing at the start a scene or a training run that would run out of memory later."""

import math

import torch

from crossview_ns.options import SplatterOptions
from geosplat import memory
from geosplat.capture import Capture
from geosplat.errors import InputError

# Estimated peaks beyond what the process already holds, for a scene in which every pixel becomes a Gaussian.
_BYTES_PER_PHOTO_PIXEL = 300
_BYTES_PER_TILE_PIXEL = 1200
_COPIES_IN_TRAINING = 3
"""Of each parameter: its gradient and two moments."""


def require_memory_to_splat(capture: Capture, options: SplatterOptions, device: torch.device) -> None:
    """Raise, naming working sizes that would fit, unless these do."""
    sizes = [(view.camera.width, view.camera.height) for view in capture.views]
    needed = _BYTES_PER_PHOTO_PIXEL * sum(_pixels(size, options.photo_side_px) for size in sizes)
    photo_px, tile_px = min(max(map(max, sizes)), options.photo_side_px), options.tile_side_px
    if layer := capture.maps.imagery or capture.maps.heights:
        needed += _BYTES_PER_TILE_PIXEL * _pixels((layer.grid.width, layer.grid.height), tile_px)
        tile_px = min(max(layer.grid.width, layer.grid.height), tile_px)
    free = min(memory.free_bytes(place) for place in (torch.device("cpu"), device))
    if needed > free:
        zoom = math.sqrt(0.9 * free / needed)
        raise InputError(
            f"These {len(sizes)} photos and their tile need about {memory.amount(needed)} of memory, and "
            f"{memory.amount(free)} can be used. Give `--photo-side-px {int(zoom * photo_px)} --tile-side-px "
            f"{int(zoom * tile_px)}` (in ns-train, after `--pipeline.model.splatter.`), or use fewer photos."
        )


def require_memory_to_train(network: torch.nn.Module, device: torch.device) -> None:
    """Raise unless the gradients and the optimiser's state fit. A step's activations are not counted."""
    needed = _COPIES_IN_TRAINING * sum(parameter.nbytes for parameter in network.parameters())
    if needed > (free := memory.free_bytes(device)):
        raise InputError(
            f"Training this network needs over {memory.amount(needed)} of {device.type.upper()} memory, and "
            f"{memory.amount(free)} can be used. Train the small size: `ns-train crossview-splatter`, without "
            "`--pipeline.model.splatter.weights`."
        )


def _pixels(size: tuple[int, int], longest_side_px: int) -> float:
    return size[0] * size[1] * min(longest_side_px / max(size), 1) ** 2
