"""Planes, and finding the ground among points."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

_TRIALS = 1000
_MOST_POINTS = 5000


@dataclass(frozen=True, eq=False)
class Plane:
    point: Float[np.ndarray, "3"]
    normal: Float[np.ndarray, "3"]
    """Of unit length, toward the cameras."""

    def height_of(self, points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n"]:
        return (points - self.point) @ self.normal


def dominant_plane(
    points: Float[np.ndarray, "n 3"],
    camera_positions: Float[np.ndarray, "cameras 3"],
    tolerance: float,
    allowed: Callable[[Float[np.ndarray, "3"]], bool] = lambda normal: True,
) -> tuple[Plane, Bool[np.ndarray, "n"]] | None:
    """The plane with an allowed normal that passes within `tolerance` of the most points, and those points.

    Found by seeded RANSAC and least squares. None if the points span no such plane.
    """
    if len(points) < 3:
        return None
    sample, above = points[:: len(points) // _MOST_POINTS + 1], np.median(camera_positions, axis=0)
    a, b, c = sample[np.random.default_rng(0).integers(len(sample), size=(3, _TRIALS))]
    normals = np.cross(b - a, c - a)
    areas = np.linalg.norm(normals, axis=1)
    spanning = areas > tolerance**2
    a, normals = a[spanning], normals[spanning] / areas[spanning, None]
    normals *= np.where(np.sum((above - a) * normals, axis=1) < 0, -1.0, 1.0)[:, None]
    heights = normals @ (sample - above).T - np.sum(normals * (a - above), axis=1, keepdims=True)
    ranking = np.argsort(-np.sum(np.abs(heights) < tolerance, axis=1), kind="stable")
    best = next((trial for trial in ranking if allowed(normals[trial])), None)
    if best is None:
        return None
    on_plane = np.abs(Plane(a[best], normals[best]).height_of(points)) < tolerance
    normal = np.linalg.eigh(np.cov(points[on_plane].T))[1][:, 0]
    return Plane(points[on_plane].mean(axis=0), normal * np.copysign(1, normal @ normals[best])), on_plane
