"""Every loss of the paper. Each is active when its weight is positive and its labels exist."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import interpolate, smooth_l1_loss

from crossview_ns import poses
from crossview_ns.inputs import HEIGHT_UNIT_M
from crossview_ns.options import LossWeights
from crossview_ns.parts import Part
from crossview_ns.precision import reduced_precision
from crossview_ns.prediction import Prediction
from crossview_ns.priors import predicted_depth, predicted_height
from geosplat.camera import Camera
from geosplat.gaussians import Gaussians
from geosplat.metrics import LPIPS_MIN_SIDE_PX
from geosplat.render import render

_FAR_M = 300.0
"""Sky that lies beyond this is far enough, and a true depth beyond it is no label."""
_POSE_TOLERANCE = 0.05
"""Below this the camera loss is quadratic, or its gradient would drown the colours' in the shared layers."""
_OTHERS_PER_STEP = 4
"""A render costs far less than the network's pass."""


@dataclass(frozen=True, eq=False)
class Target:
    """A photo to compare renders with."""

    camera: Camera
    rgb: Float[Tensor, "height width 3"]
    usable: Bool[Tensor, "height width"]
    sky: Bool[Tensor, "height width"] | None = None
    depth: Float[Tensor, "height width"] | None = None
    """NaN or infinite where unknown."""


@dataclass(frozen=True, eq=False)
class Labels:
    inputs: tuple[Target, ...]
    """The photos that the network sees, in order, with their true cameras."""
    others: tuple[Target, ...]
    height: Float[Tensor, "rows columns"] | None = None
    """The true z of each pixel of the tile, NaN where unknown."""


def confidence_weighted(error: Tensor, confidence: Tensor, alpha: float) -> Float[Tensor, ""]:
    """The mean of C |error| − α log C, over the finite errors."""
    known = error.isfinite()
    return _mean(confidence * error.where(known, 0).abs() - alpha * confidence.log(), known)


def _roughness(error: Float[Tensor, "height width"]) -> Float[Tensor, ""]:
    """How much an error changes from pixel to pixel, at several scales. Ripples in depth make straight walls wavy."""
    steps = [error[::stride, ::stride].diff(dim=axis) for stride in (1, 2, 4, 8) for axis in (0, 1)]
    return torch.stack([_mean(step.nan_to_num().abs(), step.isfinite()) for step in steps]).mean()


def losses(
    prediction: Prediction,
    labels: Labels,
    weights: LossWeights,
    random: np.random.Generator,
    lpips: torch.nn.Module | None = None,
) -> dict[str, Tensor]:
    """The weighted terms. Those that need a render draw one input photo and a few others at random."""
    terms = _label_terms(prediction, labels, weights) | _rendered_terms(prediction, labels, weights, random, lpips)
    return {name: weight * term for name, term in terms.items() if (weight := getattr(weights, name)) > 0}


def _label_terms(prediction: Prediction, labels: Labels, weights: LossWeights) -> dict[str, Tensor]:
    scene, output, residuals = prediction.scene, prediction.output, prediction.residuals
    priors, far = scene.priors, _FAR_M * scene.priors.units_per_m
    assert residuals.photos is not None
    true_poses = poses.encode([target.camera for target in labels.inputs], priors.photos[0].camera, scene.scale)
    true_offsets = poses.offsets(scene.poses, true_poses.to(scene.poses))
    estimates = torch.stack([prediction.pose_offsets, prediction.applied_offsets])
    terms = {"camera": [smooth_l1_loss(estimates, true_offsets.expand_as(estimates), beta=_POSE_TOLERANCE)]}

    opacities = prediction.assembly.ground.opacities[:, 0].sigmoid()
    start = 0
    for index, (photo, target) in enumerate(zip(priors.photos, labels.inputs, strict=True)):
        depth = predicted_depth(photo, residuals.photos[index])
        if target.depth is not None:
            # The paper divides by the shared scale, which would leave a street's far end to outweigh all else.
            truth = target.depth.where(target.depth < far, torch.nan).log()
            errors = torch.stack([_like(prediction.log_depth[index], depth), depth.log()]) - truth
            confidence = _like(output.photos.confidence[index], depth)
            terms.setdefault("depth", []).append(confidence_weighted(errors, confidence, weights.confidence_alpha))
            terms.setdefault("depth_slope", []).append(_roughness(errors[1]))
        else:
            drift = (depth / photo.depth).log().square()
            terms.setdefault("prior_depth", []).append((photo.confidence * drift).mean())
        sky = photo.sky if target.sky is None else target.sky
        if sky.any():
            columns, rows = photo.patches[:, :2].long().unbind(-1)
            clearness = 1 - opacities[start : start + len(rows)]
            terms.setdefault("sky_depth", []).append(((far / depth).log().relu() * sky).mean())
            terms.setdefault("sky_opacity", []).append(_mean(clearness, sky[rows, columns]))
        start += len(photo.patches)
    if priors.tile and output.tile and labels.height is not None:
        error = (predicted_height(priors.tile, residuals.tile) - labels.height) / (HEIGHT_UNIT_M * priors.units_per_m)
        confidence = _like(output.tile.confidence[0], error)
        terms["height"] = [confidence_weighted(error, confidence, weights.confidence_alpha)]
    return {name: torch.stack(values).mean() for name, values in terms.items()}


def _rendered_terms(
    prediction: Prediction,
    labels: Labels,
    weights: LossWeights,
    random: np.random.Generator,
    lpips: torch.nn.Module | None,
) -> dict[str, Tensor]:
    priors, assembly = prediction.scene.priors, prediction.assembly
    assert prediction.residuals.photos is not None
    index = int(random.integers(len(labels.inputs)))
    seen, photo = labels.inputs[index], priors.photos[index]
    others = [labels.others[chosen] for chosen in random.permutation(len(labels.others))[:_OTHERS_PER_STEP]] or [seen]
    novel = others[0]
    background, combined = seen.rgb.mean(dim=(0, 1)), assembly.combined
    terms, pairs = {}, []

    if weights.ground_colour > 0 or weights.consistency > 0:
        ground = render(assembly.ground, seen.camera, background=background)
        terms["ground_colour"] = _squared_error(ground.rgb, seen.rgb, seen.usable)
        depth = predicted_depth(photo, prediction.residuals.photos[index])
        drawn = (ground.alpha > 0.5) & ~photo.sky & seen.usable
        terms["consistency"] = _mean((ground.depth.where(drawn, 1) / depth).log().abs(), drawn)
        pairs += [(ground.rgb, seen)] * (weights.ground_colour > 0)
    if weights.combined_colour > 0:
        renders = [render(combined, other.camera, background=background).rgb for other in others]
        errors = [_squared_error(rgb, other.rgb, other.usable) for rgb, other in zip(renders, others, strict=True)]
        terms["combined_colour"] = torch.stack(errors).mean()
        pairs.append((renders[0], novel))
    if priors.tile and weights.satellite_colour > 0:
        target = seen if random.random() < 0.5 else novel
        sky = photo.sky if target is seen and seen.sky is None else target.sky
        terrain = Gaussians.concatenate(
            [assembly.ground[len(assembly.ground) - len(priors.backdrop) :], assembly.terrain]
        )
        rgb = render(terrain, target.camera, background=background).rgb
        terms["satellite_colour"] = _squared_error(rgb, target.rgb, target.usable & (True if sky is None else ~sky))
    if priors.tile and weights.orthographic > 0:
        rgb = render(combined[_under_the_sky(prediction)], priors.tile.camera, background=background).rgb
        terms["orthographic"] = _squared_error(rgb, priors.tile.rgb, priors.tile.valid)
    if lpips is not None and weights.perceptual > 0:
        crops = [_crops(rgb, target, weights.perceptual_crop_px, random) for rgb, target in pairs]
        if crops := [pair for pair in crops if min(pair.shape[2:]) >= LPIPS_MIN_SIDE_PX]:
            with reduced_precision(background.device):
                distances = [lpips(pair[:1], pair[1:].detach(), normalize=True) for pair in crops]
            terms["perceptual"] = torch.stack(distances).float().sum()
    return terms


def _under_the_sky(prediction: Prediction) -> Bool[Tensor, " n"]:
    """The Gaussians that a satellite would see: neither the photos' sky nor the backdrop."""
    photos = prediction.scene.priors.photos
    sky = torch.cat([photo.sky[photo.patches[:, 1].long(), photo.patches[:, 0].long()] for photo in photos])
    kept = prediction.parts != Part.BACKDROP
    kept[: len(sky)] = ~sky
    return kept


def _crops(rgb: Tensor, target: Target, side_px: int, random: np.random.Generator) -> Float[Tensor, "2 3 rows columns"]:
    top, left = (int(random.integers(max(side - side_px, 0) + 1)) for side in rgb.shape[:2])
    pair = torch.stack([rgb.where(target.usable[..., None], target.rgb), target.rgb])
    return pair[:, top : top + side_px, left : left + side_px].permute(0, 3, 1, 2)


def _squared_error(rendered: Tensor, photo: Tensor, where: Tensor) -> Tensor:
    return _mean((rendered - photo).square().mean(dim=-1), where)


def _mean(values: Tensor, where: Tensor) -> Tensor:
    return values.where(where, 0).sum() / where.sum().clamp_min(1)


def _like(image: Tensor, other: Tensor) -> Tensor:
    return interpolate(image[None, None], other.shape, mode="bilinear")[0, 0]
