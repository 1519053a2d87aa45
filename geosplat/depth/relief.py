"""The rough shape of a scene: its ground, and how far things stand from it."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from geosplat.camera import Camera
from geosplat.capture import Capture
from geosplat.depth.parallax import ParallaxFrame
from geosplat.depth.tie_points import triangulate
from geosplat.errors import InputError
from geosplat.geo.plane import Plane, dominant_plane
from geosplat.progress import say

_FEWEST_POINTS = 8
_STEEPEST_GROUND_DEG = 30.0
_FAR = 40.0
"""In typical depths. What lies farther moves by about a degree when the camera crosses the scene."""


@dataclass(frozen=True, eq=False)
class Relief:
    ground: Plane
    """The dominant plane. It only sets where searches are centred, and what unseen ground tends to."""
    points: Float[np.ndarray, "n 3"]
    typical_depth: float
    up: Float[np.ndarray, "3"] = field(default_factory=lambda: np.array([0.0, 0.0, 1.0]))
    """Toward the zenith: z in a georeferenced scene, and otherwise the ground's normal."""

    @classmethod
    def of(cls, capture: Capture) -> "Relief":
        """From points matched in the training photos. Given points, of unknown origin, serve only if those are few."""
        cameras = [view.camera for view in capture.views]
        points, _ = triangulate(capture.views)
        if len(points) < 4 * _FEWEST_POINTS and len(capture.points):
            say(f"The photos gave only {len(points)} tie points, so the input's own points place the ground.")
            points = np.concatenate([points, capture.points])
        depths = np.concatenate([_seen(camera, points)[1] for camera in cameras])
        if len(points) < _FEWEST_POINTS or len(depths) < _FEWEST_POINTS:
            raise InputError(
                "The training photos share too few features to find the depth of the scene. Use photos that overlap "
                "by a fifth or more and were taken from different places, check their poses, or supply sparse points."
            )
        typical_depth = float(np.median(depths))
        width = np.median([camera.pixel_size(np.array(typical_depth)) * camera.width for camera in cameras])
        positions = np.array([camera.position for camera in cameras])
        tolerance, level = 0.007 * width, np.cos(np.radians(_STEEPEST_GROUND_DEG))
        free = dominant_plane(points, positions, tolerance)
        flat = dominant_plane(points, positions, tolerance, lambda normal: normal[2] > level)
        # A wall may hold more points than the ground; but a stock parser's z need not be up.
        found = flat if flat and free and flat[1].sum() > 0.3 * free[1].sum() else free
        ground = found[0] if found else Plane(np.median(points, axis=0), np.array([0.0, 0.0, 1.0]))
        up = np.array([0.0, 0.0, 1.0]) if capture.frame.origin else ground.normal
        return cls(ground, _without_strays(points), typical_depth, up)

    def frame(self, camera: Camera) -> ParallaxFrame:
        return ParallaxFrame.over(self.ground, camera, self.typical_depth, _FAR * self.typical_depth)

    def samples(self, frame: ParallaxFrame) -> tuple[Float[np.ndarray, "n 2"], Float[np.ndarray, "n"]]:
        """The pixel coordinates and parallax of the points in view."""
        pixels, depth = _seen(frame.camera, self.points)
        return pixels, frame.parallax(depth, pixels)

    def search_range(self, frame: ParallaxFrame) -> tuple[float, float]:
        """The parallax to search. It reaches well above the points, which tall trees and roofs often lack."""
        camera = frame.camera
        # Things may rise halfway to a drone, but by less than half the image's width under a satellite.
        tallest = min(0.45 * max(camera.width, camera.height), np.inf if camera.orthographic else 0.7 * camera.fx)
        _, parallax = self.samples(frame)
        low, high = np.percentile(parallax, [1, 99]) if len(parallax) >= _FEWEST_POINTS else (0.0, 0.0)
        return min(low, 0) - 0.15 * tallest, max(1.3 * high, tallest)


def _seen(camera: Camera, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pixels, depth = camera.project(points)
    inside = camera.contains(pixels, depth)
    return pixels[inside], depth[inside]


def _without_strays(points: np.ndarray) -> np.ndarray:
    """False matches that happen to obey the poses lie far from all other points."""
    spacing = KDTree(points).query(points, k=[4])[0][:, 0]
    return points[spacing <= 3 * np.percentile(spacing, 90)]
