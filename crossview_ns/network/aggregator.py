"""VGGT's alternating attention over the photos, and the paper's exchanges between them and the tile."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from crossview_ns.network.layers import Block, CrossAttention, Rotation, rotation_at
from crossview_ns.network.sizes import NetworkSize

SPECIAL_TOKENS = 5
"""A camera token and four registers come before each image's patches."""


@dataclass(frozen=True, eq=False)
class Aggregated:
    """For each tapped round, its frame result beside its global result."""

    photos: list[Float[Tensor, "photos tokens twice_width"]]
    tile: list[Float[Tensor, "1 tokens twice_width"]]
    """Empty without a tile."""


class Aggregator(nn.Module):
    def __init__(self, size: NetworkSize) -> None:
        super().__init__()
        self.size = size
        self.checkpointing = False
        """Whether to recompute each block during the backward pass, instead of keeping its activations."""
        width, heads = size.width, size.heads
        # The first variant marks the first photo, which is the origin.
        self.camera_token = nn.Parameter(1e-6 * torch.randn(1, 2, 1, width))
        self.register_token = nn.Parameter(1e-6 * torch.randn(1, 2, SPECIAL_TOKENS - 1, width))
        self.frame_blocks = nn.ModuleList(Block(width, heads, qk_norm=True, gain=0.1) for _ in range(size.rounds))
        self.global_blocks = nn.ModuleList(Block(width, heads, qk_norm=True, gain=0.1) for _ in range(size.rounds))
        self.tile_token = nn.Parameter(1e-6 * torch.randn(1, SPECIAL_TOKENS, width))
        self.photos_read_tile = nn.ModuleList(CrossAttention(width, heads) for _ in range(size.exchanges))
        self.tile_reads_photos = nn.ModuleList(CrossAttention(width, heads) for _ in range(size.exchanges))

    def forward(
        self,
        photo_patches: Float[Tensor, "photos rows columns width"],
        tile_patches: Float[Tensor, "1 tile_rows tile_columns width"] | None = None,
        places_on_tile: Float[Tensor, "photos rows columns 2"] | None = None,
    ) -> Aggregated:
        """`places_on_tile` is the tile's row and column, in patches, where the priors put each photo patch.

        The exchanges use it as the rotary position, which the paper does not: they need not learn where to look.
        """
        count = len(photo_patches)
        special = torch.cat([self.camera_token, self.register_token], dim=2)[0]
        special = torch.cat([special[:1], special[1:].expand(count - 1, -1, -1)])
        photos = torch.cat([special, photo_patches.flatten(1, 2)], dim=1)
        in_frame = self._rotation(_patch_grid(photo_patches))
        in_all = (in_frame[0].repeat(count, 1), in_frame[1].repeat(count, 1))
        tile = None
        if tile_patches is not None:
            assert places_on_tile is not None
            tile = torch.cat([self.tile_token, tile_patches.flatten(1, 2)], dim=1)
            in_tile, on_tile = self._rotation(_patch_grid(tile_patches)), self._rotation(places_on_tile)

        photo_taps, tile_taps = {}, {}
        for index, (frame_block, global_block) in enumerate(zip(self.frame_blocks, self.global_blocks, strict=True)):
            framed = self._run(frame_block, photos, in_frame)
            together = self._run(global_block, framed.flatten(0, 1)[None], in_all)
            if tile is not None:
                tile_framed = self._run(frame_block, tile, in_tile)
                tile = self._run(global_block, tile_framed, in_tile)
                exchange, remainder = divmod(index + 1, self.size.rounds // self.size.exchanges)
                if remainder == 0:
                    together = self._run(self.photos_read_tile[exchange - 1], together, on_tile, tile, in_tile)
                    tile = self._run(self.tile_reads_photos[exchange - 1], tile, in_tile, together, on_tile)
                if index in self.size.taps:
                    tile_taps[index] = torch.cat([tile_framed, tile], dim=-1)
            photos = together.view_as(framed)
            if index in self.size.taps:
                photo_taps[index] = torch.cat([framed, photos], dim=-1)
        taps = self.size.taps
        return Aggregated([photo_taps[tap] for tap in taps], [tile_taps[tap] for tap in taps if tile_taps])

    def _rotation(self, places: Float[Tensor, "images rows columns 2"]) -> Rotation:
        """Patches count from 1, and special tokens sit at 0."""
        positions = pad(places.flatten(1, 2) + 1, (0, 0, SPECIAL_TOKENS, 0))
        return rotation_at(positions.flatten(0, 1), self.size.width // self.size.heads)

    def _run(self, layer: nn.Module, *arguments: Tensor | Rotation) -> Tensor:
        if self.checkpointing and torch.is_grad_enabled():
            return checkpoint(layer, *arguments, use_reentrant=False)
        return layer(*arguments)


def _patch_grid(patches: Float[Tensor, "images rows columns width"]) -> Float[Tensor, "1 rows columns 2"]:
    axes = [torch.arange(side, device=patches.device) for side in patches.shape[1:3]]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)[None]
