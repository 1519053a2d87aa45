"""The whole trainable network: encoded images and hints from the priors go in, and corrections come out."""

from dataclasses import dataclass, replace
from typing import cast

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate, pixel_shuffle

from crossview_ns.network.aggregator import Aggregated, Aggregator
from crossview_ns.network.camera_head import CameraHead
from crossview_ns.network.dense_head import DenseHead
from crossview_ns.network.layers import zeroed
from crossview_ns.network.pyramid import Pyramid
from crossview_ns.network.sizes import NetworkSize

HINTS = 8
"""Channels in which the priors describe each pixel."""
SHAPE_CHANNELS = 7
"""Scales, rotation and opacity. A Gaussian's harmonics follow them."""
PHOTO_EXTRAS, TILE_EXTRAS = 1, 9
"""Channels before those. For a photo, the trust in its estimated depth. For the tile, the walls' scales, opacity and
colour, and how far walls take the tile's colour and the surface takes the walls'."""
_PROBE_GAIN = 0.1
_BACKBONE = ("aggregator.", "camera_head.", "depth_head.", "gaussian_param_head.")
_ADDED_TO_BACKBONE = ("aggregator.tile_", "aggregator.photos_read_tile.", ".hint_merger.")


@dataclass(frozen=True, eq=False)
class Images:
    """The photos, or the tile, at the resolution of the dense heads."""

    patches: Float[Tensor, "images rows columns channels"]
    """From the encoder."""
    rgb: Float[Tensor, "images 3 height width"]
    hints: Float[Tensor, "images hints height width"]


@dataclass(frozen=True, eq=False)
class DenseOutput:
    geometry: Float[Tensor, "images height width"]
    """Log depth for photos, and the correction to the tile's height."""
    confidence: Float[Tensor, "images height width"]
    """Above 1."""
    attributes: Float[Tensor, "images attributes height width"]


@dataclass(frozen=True, eq=False)
class NetworkOutput:
    poses: Float[Tensor, "photos 9"]
    photos: DenseOutput
    tile: DenseOutput | None


class CrossViewNetwork(nn.Module):
    """Every layer that VGGT and AnySplat lack starts with no effect, and every correction starts at zero."""

    def __init__(self, size: NetworkSize) -> None:
        super().__init__()
        self.size = size
        narrower = size.width != size.encoder_width
        self.narrow = nn.Linear(size.encoder_width, size.width) if narrower else nn.Identity()
        if isinstance(self.narrow, nn.Linear):
            # Tokens of about unit size, or the attention blocks would start by hardly changing them.
            nn.init.normal_(self.narrow.weight, std=0.01)
        self.photo_hints, self.tile_hints = (zeroed(nn.Linear(HINTS, size.width)) for _ in range(2))
        self.aggregator = Aggregator(size)
        self.photo_details, self.tile_details = (
            Pyramid(HINTS, size.head_levels[: size.detail_levels]) for _ in range(2)
        )
        self.camera_head = CameraHead(size)
        self.depth_head = DenseHead(size, size.head_hidden, 2, hints=HINTS, image_skip=False)
        self.height_head = DenseHead(size, size.head_hidden, 2, hints=HINTS, image_skip=True)
        self.gaussian_param_head, self.tile_gaussian_head = (
            DenseHead(size, size.gaussian_hidden, size.gaussian_channels, hints=HINTS, image_skip=True)
            for _ in range(2)
        )
        # AnySplat's channels are whole attributes. These turn them into corrections.
        attributes = SHAPE_CHANNELS + 3 * (size.sh_degree + 1) ** 2
        self.photo_attributes = zeroed(nn.Conv2d(size.gaussian_channels, PHOTO_EXTRAS + attributes, 1))
        self.tile_attributes = zeroed(nn.Conv2d(size.gaussian_channels, TILE_EXTRAS + attributes, 1))
        self.depth_probe = zeroed(nn.Conv2d(size.encoder_width, 4, 1))
        self.pose_trust = nn.Parameter(torch.zeros(7))
        """How far a camera's turn, shift and zoom move from GPS and compass toward the camera head's."""
        for head in (self.depth_head, self.height_head):
            zeroed(cast(nn.Conv2d, head.get_submodule("scratch.output_conv2.2")))

    @staticmethod
    def is_backbone(name: str) -> bool:
        """Whether AnySplat has a parameter of this name."""
        return name.startswith(_BACKBONE) and not any(part in name for part in _ADDED_TO_BACKBONE)

    def aggregate(self, photos: Images, tile: Images | None, places_on_tile: Tensor | None) -> Aggregated:
        def embed(images: Images, hints: nn.Module) -> Tensor:
            pooled = adaptive_avg_pool2d(images.hints, images.patches.shape[1:3])  # type: ignore[arg-type]
            return (self.narrow(images.patches) + hints(pooled.permute(0, 2, 3, 1))).float()

        return self.aggregator(embed(photos, self.photo_hints), tile and embed(tile, self.tile_hints), places_on_tile)

    def forward(self, photos: Images, tile: Images | None, places_on_tile: Tensor | None) -> NetworkOutput:
        tokens = self.aggregate(photos, tile, places_on_tile)
        with torch.autocast(photos.rgb.device.type, enabled=False):
            poses = self.camera_head(tokens.photos[-1])
        ground = _dense(
            photos, tokens.photos, self.photo_details, self.depth_head, self.gaussian_param_head, self.photo_attributes
        )
        # Depth is nearly linear in DINOv2's features, and this short way to them learns in the first steps.
        coarse = pixel_shuffle(self.depth_probe(_PROBE_GAIN * photos.patches.permute(0, 3, 1, 2).float()).float(), 2)
        depth = ground.geometry + interpolate(coarse, ground.geometry.shape[1:], mode="bilinear")[:, 0]
        terrain = None
        if tile is not None:
            terrain = _dense(
                tile, tokens.tile, self.tile_details, self.height_head, self.tile_gaussian_head, self.tile_attributes
            )
        return NetworkOutput(poses, replace(ground, geometry=depth), terrain)


def _dense(
    images: Images, taps: list[Tensor], details: Pyramid, geometry: DenseHead, gaussian: DenseHead, last: nn.Module
) -> DenseOutput:
    inputs = (taps, images.patches.shape[1:3], images.rgb, images.hints, details(images.rgb, images.hints))
    return DenseOutput(*value_and_confidence(geometry(*inputs)), last(gaussian(*inputs)).float())


def value_and_confidence(raw: Float[Tensor, "images 2 height width"]) -> tuple[Tensor, Tensor]:
    """What the two channels of the depth head or the height head mean."""
    return raw[:, 0], 1 + raw[:, 1].clamp(max=20).exp()
