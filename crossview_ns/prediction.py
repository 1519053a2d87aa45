"""One forward pass: the network's outputs become residuals over the priors, and those become Gaussians."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float, UInt8
from torch import Tensor
from torch.nn.functional import interpolate, pad

from crossview_ns import poses
from crossview_ns.inputs import HEIGHT_UNIT_M, TYPICAL_DEPTH_M, SceneInput
from crossview_ns.network.model import PHOTO_EXTRAS, SHAPE_CHANNELS, TILE_EXTRAS, CrossViewNetwork, NetworkOutput
from crossview_ns.precision import reduced_precision
from crossview_ns.priors import Assembly, PhotoPrior, PixelResiduals, Residuals, assemble
from geosplat.gaussians import SH_DC

_MOST_LOG_SCALE = 2.5
_MOST_LOG_DEPTH = 5.0
"""Soft bounds on the residuals. A few huge Gaussians would make every render slow."""
_OPACITY_GAIN = 4.0
"""Opacities start near 1, where a logit must move far to matter."""
_TRUST_GAIN = 2.0
_POSE_UNIT = 0.1


@dataclass(frozen=True, eq=False)
class Prediction:
    scene: SceneInput
    output: NetworkOutput
    pose_offsets: Float[Tensor, "photos 7"]
    """Where the camera head would put each camera. The residuals go a learned share of the way."""
    applied_offsets: Float[Tensor, "photos 7"]
    log_depth: Float[Tensor, "photos height width"]
    """The depth head's own estimate, in scene units. Here too the residuals go a learned share of the way."""
    residuals: Residuals
    assembly: Assembly

    @cached_property
    def parts(self) -> UInt8[Tensor, " n"]:
        """The `Part` of each of `assembly.combined`."""
        backdrop = len(self.scene.priors.backdrop)
        counts = torch.tensor([len(self.assembly.ground) - backdrop, backdrop, len(self.assembly.terrain)])
        return torch.repeat_interleave(counts).to(self.assembly.origins)


def predict(network: CrossViewNetwork, scene: SceneInput, bfloat16: bool = True) -> Prediction:
    with reduced_precision(scene.poses.device, bfloat16):
        output = network(scene.photos, scene.tile, scene.places_on_tile)
    absolute = network.size.absolute_geometry
    offsets = poses.offsets(scene.poses, output.poses) if absolute else _POSE_UNIT * output.poses[:, :7]
    applied = network.pose_trust * offsets

    trust, attributes = output.photos.attributes[:, 0], output.photos.attributes[:, PHOTO_EXTRAS:]
    estimate = output.photos.geometry + math.log(TYPICAL_DEPTH_M * scene.priors.units_per_m)
    share = (_TRUST_GAIN * trust).tanh()
    if absolute:
        prior, confidence, sky = _prior_depth(scene, estimate)
        estimate = estimate - _weighted_median((estimate - prior).detach(), (confidence + 1e-3) * (1 - sky))
        share = share + 1 - confidence
    towards = zip(scene.priors.photos, estimate, share, attributes, strict=True)
    photos = tuple(_changes(_depth_change(photo, own, part), rest) for photo, own, part, rest in towards)

    tile = walls = PixelResiduals()
    if output.tile and scene.tile and scene.priors.tile:
        doubt = 1 - scene.tile.hints[:, 1]
        height = output.tile.geometry * doubt * (HEIGHT_UNIT_M * scene.priors.units_per_m)
        extras, attributes = output.tile.attributes[0].tensor_split([TILE_EXTRAS])
        scales, opacity, colour, like_tile, like_wall = extras.split([3, 1, 3, 1, 1])
        to_wall = (scene.priors.tile.wall_rgb - scene.priors.tile.rgb).permute(2, 0, 1) / SH_DC
        to_wall = interpolate(to_wall[None], height.shape[1:], mode="bilinear", antialias=True)[0]
        colour = colour - like_tile * to_wall
        beyond = len(attributes) - SHAPE_CHANNELS - 3
        tile = _changes(height, attributes + pad(like_wall * to_wall, (0, 0, 0, 0, SHAPE_CHANNELS, beyond)))
        walls = PixelResiduals(None, _bounded(scales, _MOST_LOG_SCALE), None, _OPACITY_GAIN * opacity, colour)
    residuals = Residuals(photos, tile, walls, applied[:, :3], applied[:, 3:6] * scene.scale, applied[:, 6])
    return Prediction(scene, output, offsets, applied, estimate, residuals, assemble(scene.priors, residuals))


def _depth_change(photo: PhotoPrior, estimate: Tensor, share: Tensor) -> Float[Tensor, "1 height width"]:
    """On the photo's own pixels. On the heads' coarser ones, each edge of the prior would leave a halo."""
    estimate, share = interpolate(torch.stack([estimate, share])[None], photo.depth.shape, mode="bilinear")[0]
    return _bounded(share * ~photo.sky * (estimate - photo.depth.log()), _MOST_LOG_DEPTH)[None]


def _changes(geometry: Tensor, attributes: Tensor) -> PixelResiduals:
    scales, rotation, opacity = attributes[:SHAPE_CHANNELS].split([3, 3, 1])
    harmonics = attributes[SHAPE_CHANNELS:]
    return PixelResiduals(geometry, _bounded(scales, _MOST_LOG_SCALE), rotation, _OPACITY_GAIN * opacity, harmonics)


def _bounded(values: Tensor, limit: float) -> Tensor:
    return limit * (values / limit).tanh()


def _prior_depth(scene: SceneInput, like: Float[Tensor, "photos height width"]) -> tuple[Tensor, ...]:
    """The priors' log depth, confidence and sky, on the heads' pixels."""
    layers = [torch.stack([one.depth.log(), one.confidence, one.sky.float()])[None] for one in scene.priors.photos]
    return torch.cat([interpolate(one, like.shape[1:], mode="nearest-exact") for one in layers]).unbind(dim=1)


def _weighted_median(values: Tensor, weights: Tensor) -> Float[Tensor, ""]:
    ordered, order = values.flatten().sort()
    totals = weights.flatten()[order].cumsum(0)
    return ordered[torch.searchsorted(totals, totals[-1] / 2)]
