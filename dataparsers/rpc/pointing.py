"""Correcting where satellite images point, relative to each other, by one shift in pixels for each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.linalg import null_space
from scipy.sparse import bsr_array
from scipy.spatial import KDTree

from dataparsers.rpc.image import SatelliteImage
from dataparsers.rpc.matching import FEWEST_MATCHES, Features, Sightings, match, partners

_ROUNDS = 12
_NOISE_PX = 0.4
_MAX_ERROR_PX = 1.5
_SHIFT_PRIOR = 0.01
"""In tie points. It holds an image still along its epipolar lines when only one other shares its points."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """Images that agree with each other, and the tie points that show it. Errors are in pixels of the files."""

    features: Sequence[Features]
    sightings: Sightings
    shifts_px: Float[np.ndarray, "images 2"]
    all_points_enu: Float[np.ndarray, "points 3"]
    """NaN for false matches."""
    error_before_px: float
    error_after_px: float

    @classmethod
    def solve(cls, features: Sequence[Features], sightings: Sightings) -> "Alignment":
        """A robust bundle adjustment of the shifts and the points."""
        bundle = _Bundle(features, sightings)
        shifts_px = np.zeros((len(features), 2))
        points = np.tile(features[0].area.centre_enu, (sightings.point.max() + 1, 1))
        weights = bundle.step_px**-2
        for _ in range(3):
            points += bundle.step(points, shifts_px, weights, hold_shifts=True)[0]
        before_px = bundle.errors_px(points, shifts_px)
        for _ in range(_ROUNDS):
            moves, nudges_px = bundle.step(points, shifts_px, weights)
            points, shifts_px = points + moves, shifts_px + nudges_px
            after_px = bundle.errors_px(points, shifts_px)
            errors = after_px / bundle.step_px
            weights = bundle.step_px**-2 / (1 + (errors / max(_NOISE_PX, np.median(errors))) ** 2)
        points[sightings.point[~(errors < _MAX_ERROR_PX)]] = np.nan
        points[_strays(points)] = np.nan
        return cls(features, sightings, shifts_px, points, float(np.median(before_px)), float(np.median(after_px)))

    @property
    def points_enu(self) -> Float[np.ndarray, "n 3"]:
        return self.all_points_enu[np.isfinite(self.all_points_enu[:, 0])]

    @property
    def images(self) -> list[SatelliteImage]:
        return [own.image.shifted(shift) for own, shift in zip(self.features, self.shifts_px, strict=True)]

    def register(self, own: Features) -> SatelliteImage | None:
        """Another image, shifted onto the points, which stay as they are. None if it shows too few of them."""
        offsets_px = [np.zeros((0, 2))]
        for index in partners(own, self.features):
            if (rows := match(own, self.features[index])) is not None:
                points = np.full((len(self.features[index].pixels), 3), np.nan)
                here = self.sightings.image == index
                points[self.sightings.feature[here]] = self.all_points_enu[self.sightings.point[here]]
                rows = rows[np.isfinite(points[rows[:, 1], 0])]
                offsets_px.append(
                    own.pixels[rows[:, 0]] - own.image.rpc.project_enu(points[rows[:, 1]], own.area.origin)
                )
        offsets = np.concatenate(offsets_px)
        return own.image.shifted(np.median(offsets, axis=0)) if len(offsets) >= FEWEST_MATCHES else None


class _Bundle:
    """The least-squares problem. Points are eliminated from it, which leaves two unknowns for each image."""

    def __init__(self, features: Sequence[Features], sightings: Sightings) -> None:
        self.features, self.point, self.image = features, sightings.point, sightings.image
        self.origin = features[0].area.origin
        self.step_px = np.array([own.step_px for own in features])[self.image]
        starts = np.cumsum([0, *(len(own.pixels) for own in features)])
        self.pixels = np.concatenate([own.pixels for own in features])[starts[self.image] + sightings.feature]
        # Tie points cannot tell where the whole scene lies, and would let it drift by hundreds of metres. Barring
        # the shifts that amount to moving it leaves it where the images, on average, point.
        centre = features[0].area.centre_enu
        self.allowed = null_space(np.vstack([own.image.rpc.jacobian_enu(centre, self.origin) for own in features]).T)

    def errors_px(self, points: np.ndarray, shifts_px: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self._residuals_px(points, shifts_px), axis=1)

    def step(
        self, points: np.ndarray, shifts_px: np.ndarray, weights: np.ndarray, hold_shifts: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """One Gauss-Newton update of the points and of the shifts."""
        residuals = self._residuals_px(points, shifts_px) * weights[:, None]
        slopes = np.empty((len(self.point), 2, 3))
        for index, own in enumerate(self.features):
            here = self.image == index
            slopes[here] = own.image.rpc.jacobian_enu(points[self.point[here]], self.origin)
        coupling = slopes * weights[:, None, None]
        inverses = np.linalg.pinv(_sums(self.point, slopes.transpose(0, 2, 1) @ coupling, len(points)), hermitian=True)
        moves = np.einsum(
            "nij,nj->ni", inverses, _sums(self.point, np.einsum("nij,ni->nj", slopes, residuals), len(points))
        )
        if hold_shifts:
            return moves, np.zeros_like(shifts_px)
        direct, eliminated = self._sparse(coupling), self._sparse(coupling @ inverses[self.point])
        prior = _SHIFT_PRIOR * weights.mean()
        own_weights = np.repeat(_sums(self.image, weights, len(shifts_px)), 2)
        normal = np.diag(own_weights + prior) - (eliminated @ direct.T).toarray()
        pull = (_sums(self.image, residuals, len(shifts_px)) - prior * shifts_px).ravel() - direct @ moves.ravel()
        nudges_px = self.allowed @ np.linalg.solve(self.allowed.T @ normal @ self.allowed, self.allowed.T @ pull)
        return moves - (eliminated.T @ nudges_px).reshape(-1, 3), nudges_px.reshape(-1, 2)

    def _residuals_px(self, points: np.ndarray, shifts_px: np.ndarray) -> np.ndarray:
        residuals = self.pixels - shifts_px[self.image]
        for index, own in enumerate(self.features):
            here = self.image == index
            residuals[here] -= own.image.rpc.project_enu(points[self.point[here]], self.origin)
        return residuals

    def _sparse(self, blocks: np.ndarray) -> bsr_array:
        """A 2 x 3 block for each sighting, at its image and point. Sightings are in order of image."""
        starts = np.searchsorted(self.image, np.arange(len(self.features) + 1))
        return bsr_array((blocks, self.point, starts))


def _sums(labels: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, *values.shape[1:]))
    np.add.at(sums, labels, values)
    return sums


def _strays(points: np.ndarray) -> np.ndarray:
    """False matches along an epipolar line fit perfectly, but lie far above or below their neighbours."""
    known = np.flatnonzero(np.isfinite(points[:, 0]))
    if len(known) < FEWEST_MATCHES:
        return known
    places, heights = points[known, :2], points[known, 2]
    distances, neighbours = KDTree(places).query(places, k=9)
    rise = np.abs(heights - np.median(heights[neighbours], axis=1))
    return known[rise > 2 * distances[:, -1] + 3 * np.percentile(rise, 90)]
