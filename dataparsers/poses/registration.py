"""Placing a held-out photo against finished blocks, which it leaves exactly as they were."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from dataparsers.poses.colmap import rays_from_pixels, resect, verified_matches
from dataparsers.poses.pairs import Neighbourhood
from dataparsers.poses.shot import Block, Shot
from dataparsers.survey import Photo

_PARTNERS = 4
_OUTLIER_PX = 0.7


class Registrar:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self._members = [(block, index) for block in blocks for index in range(len(block.shots))]
        self._neighbourhood = Neighbourhood([block.shots[index] for block, index in self._members])
        self._lenses = {prior: lens for block in reversed(blocks) for prior, lens in block.lenses.items()}

    def register(self, shot: Shot) -> Photo | None:
        features, points, centres, directions = [], [], [], []
        for partner in self._neighbourhood.partners(shot, _PARTNERS):
            block, index = self._members[partner]
            other, pose = block.shots[index], block.poses[index]
            if geometry := verified_matches(shot, other):
                own, theirs = geometry.inlier_matches.T
                numbers = block.points_of(index)[theirs]
                features.append(own)
                points.append(np.where(numbers[:, None] >= 0, block.points[numbers], np.nan))
                centres.append(np.tile(pose[:3, 3], (len(own), 1)))
                rays = rays_from_pixels(block.lenses[other.prior], other.features.pixels[theirs])
                directions.append(rays @ pose[:3, :3].T)
        if not features:
            return None
        pixels, xyz = shot.features.pixels[np.concatenate(features)], np.vstack(points)
        # Several partners may lead to the same point.
        pairs = np.unique(np.hstack([pixels, xyz])[np.isfinite(xyz[:, 0])], axis=0)
        is_known = shot.prior in self._lenses or shot.prior.is_stated
        result = resect(pairs[:, :2], pairs[:, 2:], self._lenses.get(shot.prior, shot.prior.lens), not is_known)
        if result is None:
            return None
        lens, pose = result
        rays = rays_from_pixels(lens, pixels)
        return shot.posed(lens, _polished(pose, rays, xyz, np.vstack(centres), np.vstack(directions), lens.fx))


def _polished(
    pose: np.ndarray, rays: np.ndarray, points: np.ndarray, centres: np.ndarray, directions: np.ndarray, focal_px: float
) -> np.ndarray:
    """Few training photos share few points, all in one strip. Matches without a point still give an epipolar line."""
    usable = np.isfinite(rays[:, 0] + directions[:, 0])
    on_point = usable & np.isfinite(points[:, 0])
    on_line = usable & ~on_point
    range_to_points = np.median(np.linalg.norm(points[on_point] - pose[:3, 3], axis=1))

    def moved(step: np.ndarray) -> np.ndarray:
        result = pose.copy()
        result[:3, :3] = pose[:3, :3] @ Rotation.from_rotvec(step[:3]).as_matrix()
        result[:3, 3] += step[3:] * range_to_points
        return result

    def errors_px(step: np.ndarray) -> np.ndarray:
        rotation, centre = np.hsplit(moved(step)[:3], [3])
        local = (points[on_point] - centre.T) @ rotation
        lines = np.cross(centres[on_line] - centre.T, directions[on_line]) @ rotation
        off_line = np.sum(lines * rays[on_line], axis=1) / np.maximum(np.hypot(lines[:, 0], lines[:, 1]), 1e-12)
        return focal_px * np.append(local[:, :2] / local[:, 2:] - rays[on_point, :2], off_line)

    return moved(least_squares(errors_px, np.zeros(6), loss="cauchy", f_scale=_OUTLIER_PX).x)
