"""Sparse points, triangulated from photos whose poses are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from scipy.spatial import KDTree

from geosplat.camera import Camera
from geosplat.capture import View
from geosplat.depth.parallax import projective_matrix
from geosplat.descriptors import detect_sift, match_descriptors

_FEATURES = 2500
_NEIGHBOURS = 5
_CANDIDATES = 60
_LONG_SIDE_PX = 800
_MAX_ERROR_PX = 1.0
_MIN_ANGLE_DEG = 1.0


@dataclass(frozen=True, eq=False)
class _Features:
    view: View
    pixels: np.ndarray
    descriptors: np.ndarray
    tolerance_px: float


def grey_levels(view: View) -> UInt8[np.ndarray, "height width"]:
    """Brightness, stretched over the whole range, so that dark and hazy photos match as well as others."""
    grey = view.rgb.astype(np.float32) @ np.array([0.3, 0.55, 0.15], np.float32)
    low, high = np.percentile(grey[view.usable], [0.1, 99.9]) if view.usable.any() else (0, 255)
    return np.clip((grey - low) * (255 / max(high - low, 32)) + 0.5, 0, 255).astype(np.uint8)


def triangulate(views: Sequence[View]) -> tuple[Float[np.ndarray, "n 3"], UInt8[np.ndarray, "n 3"]]:
    """Points and their colours. Each photo is matched with its nearest neighbours, so cost grows linearly."""
    features = [_detect(view) for view in views]
    pairs = _pairs([view.camera for view in views])
    found = [(np.zeros((0, 3)), np.zeros((0, 3), np.uint8))] + [_match(features[i], features[j]) for i, j in pairs]
    return np.concatenate([xyz for xyz, _ in found]), np.concatenate([rgb for _, rgb in found])


def _pairs(cameras: Sequence[Camera]) -> list[tuple[int, int]]:
    """Near photos that face the same way come first, but those from the same spot last: they measure no depth."""
    positions, forward = (np.array([getattr(camera, name) for camera in cameras]) for name in ("position", "forward"))
    distances, nearest = KDTree(positions).query(positions, k=list(range(1, min(_CANDIDATES, len(cameras)) + 1)))
    distances /= np.maximum(distances[:, -1:], 1e-30)
    costs = distances + 0.5 * (1 - np.einsum("ni,nki->nk", forward, forward[nearest])) + 3 * (distances < 0.02)
    chosen = np.take_along_axis(nearest, np.argsort(costs, axis=1, kind="stable")[:, :_NEIGHBOURS], axis=1)
    return sorted({(min(i, j), max(i, j)) for i, row in enumerate(chosen.tolist()) for j in row if i != j})


def _detect(view: View) -> _Features:
    shrink = max(1.0, max(view.rgb.shape) / _LONG_SIDE_PX)
    size = (round(view.camera.width / shrink), round(view.camera.height / shrink))
    grey, mask = (
        cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        for image in (grey_levels(view), view.usable.view(np.uint8))
    )
    pixels, descriptors = detect_sift(grey, mask > 0, _FEATURES)
    return _Features(view, pixels * np.divide(view.rgb.shape[1::-1], size), descriptors, _MAX_ERROR_PX * shrink)


def _match(a: _Features, b: _Features) -> tuple[np.ndarray, np.ndarray]:
    matches = match_descriptors(a.descriptors, b.descriptors)
    sightings = [(a, a.pixels[matches[:, 0]]), (b, b.pixels[matches[:, 1]])]

    equations = []
    for features, pixels in sightings:
        matrix = projective_matrix(features.view.camera)
        equations += [pixels[:, [axis]] * matrix[3] - matrix[axis] for axis in range(2)]
    system = np.stack(equations, axis=1)
    points = (np.linalg.pinv(system[..., :3]) @ -system[..., 3:])[..., 0]

    good, directions = np.ones(len(points), bool), []
    for features, pixels in sightings:
        camera = features.view.camera
        projected, depth = camera.project(points)
        good &= (depth > 0) & (np.linalg.norm(projected - pixels, axis=1) < features.tolerance_px)
        directions.append(camera.directions(pixels))
    good &= np.sum(directions[0] * directions[1], axis=1) < np.cos(np.radians(_MIN_ANGLE_DEG))
    columns, rows = sightings[0][1][good].astype(int).T
    return points[good], a.view.rgb[rows, columns]
