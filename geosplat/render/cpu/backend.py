"""The CPU kernels as differentiable PyTorch functions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geosplat.camera import Camera
from geosplat.errors import GeosplatError
from geosplat.gaussians import Gaussians
from geosplat.parallel import launch, worker_count
from geosplat.render.cpu import layout as at
from geosplat.render.cpu.binning import bin_splats
from geosplat.render.cpu.compositing import composite, composite_backward
from geosplat.render.cpu.layout import Bins, Cloud, Image, Lens
from geosplat.render.cpu.loss import l1_dssim
from geosplat.render.cpu.projection import cull, project, project_backward
from geosplat.render.rendering import Rendering

MAX_GAUSSIANS = 40_000_000
"""Kernels address a Gaussian's 45 harmonics with 32 bits."""


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().contiguous().numpy()


@dataclass(frozen=True)
class _Screen:
    """Gaussians, projected and sorted for one camera."""

    cloud: Cloud
    lens: Lens
    harmonics: int
    ids: np.ndarray
    splats: np.ndarray
    bins: Bins

    def recoloured(self, colours: Tensor | None) -> np.ndarray:
        if colours is None:
            return self.splats
        splats = self.splats.copy()
        splats[:, at.RED : at.DEPTH] = _array(colours)
        return splats


class _Composite(torch.autograd.Function):
    """Draws a `_Screen`, in its own colours or in others. The attributes and centres are inputs for their gradients."""

    @staticmethod
    def forward(
        context: Any, screen: _Screen, background: Tensor, colours: Tensor | None, centres: Tensor, *attributes: Tensor
    ) -> tuple[Tensor, ...]:
        size = (int(screen.lens.height), int(screen.lens.width))
        outputs = tuple(torch.empty(shape, dtype=torch.float32) for shape in ((*size, 3), size, size))
        image = Image(*map(_array, outputs))
        splats = screen.recoloured(colours)
        context.touched = launch(composite, splats, screen.bins, _array(background), image, worker_count())
        context.screen = screen
        # The screen shares the attributes' memory; saving them lets autograd notice a change before the backward pass.
        context.save_for_backward(colours, *outputs, *attributes)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        screen: _Screen = context.screen
        colours, *outputs = context.saved_tensors[:4]
        image, d_image = Image(*map(_array, outputs)), Image(*map(_array, d_outputs))
        splats = screen.recoloured(colours)
        sums = launch(composite_backward, splats, screen.bins, context.touched, image, d_image, worker_count())
        d_colours = d_background = None
        if colours is not None:
            d_colours = torch.from_numpy(sums[:, at.RED : at.DEPTH].copy())
            sums[:, at.RED : at.DEPTH] = 0
        if context.needs_input_grad[1]:
            d_background = torch.einsum("yxc,yx->c", d_outputs[0], 1 - outputs[2])
        gradients = [torch.zeros(attribute.shape, dtype=torch.float32) for attribute in screen.cloud]
        arguments = (screen.cloud, screen.lens, screen.harmonics, screen.ids, screen.splats, sums)
        d_centres = launch(project_backward, *arguments, Cloud(*map(_array, gradients)))
        return None, d_background, d_colours, torch.from_numpy(d_centres), *gradients


def render(
    gaussians: Gaussians, camera: Camera, background: Tensor, sh_degree: int, extras: Tensor | None
) -> Rendering:
    if len(gaussians) > MAX_GAUSSIANS:
        raise GeosplatError(f"The CPU renders at most {MAX_GAUSSIANS:,} Gaussians, not {len(gaussians):,}: use CUDA.")
    attributes = tuple(gaussians.attributes().values())
    cloud, lens, harmonics = Cloud(*map(_array, attributes)), Lens.of(camera), (sh_degree + 1) ** 2 - 1
    ids = launch(cull, cloud, lens)
    splats = launch(project, cloud, lens, harmonics, ids)
    bins = Bins(*launch(bin_splats, splats, int(camera.width), int(camera.height), worker_count()))
    screen = _Screen(cloud, lens, harmonics, ids, splats, bins)

    gaussian_ids = torch.from_numpy(ids).long()
    centres = torch.from_numpy(splats[:, :2]).requires_grad_(gaussians.means.requires_grad)
    rgb, weighted_depth, alpha = _Composite.apply(screen, background, None, centres, *attributes)
    extra_image = None
    if extras is not None:
        channels = extras.shape[1]
        triples = torch.nn.functional.pad(extras[gaussian_ids], (0, -channels % 3)).split(3, dim=1)
        images = [_Composite.apply(screen, torch.zeros(3), triple, centres, *attributes)[0] for triple in triples]
        extra_image = torch.cat(images, dim=-1)[..., :channels]
    return Rendering(rgb, alpha, weighted_depth, extra_image, gaussian_ids, centres)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rendered: Tensor, photo: Tensor, l1_weight: float, ssim_weight: float) -> Tensor:
        context.gradient = torch.empty(rendered.shape, dtype=torch.float32)
        arrays = map(_array, (rendered, photo, context.gradient))
        return torch.tensor(launch(l1_dssim, *arrays, l1_weight, ssim_weight, worker_count()), dtype=torch.float32)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        return context.gradient * d_loss, None, None, None


def photometric_loss(rendered: Tensor, photo: Tensor, ssim_weight: float) -> Tensor:
    return _Loss.apply(rendered, photo, 1.0 - ssim_weight, float(ssim_weight))
