"""Which pixels become Gaussians: one for each plain square, and none for what another photo saw better."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float

from crossview_ns.priors.depth import Sight

_LEVELS = 3
_PLAIN = 0.006
"""The standard deviation of colour under which a square of pixels becomes one Gaussian."""
_DEPTH_WEIGHT, _OPACITY_WEIGHT = 0.3, 0.1
"""How much log depth and opacity count toward that deviation."""
_SHARPENING, _MAGNIFIED_SHARPENING = 0.2, 0.5
_SAME_SURFACE = 0.1
"""The relative difference of depth within which two photos show one surface."""


def merge_pixels(
    rgb: Float[np.ndarray, "h w 3"],
    depth: Float[np.ndarray, "h w"],
    opacity: Float[np.ndarray, "h w"],
    magnified: Bool[np.ndarray, "h w"],
) -> tuple[Float[np.ndarray, "n 3"], Float[np.ndarray, "n 3"], Float[np.ndarray, " n"]]:
    """The centres and sides, colours and opacities of squares that together cover the pixels of any opacity.

    Pixels that other views will show `magnified` are never merged.
    """
    values = np.dstack([rgb, np.log(depth) * _DEPTH_WEIGHT, opacity * _OPACITY_WEIGHT])
    levels = [(values, (values**2) @ np.ones(5, np.float32), opacity > 0)]
    mergeable = (opacity > 0) & ~magnified
    for _ in range(_LEVELS):
        mean, square, whole = levels[-1]
        whole = whole if len(levels) > 1 else mergeable
        rows, columns = whole.shape[0] // 2, whole.shape[1] // 2
        if not rows or not columns:
            break
        mean, square, share = (
            cv2.resize(image[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
            for image in (mean, square, whole.astype(np.float32))
        )
        variance = square - (mean**2) @ np.ones(5, np.float32)
        levels.append((mean, square, (share > 0.99) & (variance < 3 * _PLAIN**2)))
    # Splatting blurs by about a pixel, so single pixels are sharpened by as much beforehand.
    sharpening = np.where(magnified, np.float32(_MAGNIFIED_SHARPENING), np.float32(_SHARPENING))[..., None]
    values[..., :3] = np.clip(rgb + sharpening * (rgb - cv2.GaussianBlur(rgb, (0, 0), 0.9)), 0, 1)
    found = []
    for level, (mean, _, whole) in enumerate(levels):
        chosen = whole.copy()
        if level + 1 < len(levels):
            parents = levels[level + 1][2].repeat(2, axis=0).repeat(2, axis=1)
            chosen[: parents.shape[0], : parents.shape[1]] &= ~parents
        rows, columns = np.nonzero(chosen)
        squares = np.column_stack([columns + 0.5, rows + 0.5, np.ones(len(rows))]) * 2**level
        found.append(np.hstack([squares, mean[chosen]], dtype=np.float32))
    table = np.concatenate(found)
    return table[:, :3], table[:, 3:6], table[:, 7] / _OPACITY_WEIGHT


def redundant(index: int, sights: Sequence[Sight]) -> Bool[np.ndarray, "h w"]:
    """Where another photo shows the same surface from nearer, or shows sky through it."""
    shot, step = sights[index].shot, 2
    position, sky = shot.view.camera.position, sights[index].sky[::step, ::step]
    offsets = shot.rays[::step, ::step] * sights[index].depth_m[::step, ::step, None]
    distance = np.sqrt(offsets**2 @ np.ones(3, np.float32))
    covered = np.zeros(sky.shape, bool)
    for other_index, other in enumerate(sight.shot for sight in sights):
        if other is shot:
            continue
        camera = other.view.camera
        local = (offsets + (position - camera.position).astype(np.float32)) @ camera.world_from_camera[:3, :3].astype(
            np.float32
        )
        x, y, z = np.moveaxis(local, -1, 0)
        u, v = x * np.float32(camera.fx), y * np.float32(camera.fy)
        inside = (u > (1 - camera.cx) * z) & (u < (camera.width - 1 - camera.cx) * z) & (z > 0)
        inside &= (v > (1 - camera.cy) * z) & (v < (camera.height - 1 - camera.cy) * z)
        z = z[inside]
        there = (v[inside] / z + camera.cy).astype(int), (u[inside] / z + camera.cx).astype(int)
        agree = np.abs(sights[other_index].depth_m[there] - z) < _SAME_SURFACE * z
        coarseness = (
            np.sqrt(x[inside] ** 2 + y[inside] ** 2 + z**2) / camera.fx / (distance[inside] / shot.view.camera.fx)
        )
        tie = other_index < index
        better = np.where(sky[inside], tie, (coarseness < 0.9) | ((np.abs(coarseness - 1) < 1e-3) & tie))
        floating = sights[other_index].sky[there] & ~sky[inside] & (coarseness < 1.0)
        covered[inside] |= ((agree & better) | floating) & other.view.usable[there]
    return covered.repeat(step, axis=0).repeat(step, axis=1)[: shot.view.camera.height, : shot.view.camera.width]
