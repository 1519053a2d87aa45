"""What both back ends return."""

from dataclasses import dataclass

from jaxtyping import Float, Int
from torch import Tensor

SSIM_WINDOW = 11
"""The side of SSIM's Gaussian window in pixels."""


@dataclass(frozen=True, eq=False)
class Rendering:
    """One view of a set of Gaussians. Every image is differentiable."""

    rgb: Float[Tensor, "height width 3"]
    """Over the background, and not clamped from above."""
    alpha: Float[Tensor, "height width"]
    weighted_depth: Float[Tensor, "height width"]
    """Depth, composited like a colour over zero."""
    extras: Float[Tensor, "height width channels"] | None
    """The extra channels, composited over zero."""
    gaussian_ids: Int[Tensor, "in_view"]
    """The Gaussians that may reach the image."""
    centres_px: Float[Tensor, "in_view 2"]
    """Their centres. Call `retain_grad()` on it to get the screen-space gradient that densification uses."""

    @property
    def depth(self) -> Float[Tensor, "height width"]:
        """The expected depth along the camera's axis, and 0 where nothing is drawn."""
        return self.weighted_depth / self.alpha.clamp_min(1e-10)
