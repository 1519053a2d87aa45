"""Transformer layers, as DINOv2 and VGGT define them, and the cross-attention that the paper adds."""

from typing import TypeVar

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)
Rotation = tuple[Tensor, Tensor]
"""The cosines and signed sines by which `rotate` turns each channel of each token."""

_FREQUENCY_BASE = 100.0


def zeroed(layer: Layer) -> Layer:
    """The layer, made to output zeros until it is trained."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def frequencies(count: int, device: torch.device) -> Float[Tensor, "count"]:
    return _FREQUENCY_BASE ** -(torch.arange(count, device=device) / count)


def rotation_at(rows_columns: Float[Tensor, "tokens 2"], head_width: int) -> Rotation:
    """Two-dimensional rotary position code: half of a head's channels turn with the row, half with the column."""
    angles = rows_columns[..., None].float() * frequencies(head_width // 4, rows_columns.device)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([cos, cos], dim=-2).flatten(-3), torch.stack([-sin, sin], dim=-2).flatten(-3)


def rotate(heads: Float[Tensor, "batch heads tokens width"], rotation: Rotation) -> Tensor:
    partners = heads.unflatten(-1, (2, 2, -1)).flip(-2).flatten(-3)
    return heads * rotation[0] + partners * rotation[1]


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Float[Tensor, "batch tokens width"]:
    return scaled_dot_product_attention(query.to(value.dtype), key.to(value.dtype), value).transpose(1, 2).flatten(2)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, qk_norm: bool) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.q_norm = nn.LayerNorm(width // heads) if qk_norm else nn.Identity()
        self.k_norm = nn.LayerNorm(width // heads) if qk_norm else nn.Identity()
        self.proj = nn.Linear(width, width)

    def forward(self, tokens: Float[Tensor, "batch tokens width"], rotation: Rotation | None) -> Tensor:
        query, key, value = self.qkv(tokens).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key = self.q_norm(query), self.k_norm(key)
        if rotation is not None:
            query, key = rotate(query, rotation), rotate(key, rotation)
        return self.proj(_attend(query, key, value))


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(gelu(self.fc1(tokens)))


class Gain(nn.Module):
    def __init__(self, width: int, start: float) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.full((width,), start))

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens * self.gamma


class Block(nn.Module):
    """Pre-norm self-attention and MLP, each with a gain on its residual branch."""

    def __init__(self, width: int, heads: int, *, qk_norm: bool = False, gain: float = 0.01, eps: float = 1e-5) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, eps)
        self.attn = Attention(width, heads, qk_norm)
        self.ls1 = Gain(width, gain)
        self.norm2 = nn.LayerNorm(width, eps)
        self.mlp = Mlp(width, 4 * width, width)
        self.ls2 = Gain(width, gain)

    def forward(self, tokens: Float[Tensor, "batch tokens width"], rotation: Rotation | None = None) -> Tensor:
        tokens = tokens + self.ls1(self.attn(self.norm1(tokens), rotation))
        return tokens + self.ls2(self.mlp(self.norm2(tokens)))


class CrossAttention(nn.Module):
    """One set of tokens reads another. It starts as the identity."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm, self.source_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q, self.kv = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.proj = zeroed(nn.Linear(width, width))
        # With equal biases in query and key, the rotary code makes an untrained layer attend to what lies nearby.
        nn.init.ones_(self.q.bias)
        nn.init.ones_(self.kv.bias[:width])

    def forward(self, tokens: Tensor, rotation: Rotation, source: Tensor, source_rotation: Rotation) -> Tensor:
        query = self.q(self.norm(tokens)).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        key, value = self.kv(self.source_norm(source)).unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return tokens + self.proj(_attend(rotate(query, rotation), rotate(key, source_rotation), value))
