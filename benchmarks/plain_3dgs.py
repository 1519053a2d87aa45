"""The baseline: 3D Gaussian Splatting from sparse points, with its usual settings and gsplat's densification."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from gsplat import DefaultStrategy
from scipy.spatial import KDTree

from geosplat import metrics
from geosplat.capture import View
from geosplat.gaussians import SH_DC, Gaussians
from geosplat.render import photometric_loss, render
from geosplat.scene_folder import Points

_RATES = {"scales": 5e-3, "quats": 1e-3, "opacities": 5e-2, "features_dc": 2.5e-3, "features_rest": 2.5e-3 / 20}
_STEPS_PER_SCORE = 100


def gaussians_at(points: Points, sh_degree: int) -> Gaussians:
    """3DGS's start: faint balls as wide as the distance to their three neighbours."""
    count = len(points.xyz)
    spacing = np.sqrt(np.mean(KDTree(points.xyz).query(points.xyz, k=4)[0][:, 1:] ** 2, axis=1)).clip(min=1e-7)
    return Gaussians(
        torch.tensor(points.xyz),
        torch.tensor(np.log(spacing))[:, None].repeat(1, 3),
        torch.randn(count, 4, generator=torch.Generator().manual_seed(0)),
        torch.full((count, 1), 0.1).logit(),
        torch.tensor((points.rgb / 255 - 0.5) / SH_DC),
        torch.zeros(count, (sh_degree + 1) ** 2 - 1, 3),
    ).map(torch.Tensor.float)


def best_renders(
    training: Sequence[View], held_out: Sequence[View], points: Points, seconds: float, device: str
) -> tuple[list[np.ndarray], int, int]:
    """Train for this long, scoring aside. Return the held-out renders with the best PSNR, their step and the last."""
    torch.manual_seed(0)
    start = gaussians_at(points, sh_degree=3)
    parameters = {name: torch.nn.Parameter(values.to(device)) for name, values in start.attributes().items()}
    # 3DGS takes the scene's size from the cameras, but a few of them span far less than they see.
    everything = np.vstack([points.xyz, *(view.camera.position for view in training)])
    extent = 1.1 * float(np.percentile(np.linalg.norm(everything - np.median(points.xyz, axis=0), axis=1), 95))
    extent = max(extent, *(np.linalg.norm(view.camera.position - np.median(points.xyz, axis=0)) for view in training))
    rates = {"means": 1.6e-4 * extent, **_RATES}
    optimisers = {name: torch.optim.Adam([parameters[name]], rates[name], eps=1e-15, fused=True) for name in rates}
    strategy = DefaultStrategy()
    state = strategy.initialize_state(extent)
    photos = [torch.tensor(view.rgb, device=device) / 255 for view in training]
    masks = [None if view.mask is None else torch.tensor(view.mask, device=device) for view in training]
    background = torch.tensor(np.vstack([view.rgb[view.usable] for view in training]).mean(axis=0) / 255)

    best, spent, step = (-np.inf, [], 0), 0.0, 0
    while spent < seconds:
        began = time.perf_counter()
        for _ in range(_STEPS_PER_SCORE):
            step += 1
            camera = training[step % len(training)].camera
            rendering = render(Gaussians(**parameters), camera, background=background, sh_degree=step // 1000)
            info = {"means2d": rendering.centres_px, "gaussian_ids": rendering.gaussian_ids, "radii": None}
            info |= {"width": camera.width, "height": camera.height, "n_cameras": 1}
            strategy.step_pre_backward(parameters, optimisers, state, step, info)
            photometric_loss(rendering.rgb, photos[step % len(training)], mask=masks[step % len(training)]).backward()
            optimisers["means"].param_groups[0]["lr"] = rates["means"] * 0.01 ** min(step / 30_000, 1)
            for optimiser in optimisers.values():
                optimiser.step()
                optimiser.zero_grad()
            # Densifying disturbs the picture for a while, so the scores are taken just before it.
            scored = Gaussians(**parameters).map(lambda x: x.detach().clone()) if step % _STEPS_PER_SCORE == 0 else None
            strategy.step_post_backward(parameters, optimisers, state, step, info, packed=True)
        spent += time.perf_counter() - began
        renders = [metrics.to_8_bits(render(scored, view.camera, background=background).rgb) for view in held_out]
        psnr = np.mean([metrics.psnr(view.rgb, image) for view, image in zip(held_out, renders, strict=True)])
        best = max(best, (psnr, renders, step), key=lambda entry: entry[0])
    return best[1], best[2], step
