"""The similarity that carries a reconstruction onto its anchors. It never bends the reconstruction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from jaxtyping import Bool, Float

from dataparsers.georeference.anchors import Anchor, enu_of
from dataparsers.georeference.upward import Cue, Direction, height_cue, rotation_to_level
from dataparsers.survey import Survey
from geosplat.geo.frame import EnuOrigin
from geosplat.scene_folder import Points

_TRIALS = 300
_WORST_UNCERTAINTY = 0.35
"""Of scale, and of heading in radians."""


@dataclass(frozen=True, eq=False)
class Similarity:
    rotation: Float[np.ndarray, "3 3"]
    scale: float = 1.0
    shift: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def apply(self, points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
        return self.scale * points @ self.rotation.T + self.shift

    def apply_to_pose(self, pose: Float[np.ndarray, "4 4"]) -> Float[np.ndarray, "4 4"]:
        return np.vstack([np.column_stack([self.rotation @ pose[:3, :3], self.apply(pose[:3, 3])]), [0, 0, 0, 1]])

    def apply_to_survey(self, survey: Survey) -> Survey:
        photos = tuple(replace(p, world_from_camera=self.apply_to_pose(p.world_from_camera)) for p in survey.photos)
        return replace(survey, photos=photos, points=Points(self.apply(survey.points.xyz), survey.points.rgb))

    def shifted(self, offset: Float[np.ndarray, "3"]) -> "Similarity":
        return replace(self, shift=tuple(offset + self.shift))


@dataclass(frozen=True, eq=False)
class Fit:
    """Anchors, and how well the best similarity with a given up meets them."""

    anchors: Sequence[Anchor]
    similarity: Similarity
    errors_m: Float[np.ndarray, "n 3"]
    """The anchor less its image. Up is NaN where an anchor has no height."""
    inliers: Bool[np.ndarray, " n"]
    height_inliers: Bool[np.ndarray, " n"]
    uncertainty: float
    """The standard deviation of the scale, as a share, which is also that of the heading in radians."""

    @property
    def is_usable(self) -> bool:
        return self.uncertainty < _WORST_UNCERTAINTY

    @property
    def horizontal_rms_m(self) -> float:
        return rms(np.linalg.norm(self.errors_m[self.inliers, :2], axis=1))

    def cue(self, name: str, up: Direction) -> Cue:
        """What the anchors' heights say of up. They are taken to be no better than their other coordinates."""
        anchors = [anchor for anchor, kept in zip(self.anchors, self.height_inliers, strict=True) if kept]
        positions = np.array([anchor.position for anchor in anchors])
        heights_m = self.similarity.apply(positions)[:, 2] + self.errors_m[self.height_inliers, 2]
        stated_m = float(np.median([anchor.fix.vertical_sigma_m for anchor in anchors]))
        sigma_m = max(stated_m, self.horizontal_rms_m / 2, 0.01)
        return height_cue(name, self.similarity.scale * positions, heights_m, sigma_m, up)


def fit_anchors(anchors: Sequence[Anchor], origin: EnuOrigin, up: Direction) -> Fit | None:
    """Heading, scale and position from the horizontal alone, and then the height. None without two separate anchors."""
    if len(anchors) < 2:
        return None
    level = rotation_to_level(up)
    positions = np.array([anchor.position for anchor in anchors])
    enu = enu_of([anchor.fix for anchor in anchors], origin)
    # In the complex plane, a similarity is a straight line.
    source, target = positions @ level[:2].T @ (1, 1j), enu[:, :2] @ (1, 1j)
    sigmas_m = np.array([max(anchor.fix.horizontal_sigma_m, 0.01) for anchor in anchors])
    inliers = _consensus(source, target, sigmas_m)
    if inliers is None:
        return None
    weights = inliers / np.maximum(sigmas_m, np.median(sigmas_m[inliers])) ** 2
    source_mean, target_mean = (np.average(values, weights=weights) for values in (source, target))
    centred = source - source_mean
    gain = np.sum(weights * centred.conj() * (target - target_mean)) / np.sum(weights * abs(centred) ** 2)
    if gain == 0:
        return None
    turn, offset = gain / abs(gain), target_mean - gain * source_mean
    heading = np.array([[turn.real, -turn.imag, 0], [turn.imag, turn.real, 0], [0, 0, 1]])
    similarity = Similarity(heading @ level, float(abs(gain)), (offset.real, offset.imag, 0.0))

    rises_m = enu[:, 2] - similarity.apply(positions)[:, 2]
    height_inliers = inliers & np.isfinite(rises_m)
    if height_inliers.any():
        strays_m = np.abs(rises_m - np.median(rises_m[height_inliers]))
        if height_inliers.sum() > 3:
            vertical_sigmas_m = [anchor.fix.vertical_sigma_m for anchor in anchors]
            height_inliers &= strays_m <= 3 * np.maximum(vertical_sigmas_m, 2 * np.median(strays_m[height_inliers]))
        similarity = similarity.shifted(np.array([0, 0, rises_m[height_inliers].mean()]))
    errors_m = enu - similarity.apply(positions)
    scatter_m = np.sqrt(np.sum(errors_m[inliers, :2] ** 2) / max(2 * inliers.sum() - 4, 1))
    uncertainty = max(scatter_m, np.median(sigmas_m[inliers])) / np.linalg.norm(gain * centred[inliers])
    return Fit(anchors, similarity, errors_m, inliers, height_inliers, float(uncertainty))


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2))) if len(values) else np.nan


def _consensus(source: np.ndarray, target: np.ndarray, sigmas_m: np.ndarray) -> np.ndarray | None:
    """Least median of squares over lines through two anchors, so that no accuracy need be known."""
    count = len(source)
    if count * (count - 1) <= 2 * _TRIALS:
        a, b = np.array(list(combinations(range(count), 2))).T
    else:
        a, b = np.random.default_rng(0).integers(count, size=(2, _TRIALS))
    apart = abs(source[a] - source[b]) > 1e-6 * abs(source - source[0]).max()
    if not apart.any():
        return None
    a, b = a[apart], b[apart]
    gains = (target[b] - target[a]) / (source[b] - source[a])
    errors_m = abs(target[a, None] + gains[:, None] * (source - source[a, None]) - target)
    medians_m = np.sort(errors_m, axis=1)[:, min((count + 1) // 2, count - 1)]
    best = np.argmin(medians_m)
    # The least of many medians understates the scatter, the more so with few anchors.
    return errors_m[best] <= np.maximum(4 * sigmas_m, 2.5 * (1 + 5 / max(count - 2, 1)) * medians_m[best])
