"""Bundle adjustment with priors on lenses, positions and tilts, which COLMAP's own lacks.

On a nadir flight, focal length trades against depth at almost no cost in reprojection error. That small cost is
systematic (rolling shutter, an imperfect lens model) and grows with the flight, so it would outvote a single prior.
The focal length's prior therefore counts once for every photo.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from dataparsers.poses.shot import Block, LensPrior
from geosplat.lens import Lens

_MOST_STEPS = 30
_TOLERANCE = 3e-5

# Logs of the focal length and of the aspect, which a rolling shutter changes; the principal point, in long sides;
# k1, k2, k3; p1, p2.
_NOMINAL_SIGMAS = np.array([0.012, 0.01, 0.015, 0.015, 0.1, 0.1, 0.05, 0.003, 0.003])
_FACTORY_SIGMAS = np.array([0.005, 0.003, 0.002, 0.002, 0.01, 0.01, 0.01, 0.0005, 0.0005])
_GUESSED_FOCAL_SIGMA = 0.4
_LENS_TERMS = len(_NOMINAL_SIGMAS)


@dataclass(frozen=True, eq=False)
class PosePriors:
    """For each shot, in the block's frame, whose z is up. An infinite standard deviation stands for no prior."""

    positions: Float[np.ndarray, "shots 3"]
    position_sigmas: Float[np.ndarray, "shots 3"]
    ups_in_camera: Float[np.ndarray, "shots 3"]
    tilt_sigmas_rad: Float[np.ndarray, " shots"]


@dataclass(frozen=True)
class Trust:
    """How the photos weigh against the priors. Both have a Cauchy loss."""

    sigma_px: float
    outlier_px: float
    outlier_sigmas: float
    """Where a prior begins to give way."""
    sightings_per_photo: int
    """Neighbouring sightings share their errors, so a usual photo counts as at most this many."""


def adjust(block: Block, priors: PosePriors, trust: Trust) -> Block:
    """Levenberg-Marquardt on reweighted residuals, with the points eliminated."""
    problem, damping = _Problem(block, priors, trust), 1e-6
    cost = problem.cost(block)
    for _ in range(_MOST_STEPS):
        equations = problem.linearised(block)
        while damping < 1e4:
            candidate = problem.moved(block, *equations.solve(damping))
            if (new_cost := problem.cost(candidate)) < cost:
                break
            damping *= 10
        else:
            break
        block, gain, cost, damping = candidate, cost - new_cost, new_cost, max(damping / 10, 1e-10)
        if gain < _TOLERANCE * cost:
            break
    return block


def reprojection_errors_px(block: Block) -> Float[np.ndarray, " sightings"]:
    """Infinite for a point behind its camera."""
    local = _in_cameras(block)
    errors_px = np.linalg.norm(_pixels(block, local[:, :2] / local[:, 2:]) - block.sighted("pixels"), axis=1)
    return np.where(local[:, 2] > 0, errors_px, np.inf)


@dataclass(frozen=True, eq=False)
class _NormalEquations:
    cameras: sparse.csr_array
    coupling: sparse.csr_array
    points: Float[np.ndarray, "points 3 3"]
    camera_gradient: np.ndarray
    point_gradient: np.ndarray

    def solve(self, damping: float) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.points)
        sizes = np.trace(self.points, axis1=1, axis2=2)[:, None, None]
        inverses = np.linalg.inv(self.points + (damping * sizes / 3 + 1e-12) * np.eye(3))
        inverse = sparse.bsr_array((inverses, np.arange(count), np.arange(count + 1))).tocsr()
        eliminator = self.coupling @ inverse
        reduced = (
            self.cameras + sparse.diags_array(damping * self.cameras.diagonal() + 1e-12) - eliminator @ self.coupling.T
        )
        right = eliminator @ self.point_gradient - self.camera_gradient
        camera_step = spsolve(reduced.tocsc(), right, permc_spec="MMD_AT_PLUS_A", use_umfpack=False)
        return camera_step, -inverse @ (self.point_gradient + self.coupling.T @ camera_step)


class _Problem:
    """The unknowns are a turn about its own axes and a shift for each shot, then each lens's terms, then the points."""

    def __init__(self, block: Block, priors: PosePriors, trust: Trust) -> None:
        self._priors, self._trust, self._observed = priors, trust, block.sighted("pixels")
        shot_of = block.sightings[:, 0]
        self._weight = min(1, trust.sightings_per_photo * len(block.shots) / len(shot_of)) / trust.sigma_px**2
        self._pose_terms = 6 * len(block.shots)
        self._size = self._pose_terms + _LENS_TERMS * len(block.lenses)
        lens_columns = self._pose_terms + _LENS_TERMS * _lens_numbers(block)[:, None] + np.arange(_LENS_TERMS)
        self._columns = np.hstack([6 * shot_of[:, None] + np.arange(6), lens_columns])
        self._lens_means = np.array([_terms(prior.lens) for prior in block.lenses])
        self._lens_sigmas = np.array([_sigmas(prior) for prior in block.lenses])
        self._prior_weights = np.ones(self._size)
        photo_counts = Counter(shot.prior for shot in block.shots)
        self._prior_weights[self._pose_terms :: _LENS_TERMS] = [photo_counts[prior] for prior in block.lenses]

    def cost(self, block: Block) -> float:
        local = _in_cameras(block)
        squares = np.sum((_pixels(block, local[:, :2] / local[:, 2:]) - self._observed) ** 2, axis=1)
        priors = self._prior_weights @ _cauchy(self._prior_errors(block) ** 2, self._trust.outlier_sigmas)
        return float(self._weight * _cauchy(squares, self._trust.outlier_px).sum() + priors)

    def moved(self, block: Block, camera_step: np.ndarray, point_step: np.ndarray) -> Block:
        turns, shifts = np.hsplit(camera_step[: self._pose_terms].reshape(-1, 6), 2)
        poses = block.poses.copy()
        poses[:, :3, :3] = poses[:, :3, :3] @ Rotation.from_rotvec(turns).as_matrix()
        poses[:, :3, 3] += shifts
        lenses = _moved_lenses(block, camera_step[self._pose_terms :].reshape(-1, _LENS_TERMS))
        return replace(block, poses=poses, lenses=lenses, points=block.points + point_step.reshape(-1, 3))

    def linearised(self, block: Block) -> _NormalEquations:
        local = _in_cameras(block)
        rays = local[:, :2] / local[:, 2:]
        pixels = _pixels(block, rays)
        errors = pixels - self._observed
        roots = np.sqrt(self._weight / (1 + np.sum(errors**2, axis=1) / self._trust.outlier_px**2))[:, None]

        # Differences keep `Lens` the only statement of the lens model.
        step = 1e-6
        by_ray = np.stack([_pixels(block, rays + nudge) - pixels for nudge in step * np.eye(2)], axis=-1) / step
        nudged = (_moved_lenses(block, np.tile(nudge, (len(block.lenses), 1))) for nudge in step * np.eye(_LENS_TERMS))
        by_lens = np.stack([_pixels(replace(block, lenses=lenses), rays) - pixels for lenses in nudged], axis=-1) / step
        by_local = np.concatenate([by_ray, -by_ray @ rays[:, :, None]], axis=-1) / local[:, 2, None, None]
        by_point = by_local @ block.poses[block.sightings[:, 0], :3, :3].transpose(0, 2, 1)
        by_camera = np.concatenate([np.cross(by_local, local[:, None]), -by_point, by_lens], axis=-1)

        cameras = _rows(by_camera * roots[..., None], self._columns, self._size)
        points = _rows(by_point * roots[..., None], 3 * block.sightings[:, 2:] + np.arange(3), block.points.size)
        residuals = (errors * roots).ravel()
        prior_errors = self._prior_errors(block)
        prior_roots = np.sqrt(self._prior_weights / (1 + (prior_errors / self._trust.outlier_sigmas) ** 2))
        priors = sparse.diags_array(prior_roots) @ self._prior_jacobian(block)
        point_blocks = np.zeros((len(block.points), 3, 3))
        np.add.at(point_blocks, block.sightings[:, 2], by_point.transpose(0, 2, 1) @ by_point * roots[..., None] ** 2)
        transposed = cameras.T.tocsr()
        return _NormalEquations(
            transposed @ cameras + priors.T @ priors,
            transposed @ points,
            point_blocks,
            transposed @ residuals + priors.T @ (prior_errors * prior_roots),
            points.T @ residuals,
        )

    def _prior_errors(self, block: Block) -> np.ndarray:
        """In standard deviations, and in the order of the unknowns."""
        priors = self._priors
        tilts = (block.poses[:, 2, :3] - priors.ups_in_camera) / priors.tilt_sigmas_rad[:, None]
        shifts = (block.poses[:, :3, 3] - priors.positions) / priors.position_sigmas
        lenses = (np.array([_terms(lens) for lens in block.lenses.values()]) - self._lens_means) / self._lens_sigmas
        return np.concatenate([np.hstack([tilts, shifts]).ravel(), lenses.ravel()])

    def _prior_jacobian(self, block: Block) -> sparse.csr_array:
        poses = np.zeros((len(block.shots), 6, 6))
        poses[:, :3, :3] = (
            np.cross(np.eye(3), block.poses[:, None, 2, :3]) / self._priors.tilt_sigmas_rad[:, None, None]
        )
        poses[:, 3:, 3:] = np.eye(3) / self._priors.position_sigmas[:, None]
        return sparse.csr_array(sparse.block_diag([*poses, sparse.diags_array(1 / self._lens_sigmas.ravel())]))


def _cauchy(squares: np.ndarray, scale: float) -> np.ndarray:
    return scale**2 * np.log1p(squares / scale**2)


def _rows(values: Float[np.ndarray, "n 2 k"], columns: np.ndarray, width: int) -> sparse.csr_array:
    starts = np.arange(0, values.size + 1, values.shape[2])
    return sparse.csr_array((values.ravel(), np.repeat(columns, 2, axis=0).ravel(), starts), (2 * len(values), width))


def _in_cameras(block: Block) -> np.ndarray:
    poses = block.poses[block.sightings[:, 0]]
    return np.einsum("nij,ni->nj", poses[:, :3, :3], block.points[block.sightings[:, 2]] - poses[:, :3, 3])


def _lens_numbers(block: Block) -> np.ndarray:
    numbers = {prior: number for number, prior in enumerate(block.lenses)}
    return np.array([numbers[shot.prior] for shot in block.shots])[block.sightings[:, 0]]


def _pixels(block: Block, rays: np.ndarray) -> np.ndarray:
    pixels, numbers = np.empty_like(rays), _lens_numbers(block)
    for number, lens in enumerate(block.lenses.values()):
        chosen = numbers == number if len(block.lenses) > 1 else slice(None)
        pixels[chosen] = lens.pixels_from_rays(rays[chosen])
    return pixels


def _terms(lens: Lens) -> np.ndarray:
    side = max(lens.width, lens.height)
    return np.array(
        [
            *np.log([lens.fx, lens.fy / lens.fx]),
            lens.cx / side,
            lens.cy / side,
            *(*lens.radial, 0, 0, 0)[:3],
            *lens.tangential,
        ]
    )


def _sigmas(prior: LensPrior) -> np.ndarray:
    if prior.is_calibrated:
        return _FACTORY_SIGMAS
    return _NOMINAL_SIGMAS if prior.is_stated else np.array([_GUESSED_FOCAL_SIGMA, *_NOMINAL_SIGMAS[1:]])


def _moved_lenses(block: Block, steps: np.ndarray) -> dict[LensPrior, Lens]:
    lenses = {}
    for (prior, lens), step in zip(block.lenses.items(), steps, strict=True):
        log_fx, log_aspect, cx, cy, k1, k2, k3, p1, p2 = (_terms(lens) + step).tolist()
        fx, side = math.exp(log_fx), max(lens.width, lens.height)
        lenses[prior] = replace(
            lens,
            fx=fx,
            fy=fx * math.exp(log_aspect),
            cx=cx * side,
            cy=cy * side,
            radial=(k1, k2, k3),
            tangential=(p1, p2),
        )
    return lenses
