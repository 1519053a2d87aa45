"""The CUDA back end: gsplat."""

import os
import shutil
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import torch
from gsplat import rasterization, spherical_harmonics
from pytorch_msssim import ssim
from torch import Tensor

from geosplat.camera import Camera
from geosplat.gaussians import Gaussians
from geosplat.memory import free_bytes
from geosplat.render.rendering import SSIM_WINDOW, Rendering

_BYTES_PER_BUILD_JOB = 4e9


@cache
def why_unusable() -> str | None:
    """Load gsplat's kernels, building them if need be, or give the reason why that fails."""
    if find_spec("gsplat.csrc") is None and shutil.which("nvcc") is None:
        return "gsplat needs nvcc on PATH to build its kernels (install the CUDA toolkit)"
    jobs = min(os.cpu_count() or 1, int(free_bytes(torch.device("cpu")) / _BYTES_PER_BUILD_JOB))
    os.environ.setdefault("MAX_JOBS", str(max(jobs, 1)))
    try:
        import_module("gsplat.cuda._backend")
    except (ImportError, OSError, RuntimeError) as error:
        return f"gsplat's kernels did not build ({str(error).partition(chr(10))[0][:200]})"
    return None


def render(
    gaussians: Gaussians, camera: Camera, background: Tensor, sh_degree: int, extras: Tensor | None
) -> Rendering:
    like = gaussians.means
    harmonics = (sh_degree + 1) ** 2 - 1
    with torch.no_grad():
        used = {**gaussians.attributes(), "features_rest": gaussians.features_rest[:, :harmonics]}
        finite = sum(attribute.flatten(1).sum(1) for attribute in used.values()).isfinite()  # type: ignore[union-attr]
        ids = (finite & gaussians.quats.any(1)).nonzero()[:, 0]
    if len(ids) < len(gaussians):
        gaussians, extras = gaussians[ids], None if extras is None else extras[ids]

    channels = 3 + (0 if extras is None else extras.shape[1])
    if len(ids) == 0:
        # gsplat launches no empty grid. The sum keeps the image attached to the graph.
        image = like.new_zeros(camera.height, camera.width, channels + 1) + gaussians.means.sum()
        alpha, centres = image[..., 0], gaussians.means[:, :2]
    else:
        coefficients = torch.cat([gaussians.features_dc[:, None], gaussians.features_rest[:, :harmonics]], dim=1)
        directions = gaussians.means - like.new_tensor(camera.position)
        colours = (spherical_harmonics(sh_degree, directions, coefficients) + 0.5).clamp_min(0)
        images, alphas, info = rasterization(
            gaussians.means,
            gaussians.quats,
            gaussians.scales.exp(),
            gaussians.opacities[:, 0].sigmoid(),
            colours if extras is None else torch.cat([colours, extras], dim=1),
            like.new_tensor(camera.camera_from_world)[None],
            like.new_tensor(camera.intrinsics)[None],
            camera.width,
            camera.height,
            packed=True,
            render_mode="RGB+D",
            camera_model="ortho" if camera.orthographic else "pinhole",
        )
        image, alpha, ids, centres = images[0], alphas[0, ..., 0], ids[info["gaussian_ids"]], info["means2d"]
    rgb = image[..., :3] + (1 - alpha[..., None]) * background
    return Rendering(rgb, alpha, image[..., channels], None if extras is None else image[..., 3:channels], ids, centres)


def photometric_loss(rendered: Tensor, photo: Tensor, ssim_weight: float) -> Tensor:
    planes = [image.permute(2, 0, 1)[None] for image in (rendered, photo)]
    dissimilarity = 1 - ssim(*planes, data_range=1.0, win_size=SSIM_WINDOW)
    return (1 - ssim_weight) * (rendered - photo).abs().mean() + ssim_weight * dissimilarity
