"""Which pixels become Gaussians: one for each plain square, and none for what another photo saw better."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float

from crossview_ns.priors.depth import Sight
from crossview_ns.priors.tune import T

_LEVELS = 3
_PLAIN = 0.008
"""The standard deviation of colour under which a square of pixels becomes one Gaussian."""


def merge_pixels(
    rgb: Float[np.ndarray, "h w 3"], depth: Float[np.ndarray, "h w"], opacity: Float[np.ndarray, "h w"], magnified: Bool[np.ndarray, "h w"]
) -> tuple[Float[np.ndarray, "n 3"], Float[np.ndarray, "n 3"], Float[np.ndarray, " n"]]:
    """The centres and sides, colours and opacities of squares that together cover the pixels of any opacity."""
    values = np.dstack([rgb, np.log(depth) * T("dw", 0.3), opacity * 0.1])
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
        levels.append((mean, square, (share > 0.99) & (variance < 3 * T("plain", _PLAIN) ** 2)))
    # Splatting blurs by about a pixel, so single pixels are sharpened by as much beforehand.
    values[..., :3] = np.clip(rgb + np.where(magnified, np.float32(T("sharpg", 1.5)), np.float32(T("sharp", 0.4)))[..., None] * (rgb - cv2.GaussianBlur(rgb, (0, 0), T("sharps", 0.9))), 0, 1)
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
    return table[:, :3], table[:, 3:6], table[:, 7] * 10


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
        local = (offsets + (position - camera.position).astype(np.float32)) @ camera.world_from_camera[:3, :3].astype(np.float32)
        x, y, z = np.moveaxis(local, -1, 0)
        u, v = x * np.float32(camera.fx), y * np.float32(camera.fy)
        inside = (u > (1 - camera.cx) * z) & (u < (camera.width - 1 - camera.cx) * z) & (z > 0)
        inside &= (v > (1 - camera.cy) * z) & (v < (camera.height - 1 - camera.cy) * z)
        z = z[inside]
        there = (v[inside] / z + camera.cy).astype(int), (u[inside] / z + camera.cx).astype(int)
        agree = np.abs(sights[other_index].depth_m[there] - z) < T("agree", 0.1) * z
        coarseness = np.sqrt(x[inside] ** 2 + y[inside] ** 2 + z**2) / camera.fx / (distance[inside] / shot.view.camera.fx)
        tie = other_index < index
        better = np.where(sky[inside], tie, (coarseness < T("better", 0.9)) | ((np.abs(coarseness - 1) < 1e-3) & tie))
        floating = sights[other_index].sky[there] & ~sky[inside] & (coarseness < T("carve", 1.0))
        covered[inside] |= ((agree & better) | floating) & other.view.usable[there]
    return covered.repeat(step, axis=0).repeat(step, axis=1)[: shot.view.camera.height, : shot.view.camera.width]
