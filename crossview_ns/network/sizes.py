"""The dimensions of the network. Every size runs the same code."""

from dataclasses import dataclass

PATCH_PX = 14


@dataclass(frozen=True)
class NetworkSize:
    """The defaults are VGGT-1B's."""

    encoder_width: int = 1024
    encoder_blocks: int = 24
    encoder_heads: int = 16
    encoder_registers: int = 4

    width: int = 1024
    heads: int = 16
    rounds: int = 24
    """Pairs of a frame block and a global block."""
    exchanges: int = 12
    """Pairs of cross-attentions between photos and tile, spread evenly over the rounds."""
    taps: tuple[int, ...] = (4, 11, 17, 23)
    """The four rounds that the dense heads read."""

    head_levels: tuple[int, ...] = (256, 512, 1024, 1024)
    detail_levels: int = 0
    """How many of those levels, from the finest, also get features from a convolutional encoder of the image."""
    head_features: int = 256
    head_hidden: int = 32
    steadied_heads: bool = False
    """Whether the dense heads normalise their last features, which training from scratch needs."""
    gaussian_hidden: int = 128
    gaussian_channels: int = 84
    sh_degree: int = 3
    skip_kernel_px: int = 7
    camera_blocks: int = 4
    camera_heads: int = 16
    camera_iterations: int = 4

    photo_patches: int = 37
    """Patches along a photo's longer side."""
    tile_patches: int = 37
    """The most along a tile's longer side."""
    tile_patch_m: float = 7.0
    """The ground that a patch covers, where `tile_patches` allows it. The paper's tiles have 2 pixels a metre."""
    output_px_per_patch: int = PATCH_PX
    """The resolution of the dense heads."""
    absolute_geometry: bool = True
    """Whether the heads give whole poses and depth up to scale, as VGGT's do, or pose corrections and metric depth."""


VGGT = NetworkSize()

SMALL = NetworkSize(
    encoder_width=384,
    encoder_blocks=12,
    encoder_heads=6,
    encoder_registers=0,
    width=128,
    heads=2,
    rounds=2,
    exchanges=2,
    taps=(0, 0, 1, 1),
    head_levels=(32, 48, 64, 64),
    detail_levels=4,
    head_features=32,
    head_hidden=16,
    steadied_heads=True,
    gaussian_hidden=16,
    gaussian_channels=16,
    sh_degree=0,
    skip_kernel_px=3,
    camera_blocks=1,
    camera_heads=4,
    camera_iterations=1,
    photo_patches=16,
    output_px_per_patch=8,
    absolute_geometry=False,
)
