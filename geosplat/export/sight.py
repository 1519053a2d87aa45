"""What each training photo saw, and how to even out the brightness of photos that saw the same things."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float

from geosplat.camera import Camera
from geosplat.capture import View
from geosplat.export.source_photos import sampled
from geosplat.gaussians import Gaussians
from geosplat.render import render

_HIDDEN_BEYOND_PX = 6.0
"""A point is hidden when it lies this many pixel sizes behind what the photo shows. Less is noise in the depth."""
_THUMBNAIL_PX = 96
_GAIN_BLUR_PX = 5.0
_DARKEST_LEVEL = 8.0


@dataclass(frozen=True, eq=False)
class Sight:
    """The depth of the surface in a photo."""

    camera: Camera
    depth: Float[np.ndarray, "height width"]
    """Infinite where no Gaussian is drawn, and NaN where the photo is masked."""

    @classmethod
    def of(cls, view: View, gaussians: Gaussians) -> "Sight":
        with torch.no_grad():
            rendering = render(gaussians, view.camera, sh_degree=0)
        depth = np.where(rendering.alpha.numpy() > 0.1, rendering.depth.numpy(), np.float32(np.inf))
        return cls(view.camera, np.where(view.usable, depth, np.float32(np.nan)))

    def sees(
        self, pixels: Float[np.ndarray, "rows columns 2"], depth: Float[np.ndarray, "rows columns"]
    ) -> Bool[np.ndarray, "rows columns"]:
        """Whether projected points are in the picture, with nothing in front of them."""
        surface = sampled(self.depth, pixels, cv2.INTER_NEAREST)
        tolerance = _HIDDEN_BEYOND_PX * self.camera.pixel_size(depth)
        return self.camera.contains(pixels, depth) & (depth - tolerance < surface)


def inwardness(camera: Camera, pixels: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n"]:
    """From 0 at a picture's border to 1 at its centre."""
    across, down = (
        np.maximum(1 - np.abs(2 * pixels[..., k] / size - 1), 0) for k, size in enumerate((camera.width, camera.height))
    )
    return np.minimum(across, down)


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """A photo and its depth, small enough to keep for every view of a flight."""

    sight: Sight
    rgb: Float[np.ndarray, "height width 3"]

    @classmethod
    def of(cls, view: View, sight: Sight) -> "Thumbnail":
        shrink = min(1, _THUMBNAIL_PX / max(view.rgb.shape))
        size = max(1, round(view.camera.width * shrink)), max(1, round(view.camera.height * shrink))
        depth, rgb = (cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in (sight.depth, view.rgb))
        small = replace(sight, camera=view.camera.resized(*size), depth=np.where(np.isfinite(depth), depth, np.nan))
        return cls(small, rgb.astype(np.float32))

    def gain(self, flight: Sequence["Thumbnail"]) -> Float[np.ndarray, "height width 3"]:
        """The smooth factor that takes this photo to the mean of all that overlap it, each counting most at its centre.

        That mean is continuous across the photos' borders, so it removes seams from exposure, vignetting and glare.
        """
        camera, known = self.sight.camera, np.isfinite(self.sight.depth)
        points = camera.unproject(camera.pixel_centres(), np.nan_to_num(self.sight.depth))
        total, weights = np.zeros(self.rgb.shape), np.zeros(known.shape)
        for other in flight:
            theirs = other.sight.camera
            if other is self or theirs.contains(*theirs.project(points[::8, ::8])).any():
                pixels, depth = theirs.project(points)
                pixels = np.nan_to_num(pixels)
                weight = (known & other.sight.sees(pixels, depth)) * inwardness(theirs, pixels)
                total += weight[..., None] * sampled(other.rgb, pixels, cv2.INTER_LINEAR)
                weights += weight
        mean = np.where(weights[..., None] > 0, total / np.maximum(weights, 1e-12)[..., None], self.rgb)
        wanted, own = (cv2.GaussianBlur(image, (0, 0), _GAIN_BLUR_PX) + _DARKEST_LEVEL for image in (mean, self.rgb))
        return (wanted / own).astype(np.float32)
