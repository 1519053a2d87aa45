"""A photo with a depth at every pixel, and what it says about points in space."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from geosplat.capture import View
from geosplat.depth.parallax import ParallaxFrame


@dataclass(frozen=True, eq=False)
class Sightings:
    """Those of some points that fall within a photo."""

    indices: Int[np.ndarray, "seen"]
    pixels: tuple[Int[np.ndarray, "seen"], Int[np.ndarray, "seen"]]
    """Rows and columns."""
    lead: Float[np.ndarray, "seen"]
    """How far each lies in front of the photo's surface, in parallax."""


@dataclass(frozen=True, eq=False)
class Surface:
    view: View
    frame: ParallaxFrame
    depth: Float[np.ndarray, "height width"]
    measured: Bool[np.ndarray, "height width"]

    @cached_property
    def parallax(self) -> Float[np.ndarray, "height width"]:
        return self.frame.parallax(self.depth).astype(np.float32)

    def points(self, stride: int = 1) -> Float[np.ndarray, "h w 3"]:
        camera = self.view.camera
        return camera.unproject(camera.pixel_centres(stride), self.depth[::stride, ::stride])

    def may_see(self, points: Float[np.ndarray, "n 3"]) -> bool:
        """A quick test on a sample of the points. In a large flight, most photos fail it."""
        pixels, depth = self.view.camera.project(points[:: len(points) // 1000 + 1])
        size = np.array([self.view.camera.width, self.view.camera.height])
        return bool(np.any((depth > 0) & (np.abs(pixels / size - 0.5) < 0.6).all(axis=1)))

    def sight(self, points: Float[np.ndarray, "n 3"]) -> Sightings:
        points = points if self.may_see(points) else points[:0]
        matrix = self.frame.from_world
        u, v, parallax, w = matrix[:, :3] @ points.T + matrix[:, 3:]
        height, width = self.depth.shape
        indices = np.flatnonzero((u > 0) & (u < width * w) & (v > 0) & (v < height * w))
        rows, columns = (v[indices] / w[indices]).astype(int), (u[indices] / w[indices]).astype(int)
        if self.view.mask is not None:
            usable = self.view.mask[rows, columns]
            indices, rows, columns = indices[usable], rows[usable], columns[usable]
        return Sightings(indices, (rows, columns), parallax[indices] / w[indices] - self.parallax[rows, columns])
