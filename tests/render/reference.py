"""The renderer restated in a page of float64 PyTorch, on gsplat's own projection and harmonics."""

import torch
from gsplat.cuda._torch_impl import _fully_fused_projection, _quat_scale_to_covar_preci, _spherical_harmonics


def project(gaussians, camera):
    """Centres, depths and inverse covariances (xx, xy, yy)."""
    covariances, _ = _quat_scale_to_covar_preci(gaussians.quats, gaussians.scales.exp(), compute_preci=False)
    _, centres, depths, conics, _ = _fully_fused_projection(
        gaussians.means,
        covariances,
        torch.tensor(camera.camera_from_world)[None],
        torch.tensor(camera.intrinsics)[None],
        camera.width,
        camera.height,
        camera_model="ortho" if camera.orthographic else "pinhole",
    )
    return centres[0], depths[0], conics[0]


def colours(gaussians, camera):
    coefficients = torch.cat([gaussians.features_dc[:, None], gaussians.features_rest], dim=1)
    directions = gaussians.means - torch.tensor(camera.position)
    return (_spherical_harmonics(gaussians.sh_degree, directions, coefficients) + 0.5).clamp_min(0)


def render(gaussians, camera, background, extras):
    """Colour, alpha, weighted depth and extras, stacked along the last axis; and the centres."""
    centres, depths, conics = project(gaussians, camera)
    dx, dy = (torch.tensor(camera.pixel_centres())[:, :, None] - centres).unbind(-1)
    power = 0.5 * (conics[:, 0] * dx**2 + conics[:, 2] * dy**2) + conics[:, 1] * dx * dy
    alpha = (gaussians.opacities[:, 0].sigmoid() * torch.exp(-power)).clamp_max(0.999)
    order = depths.argsort(stable=True)
    alpha = torch.where((alpha >= 1 / 255) & (depths > 0.01), alpha, 0)[..., order]
    after = torch.cumprod(1 - alpha, dim=-1)
    weights = torch.where(after > 1e-4, after / (1 - alpha) * alpha, 0)
    channels = torch.cat([colours(gaussians, camera), torch.ones_like(depths)[:, None], depths[:, None], extras], dim=1)
    image = weights @ channels[order]
    return torch.cat([image[..., :3] + (1 - image[..., 3:4]) * background, image[..., 3:]], dim=-1), centres
