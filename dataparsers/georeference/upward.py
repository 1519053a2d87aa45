"""Which way is up in a reconstruction.

Every cue is sometimes badly wrong: altitudes drift, ground slopes, cameras lean. So each costs the logarithm of its
squared error. Cues that agree are then averaged by their precision, and one that contradicts the rest is outvoted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from dataparsers.framing import ground_normal, up_of_level_cameras
from dataparsers.metadata import PhotoMetadata
from dataparsers.survey import Photo

_GROUND_SLOPE_DEG = 4.0
_UPRIGHT_DEG = 60.0
_NADIR_DEG = 15.0
_AGREEMENT_SIGMAS = 3.0

Direction = Float[np.ndarray, "3"]


@dataclass(frozen=True, eq=False)
class Cue:
    name: str
    """Empty for assumptions too weak to mention."""
    guess: Direction
    squared_error: Callable[[Direction], float]
    """Of a candidate for up, in standard deviations."""

    def agrees_with(self, up: Direction) -> bool:
        return self.squared_error(up) < _AGREEMENT_SIGMAS**2


def most_likely_up(cues: Sequence[Cue]) -> Direction:
    def cost(up: Direction) -> float:
        return sum(np.log1p(cue.squared_error(up)) for cue in cues)

    return min((_descend(cost, cue.guess) for cue in cues), key=cost)


def rotation_to_level(up: Direction) -> Float[np.ndarray, "3 3"]:
    return Rotation.align_vectors([[0, 0, 1]], [up])[0].as_matrix()


def scene_cues(photos: Sequence[Photo], metadata: Sequence[PhotoMetadata], points: np.ndarray) -> list[Cue]:
    """What the attitude tags, the cameras and the ground suggest."""
    poses = np.array([_upright_pose(photo, tags) for photo, tags in zip(photos, metadata, strict=True)])
    backward, top = -poses[:, :3, 2].mean(axis=0), -poses[:, :3, 1].mean(axis=0)
    cues = [_direction_cue("", backward + top, _UPRIGHT_DEG)]
    if np.linalg.norm(backward) > np.cos(np.radians(_NADIR_DEG)):
        cues.append(_direction_cue("the direction of view", backward, _NADIR_DEG))

    tagged = [(photo, tags.attitude) for photo, tags in zip(photos, metadata, strict=True) if tags.attitude]
    if tagged:
        ups = np.array([photo.world_from_camera[:3, :3] @ attitude.up_in_camera for photo, attitude in tagged])
        middle = _unit(np.median(ups, axis=0))
        scatter_deg = np.median([_angle_deg(up, middle) for up in ups])
        sigma_deg = float(np.maximum(np.median([attitude.tilt_sigma_deg for _, attitude in tagged]), scatter_deg))
        usual = [up for up in ups if _angle_deg(up, middle) <= 3 * sigma_deg]
        cues.append(_direction_cue("the attitude tags", np.mean(usual, axis=0), sigma_deg))
    if (level := up_of_level_cameras(poses)) is not None:
        roll_deg = np.degrees(np.sqrt(np.mean((poses[:, :3, 0] @ level) ** 2)))
        # A few leaning cameras fit some plane by chance.
        sigma_deg = 1 + 1.5 * roll_deg if len(poses) >= 4 else 8.0
        cues.append(_direction_cue("the cameras' horizons", level, sigma_deg))
    if (ground := ground_normal(poses, points)) is not None:
        cues.append(_direction_cue("the ground", ground, _GROUND_SLOPE_DEG))
    return cues


def height_cue(
    name: str,
    positions_m: Float[np.ndarray, "n 3"],
    heights_m: Float[np.ndarray, " n"],
    sigma_m: float,
    near: Direction,
) -> Cue:
    """Measured heights of reconstructed points. Along a single line they say nothing of the tilt about it.

    Errors of height drift, and so do not average out: any number of them counts as three.
    """
    centred = np.column_stack([positions_m, -heights_m])
    moments = np.cov(centred.T, bias=True)

    def mean_square_m2(up: Direction) -> float:
        return float(np.append(up, 1) @ moments @ np.append(up, 1))

    best = _descend(mean_square_m2, near)
    least_m2 = mean_square_m2(best)
    weight = min(len(heights_m), 3) / max(sigma_m**2, least_m2)
    return Cue(name, best, lambda up: weight * max(mean_square_m2(up) - least_m2, 0))


def _direction_cue(name: str, direction: Direction, sigma_deg: float) -> Cue:
    guess = _unit(direction)
    return Cue(name, guess, lambda up: (_angle_deg(up, guess) / sigma_deg) ** 2)


def _descend(cost: Callable[[Direction], float], start: Direction) -> Direction:
    tangents = rotation_to_level(start)[:2]
    options = {"initial_simplex": [[0, 0], [0.02, 0], [0, 0.02]], "xatol": 1e-7, "fatol": 1e-9}
    step = minimize(lambda step: cost(_unit(start + step @ tangents)), (0, 0), method="Nelder-Mead", options=options).x
    return _unit(start + step @ tangents)


def _upright_pose(photo: Photo, metadata: PhotoMetadata) -> np.ndarray:
    turns = 0 if photo.exif_applied else metadata.header.quarter_turns_to_upright
    pose = photo.world_from_camera.copy()
    pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler("z", 90 * turns, degrees=True).as_matrix()
    return pose


def _unit(vector: np.ndarray) -> Direction:
    length = np.linalg.norm(vector)
    return vector / length if length > 1e-12 else np.array([0.0, 0.0, 1.0])


def _angle_deg(a: Direction, b: Direction) -> float:
    return float(np.degrees(np.arccos(min(max(a @ b, -1.0), 1.0))))
