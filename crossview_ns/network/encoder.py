"""DINOv2, which turns each image into patch tokens. It is never trained here."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import interpolate

from crossview_ns.network.layers import Block
from crossview_ns.network.sizes import PATCH_PX, NetworkSize

_TABLE_SIDE = 37
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Encoder(nn.Module):
    def __init__(self, size: NetworkSize) -> None:
        super().__init__()
        width = size.encoder_width
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + _TABLE_SIDE**2, width))
        self.register_tokens = nn.Parameter(torch.zeros(1, size.encoder_registers, width))
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, PATCH_PX, PATCH_PX)})
        self.blocks = nn.Sequential(
            *(Block(width, size.encoder_heads, gain=1.0, eps=1e-6) for _ in range(size.encoder_blocks))
        )
        self.norm = nn.LayerNorm(width, 1e-6)
        self.requires_grad_(False)

    def forward(self, rgb: Float[Tensor, "images 3 height width"]) -> Float[Tensor, "images rows columns channels"]:
        """`rgb` lies in [0, 1], and its sides are multiples of the patch size."""
        mean, deviation = (rgb.new_tensor(values)[:, None, None] for values in (_MEAN, _DEVIATION))
        patches = self.patch_embed["proj"]((rgb - mean) / deviation)
        grid = patches.shape[2:]
        table = self.pos_embed[:, 1:].unflatten(1, (_TABLE_SIDE, _TABLE_SIDE)).permute(0, 3, 1, 2)
        # Only the DINOv2 models with registers were trained with antialiasing.
        table = interpolate(table.float(), grid, mode="bicubic", antialias=self.register_tokens.numel() > 0)
        special = torch.cat([self.cls_token + self.pos_embed[:, :1], self.register_tokens], dim=1)
        tokens = torch.cat([special.expand(len(rgb), -1, -1), (patches + table).flatten(2).mT], dim=1)
        return self.norm(self.blocks(tokens))[:, special.shape[1] :].unflatten(1, grid)
