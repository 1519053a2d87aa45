"""Checks arguments and picks the back end. Each is imported on first use, which keeps the plugin's import light."""

from importlib import import_module
from types import ModuleType

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.gaussians import Gaussians
from geosplat.progress import say
from geosplat.render.rendering import SSIM_WINDOW, Rendering


def _back_end(tensor: Tensor) -> ModuleType:
    return import_module("geosplat.render.cuda" if tensor.is_cuda else "geosplat.render.cpu.backend")


def usable_device(requested: str) -> str:
    """ "cuda" if it is requested and works, and otherwise "cpu"."""
    if not requested.startswith("cuda") or not torch.cuda.is_available():
        return "cpu"
    reason = import_module("geosplat.render.cuda").why_unusable()
    if reason is not None:
        say(f"Using the CPU although there is a GPU: {reason}.")
    return "cuda" if reason is None else "cpu"


def render(
    gaussians: Gaussians,
    camera: Camera,
    *,
    background: Float[Tensor, "3"] | None = None,
    sh_degree: int | None = None,
    extras: Float[Tensor, "n channels"] | None = None,
) -> Rendering:
    """Draw Gaussians on the device that holds them. Safe to call from several threads.

    Gaussians with a non-finite attribute, or nearer than 0.01, are left out and get no gradient.

    Args:
        background: Black by default.
        sh_degree: The highest degree of harmonics to use; all by default.
        extras: Further values for each Gaussian, composited like colour.
    """
    count = len(gaussians)
    harmonics = (gaussians.sh_degree + 1) ** 2 - 1
    expected = [(count, 3), (count, 3), (count, 4), (count, 1), (count, 3), (count, min(harmonics, 15), 3)]
    for (name, attribute), shape in zip(gaussians.attributes().items(), expected, strict=True):
        if attribute.shape != shape:
            raise ValueError(f"{name} has shape {tuple(attribute.shape)}, not {shape}")
    if extras is not None and (extras.ndim != 2 or len(extras) != count or extras.shape[1] == 0):
        raise ValueError(f"extras has shape {tuple(extras.shape)}, not ({count}, channels)")
    if background is not None and background.shape != (3,):
        raise ValueError(f"background has shape {tuple(background.shape)}, not (3,)")
    degree = gaussians.sh_degree if sh_degree is None else max(0, min(sh_degree, gaussians.sh_degree))
    background = gaussians.means.new_zeros(3) if background is None else background.to(gaussians.means)
    return _back_end(gaussians.means).render(gaussians, camera, background, degree, extras)


def photometric_loss(
    rendered: Float[Tensor, "height width 3"],
    photo: Float[Tensor, "height width 3"],
    ssim_weight: float = 0.2,
    mask: Bool[Tensor, "height width"] | None = None,
) -> Float[Tensor, ""]:
    """3DGS's loss, (1 - w) L1 + w (1 - SSIM), differentiable in `rendered`. Pixels outside `mask` count as perfect."""
    if rendered.shape != photo.shape or rendered.shape[2:] != (3,):
        raise ValueError(f"cannot compare images of shapes {tuple(rendered.shape)} and {tuple(photo.shape)}")
    if min(photo.shape[:2]) < SSIM_WINDOW:
        raise InputError(f"Training images must be at least {SSIM_WINDOW} pixels on each side: use larger ones.")
    if mask is not None:
        rendered = torch.where(mask[..., None], rendered, photo)
    return _back_end(rendered).photometric_loss(rendered, photo.detach(), ssim_weight)
