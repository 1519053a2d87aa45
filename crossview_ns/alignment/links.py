"""What matched features say about two stations: the turn between them, and the direction from one to the other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.optimize import least_squares

from crossview_ns.alignment.lattice import Lattice
from crossview_ns.priors.station import Station
from geosplat.depth.tie_points import grey_levels
from geosplat.descriptors import detect_sift, match_descriptors

_FEATURES_PER_PHOTO = 1500
_NEIGHBOURS = 3
_FARTHEST_M = 50.0
_FEWEST_MATCHES = 10
_MOST_MATCHES = 200
_MODEL_ERROR = np.radians([0.5, 1.5])
"""What errors of tilt, lens and altitude, and the lattice's steps, add to the doubt of a turn and of a bearing."""
_MOST_SURPRISE = 12.0
"""Matches on repeated windows can agree on something false."""


@dataclass(frozen=True, eq=False)
class Link:
    first: int
    second: int
    offset_m: Float[np.ndarray, "2"]
    """From the first station to the second, as stated."""
    angles: Float[np.ndarray, "2"]
    """With the first station's heading taken as right: the turn that the second needs, and its bearing."""
    doubt: Float[np.ndarray, "2"]

    def surprise(self, first: Float[np.ndarray, "a 3"], second: Float[np.ndarray, "b 3"]) -> Float[np.ndarray, "a b"]:
        """The negative log-likelihood of each pair of changes to the stations."""
        first, second = first.astype(np.float32), second.astype(np.float32)
        stated = np.array([*self.offset_m, -self.angles[0]], np.float32)
        east, north, turn = (second + stated).T[:, None] - first.T[..., None]
        bearing = np.float32(self.angles[1]) + first[:, 2, None]
        aside, ahead = (
            east * np.cos(bearing) - north * np.sin(bearing),
            east * np.sin(bearing) + north * np.cos(bearing),
        )
        turn_doubt, bearing_doubt = self.doubt.astype(np.float32)
        astray = (aside**2 + np.minimum(ahead, 0) ** 2) / (0.1 + (ahead * bearing_doubt) ** 2)
        return np.minimum(((turn / turn_doubt) ** 2 + astray) / 2, _MOST_SURPRISE)


def find_links(stations: Sequence[Station], lattice: Lattice) -> list[Link]:
    positions = np.array([station.position for station in stations])
    distances = np.linalg.norm(positions[:, None] - positions, axis=-1)
    pairs = {
        (min(index, other), max(index, other))
        for index, row in enumerate(distances)
        for other in np.argsort(row)[1 : _NEIGHBOURS + 1].tolist()
        if row[other] < _FARTHEST_M
    }
    features = {index: _features(stations[index]) for index in {index for pair in pairs for index in pair}}
    links = []
    for first, second in sorted(pairs):
        (rays, found), (other_rays, other_found) = features[first], features[second]
        own, theirs = match_descriptors(found, other_found).T
        thin = slice(None, None, len(own) // _MOST_MATCHES + 1)
        offset = positions[second] - positions[first]
        tolerance = 1.0 / stations[first].shots[0].view.camera.fx
        if pose := _relative_pose(rays[own[thin]], other_rays[theirs[thin]], offset, tolerance, lattice):
            links.append(Link(first, second, offset[:2], *pose))
    return links


def _features(station: Station) -> tuple[np.ndarray, np.ndarray]:
    """The directions and descriptors of the features in all its photos. Clouds drift, so the sky has none."""
    rays, descriptors = [], []
    for shot, sky in zip(station.shots, station.skies, strict=True):
        pixels, found = detect_sift(grey_levels(shot.view), shot.view.usable & ~sky, _FEATURES_PER_PHOTO)
        rays.append(shot.view.camera.directions(pixels))
        descriptors.append(found)
    return np.concatenate(rays), np.concatenate(descriptors)


def _errors(rays: np.ndarray, others: np.ndarray, turn: float, travel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each match's angle off its epipolar plane, for each direction of travel, and whether it meets in front."""
    cos, sin = np.cos(turn), np.sin(turn)
    others = others @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], rays.dtype)
    own, theirs = travel @ rays.T, travel @ others.T
    return travel @ np.cross(rays, others).T / np.sqrt(2.0001 - own**2 - theirs**2), own - theirs > -0.005


def _travel(bearing: np.ndarray, climb: np.ndarray) -> np.ndarray:
    return np.stack(
        [np.sin(bearing) * np.cos(climb), np.cos(bearing) * np.cos(climb), np.sin(climb) + 0 * bearing], axis=-1
    )


def _relative_pose(
    rays: np.ndarray, others: np.ndarray, offset_m: np.ndarray, tolerance: float, lattice: Lattice
) -> tuple[np.ndarray, np.ndarray] | None:
    """Gravity is known, so the two angles can be searched exhaustively."""
    if len(rays) < _FEWEST_MATCHES:
        return None
    climb = np.arctan2(offset_m[2], max(np.hypot(*offset_m[:2]), lattice.position_error_m))
    bearings, turns = np.radians(np.arange(0, 360, 2.0)), np.arange(-1, 1, 0.01) * min(3 * lattice.heading_error, np.pi)
    travel, narrow = _travel(bearings, climb).astype(np.float32), (rays.astype(np.float32), others.astype(np.float32))
    votes = np.zeros((len(turns), len(bearings)))
    for row, turn in enumerate(turns):
        errors, in_front = _errors(*narrow, turn, travel)
        votes[row] = (np.maximum(1 - (errors / (tolerance + 0.004)) ** 2, 0) * in_front).sum(axis=1)
    row, column = divmod(int(votes.argmax()), len(bearings))

    def residuals(angles: np.ndarray) -> np.ndarray:
        errors = _errors(rays, others, angles[0], _travel(angles[1], angles[2]))[0]
        return np.append(errors / tolerance, (angles[2] - climb) / 0.05)

    fit = least_squares(residuals, [turns[row], bearings[column], climb], loss="arctan", x_scale=0.01, max_nfev=20)
    agree = np.abs(fit.fun) < 1
    agree[:-1] &= _errors(rays, others, fit.x[0], _travel(fit.x[1], fit.x[2]))[1]
    if agree.sum() < _FEWEST_MATCHES + 0.1 * len(rays):
        return None
    variances = np.diag(np.linalg.inv(fit.jac[agree].T @ fit.jac[agree] + 1e-6 * np.eye(3)))[:2]
    return fit.x[:2], np.sqrt(variances + _MODEL_ERROR**2)
