"""What each training photo saw, and how to even out the brightness of photos that saw the same things."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from geosplat.camera import Camera
from geosplat.capture import View
from geosplat.export.reconstruction import Reconstruction
from geosplat.export.source_photos import sampled
from geosplat.gaussians import Origin
from geosplat.render import render

_HIDDEN_BEYOND_PX = 6.0
"""A point is hidden when it lies this many pixel sizes behind what the photo shows. Less is noise in the depth."""
_THUMBNAIL_PX = 96
_GAIN_BLUR_PX = 5.0
_DARKEST_LEVEL = 8.0


@dataclass(frozen=True, eq=False)
class Sight:
    """The surface that a photo shows."""

    camera: Camera
    depth: Float[np.ndarray, "height width"]
    """Infinite where no Gaussian is drawn, and NaN where the photo is masked."""
    measured: Float[np.ndarray, "height width"]
    """The share of each pixel that measured Gaussians draw."""

    @classmethod
    def of(cls, view: View, seen: Reconstruction) -> "Sight":
        is_measured = (seen.origins == Origin.MEASURED).float()[:, None]
        rendering = render(seen.gaussians, view.camera, sh_degree=0, extras=is_measured)
        assert rendering.extras is not None
        depth = np.where(rendering.alpha.numpy() > 0.1, rendering.depth.numpy(), np.float32(np.inf))
        measured = rendering.extras[..., 0] / rendering.alpha.clamp(min=0.1)
        return cls(view.camera, np.where(view.usable, depth, np.float32(np.nan)), measured.numpy())

    def hiddenness(
        self, pixels: Float[np.ndarray, "rows columns 2"], depth: Float[np.ndarray, "rows columns"]
    ) -> Float[np.ndarray, "rows columns"]:
        """How far projected points lie behind the surface: above 1 they are hidden. NaN outside the usable picture."""
        with np.errstate(divide="ignore", invalid="ignore"):
            behind_px = (depth - sampled(self.depth, pixels, cv2.INTER_NEAREST)) / self.camera.pixel_size(depth)
        return np.where(self.camera.contains(pixels, depth), behind_px / _HIDDEN_BEYOND_PX, np.float32(np.nan))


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
        images = sight.depth, sight.measured, view.rgb
        depth, measured, rgb = (cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images)
        small = Sight(view.camera.resized(*size), np.where(np.isfinite(depth), depth, np.nan), measured)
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
                weight = (known & (other.sight.hiddenness(pixels, depth) <= 1)) * inwardness(theirs, pixels)
                total += weight[..., None] * sampled(other.rgb, pixels, cv2.INTER_LINEAR)
                weights += weight
        mean = np.where(weights[..., None] > 0, total / np.maximum(weights, 1e-12)[..., None], self.rgb)
        wanted, own = (cv2.GaussianBlur(image, (0, 0), _GAIN_BLUR_PX) + _DARKEST_LEVEL for image in (mean, self.rgb))
        return (wanted / own).astype(np.float32)
