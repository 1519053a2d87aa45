"""What a camera sees of an unfinished scene."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float

from geosplat.camera import Camera
from geosplat.gaussians import Gaussians
from geosplat.render import render

_COVERED_ALPHA = 0.8


def solid(gaussians: Gaussians) -> Gaussians:
    """Untrained Gaussians are faint. These are opaque enough to tell surfaces from holes."""
    return replace(gaussians, opacities=gaussians.opacities + 3)


@dataclass(frozen=True, eq=False)
class PartialView:
    """Colour and depth mean something only where `known`."""

    camera: Camera
    rgb: Float[np.ndarray, "h w 3"]
    depth: Float[np.ndarray, "h w"]
    known: Bool[np.ndarray, "h w"]

    @classmethod
    def of(cls, gaussians: Gaussians, camera: Camera) -> "PartialView":
        rendering = render(gaussians, camera)
        rgb, depth, alpha = (image.numpy(force=True) for image in (rendering.rgb, rendering.depth, rendering.alpha))
        known = alpha > _COVERED_ALPHA
        return cls(camera, np.minimum(rgb / np.maximum(alpha, 1e-6)[..., None], 1), np.where(known, depth, 1), known)
