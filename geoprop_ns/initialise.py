"""From posed photos to the Gaussians that training starts with."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, UInt8

from geoprop_ns.augmentation import Augmenter, Inpainter
from geoprop_ns.budget import require_memory
from geoprop_ns.dense import reliable_gaussians
from geoprop_ns.exposure import relative_exposures
from geoprop_ns.extrapolation import Extrapolator
from geoprop_ns.horizon import Backdrop, find_sky
from geoprop_ns.map_fill import MapFill
from geoprop_ns.pseudo_cameras import pseudo_cameras
from geoprop_ns.surface import Surface
from geosplat.capture import Capture, View
from geosplat.depth.completion import complete_depth
from geosplat.depth.monocular import DepthPrior
from geosplat.depth.relief import Relief
from geosplat.depth.stereo import measure_depth
from geosplat.gaussians import Gaussians, Origin
from geosplat.progress import say, stage


@dataclass(frozen=True, eq=False)
class Start:
    gaussians: Gaussians
    """On the CPU, with those from photos first."""
    origins: UInt8[np.ndarray, "n"]
    exposures: Float[np.ndarray, "photos"]
    """The gain that takes the scene's colours to each photo's."""
    pixel_size: float
    """The length that a pixel typically spans."""


def initialise(
    capture: Capture,
    *,
    prior: DepthPrior | None = None,
    always_prior: bool = False,
    augment: bool = True,
    inpainter: Inpainter | None = None,
    device: torch.device | str = "cpu",
) -> Start:
    """HDD and then GVA, which renders on `device`. With no prior or inpainter, neither needs any weights."""
    with stage("Measuring depth by stereo"):
        relief = Relief.of(capture)
        require_memory(capture.views, relief, torch.device(device))
        depths = measure_depth(capture.views, relief)
        say(f"Stereo measured {np.mean([np.isfinite(depth).mean() for depth in depths]):.0%} of the pixels.")
    with stage("Building the dense cloud"):
        completed = [_complete(*pair, relief, prior, always_prior) for pair in zip(capture.views, depths, strict=True)]
        surfaces, helped = [surface for surface, _ in completed], sum(kept for _, kept in completed)
        if prior is not None:
            say(f"Monocular depth from {prior.name}: kept for {helped} photos, rejected for {len(surfaces) - helped}.")
        exposures = relative_exposures(surfaces)
        gaussians, origins = reliable_gaussians(surfaces, exposures)
    if augment:
        # A depth model has something to go by only in what a learned inpainter draws.
        lifts = prior if inpainter is not None and 2 * helped >= len(surfaces) else None
        with stage("Filling what no photo saw"):
            reliable = gaussians.map(lambda attribute: attribute.to(device))
            proposals, sources = _propose(capture, relief, surfaces, reliable, inpainter, lifts)
            say(f"Proposed {len(proposals):,} Gaussians, {np.sum(sources == Origin.MAP):,} of them from a map.")
        gaussians = Gaussians.concatenate([gaussians, proposals.map(torch.Tensor.cpu)])
        origins = np.concatenate([origins, sources])
    sizes = [view.camera.pixel_size(np.array(relief.typical_depth)) for view in capture.views]
    return Start(gaussians, origins, exposures, float(np.median(sizes)))


def _complete(
    view: View, depth: np.ndarray, relief: Relief, prior: DepthPrior | None, always_prior: bool
) -> tuple[Surface, bool]:
    # Smooth gradients match at any depth, so stereo has no say in the sky.
    frame, sky = relief.frame(view.camera), find_sky(view, relief.up)
    known, measured = np.where(sky, frame.far, depth), np.isfinite(depth) & ~sky
    completion = complete_depth(view.rgb, frame, known, prior, samples=relief.samples(frame), always=always_prior)
    return Surface(view, frame, completion.depth, measured), completion.prior_kept


def _propose(
    capture: Capture,
    relief: Relief,
    surfaces: list[Surface],
    reliable: Gaussians,
    inpainter: Inpainter | None,
    prior: DepthPrior | None,
) -> tuple[Gaussians, np.ndarray]:
    map_fill = MapFill.register(capture, relief.ground, reliable)
    for account in map_fill.surface.accounts if map_fill else ():
        say(account)
    backdrop = Backdrop.of(capture.views, relief.up)
    cameras = pseudo_cameras([view.camera for view in capture.views], relief, backdrop.sees_horizon)
    return Augmenter(surfaces, relief, inpainter or Extrapolator(backdrop), map_fill, prior).propose(reliable, cameras)
