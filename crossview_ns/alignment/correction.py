"""Weighing all the evidence on each station's pose, and acting only on what it settles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from crossview_ns.alignment.lattice import AZIMUTH_STRIDE, Lattice
from crossview_ns.alignment.links import Link, find_links
from crossview_ns.alignment.tile_match import tile_correlation
from crossview_ns.priors.shots import shots_of
from crossview_ns.priors.sky import SkySegmenter, skies_of
from crossview_ns.priors.skyline import skyline_mismatch
from crossview_ns.priors.station import Station, stations_of
from crossview_ns.priors.terrain import Terrain, terrain_of
from geosplat.capture import Capture, View
from geosplat.errors import InputError

_SIDE_PX = 518
_SAMPLES = 1200
_ROUNDS = 3
_SKYLINE_WEIGHT, _TILE_WEIGHT = 18.0, 100.0
"""From scores to log-likelihoods, set on generated towns."""
_MOST_SKYLINE_MISSED, _LEAST_CORRELATION = 0.18, 0.2
_MOST_DOUBT = 0.7
"""As a share of the expected error."""
_LEAST_SIGNIFICANCE = 1.5
_LEAST_CHANGE = (1.0, np.radians(1.5))
"""A smaller shift or turn is within the maps' own errors."""


@dataclass(frozen=True)
class Correction:
    """What was done to the photos of one spot. A shift or turn is zero where the evidence did not call for one."""

    names: tuple[str, ...]
    east_m: float
    north_m: float
    turn_deg: float
    """Clockwise."""
    position_doubt_m: float
    heading_doubt_deg: float
    """Standard deviations of the estimates, whether or not they were applied."""
    evidence: tuple[str, ...]

    @property
    def applied(self) -> bool:
        return bool(self.east_m or self.north_m or self.turn_deg)

    def __str__(self) -> str:
        moved = self.east_m or self.north_m
        position = f"moved {self.east_m:+.1f} m east and {self.north_m:+.1f} m north" if moved else "position kept"
        sense = "clockwise" if self.turn_deg > 0 else "anticlockwise"
        heading = f"turned {abs(self.turn_deg):.1f}° {sense}" if self.turn_deg else "heading kept"
        if not self.evidence:
            return f"{', '.join(self.names)}: pose kept, since no map or other photo matches well enough to judge it."
        return (
            f"{', '.join(self.names)}: {position} (±{self.position_doubt_m:.1f} m), {heading} "
            f"(±{self.heading_doubt_deg:.1f}°), judged by {' and '.join(self.evidence)}."
        )


def correct_poses(
    capture: Capture,
    camera_heights_m: Mapping[str, float] | None = None,
    *,
    position_error_m: float = 3.0,
    heading_error_deg: float = 10.0,
    sky_masks: Mapping[str, np.ndarray] | None = None,
    segmenter: SkySegmenter | None = None,
) -> tuple[Capture, list[Correction]]:
    """The capture with better positions and headings, and an account for each spot from which photos were taken.

    The search reaches twice the expected errors. Other arguments are as for `estimate_priors`.
    """
    if not (0 < position_error_m <= 50 and 0 < heading_error_deg <= 90):
        raise InputError(
            f"The expected pose errors are {position_error_m:g} m and {heading_error_deg:g}°. "
            "Give more than 0 for each, and at most 50 m and 90°."
        )
    lattice, shots = Lattice(position_error_m, np.radians(heading_error_deg)), shots_of(capture, _SIDE_PX)
    stations = stations_of(shots, skies_of(shots, sky_masks or {}, segmenter), camera_heights_m or {})
    terrain = terrain_of(capture, np.array([station.foot for station in stations]), 2 * _SIDE_PX)
    judgements = [_judge_by_maps(station, terrain, lattice) for station in stations]
    links = find_links(stations, lattice)
    beliefs = _beliefs([lattice.surprise + surprise for surprise, _ in judgements], links, lattice)
    corrections, views = [], {view.name: view for view in capture.views}
    for index, (station, (_, evidence), belief) in enumerate(zip(stations, judgements, beliefs, strict=True)):
        evidence += ("other photos",) * any(index in (link.first, link.second) for link in links)
        correction = _decide(tuple(shot.view.name for shot in station.shots), evidence, *belief, lattice)
        corrections.append(correction)
        if correction.applied:
            views |= {name: _corrected(views[name], correction, capture.frame.scale) for name in correction.names}
    return replace(capture, views=tuple(views.values())), corrections


def _judge_by_maps(station: Station, terrain: Terrain, lattice: Lattice) -> tuple[np.ndarray, tuple[str, ...]]:
    """The negative log-likelihood of each change. A map that fits no pose well is ignored."""
    surprise, evidence = np.zeros(len(lattice.changes)), []
    skyline_deg = 360 * np.isfinite(station.skyline.elevation).mean()
    if terrain.measured.any() and station.skyline.clear.any():
        mismatch = skyline_mismatch(station, terrain, lattice.shifts_m, lattice.turn_steps.tolist(), AZIMUTH_STRIDE)
        share = mismatch.T.ravel() / skyline_deg
        if share.min() < min(0.5 * np.median(share), _MOST_SKYLINE_MISSED):
            surprise += _SKYLINE_WEIGHT * np.log(share + 0.03)
            evidence.append("the DSM's skyline")
    if terrain.imaged.any():
        correlation = tile_correlation(station, terrain, lattice)
        if correlation.max() > _LEAST_CORRELATION:
            # Shadows move between the tile and the photos, so the tile must not outvote a skyline that fits.
            surprise -= _TILE_WEIGHT * (0.2 if evidence else 1.0) * correlation
            evidence.append("the tile")
    return surprise, tuple(evidence)


def _beliefs(
    surprises: Sequence[np.ndarray], links: Sequence[Link], lattice: Lattice
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each station, likely changes and their probabilities, by belief propagation over a sample of the lattice."""
    rng, changes, own = np.random.default_rng(0), [], []
    for surprise in surprises:
        # Priority sampling of a flattened belief keeps what is likely, and a fair share of what a link may yet favour.
        flattened = softmax(-surprise / 3)
        priority = flattened / rng.uniform(1e-12, 1, len(surprise))
        order = np.argsort(-priority)[: _SAMPLES + 1]
        chosen, threshold = order[:-1], priority[order[-1]]
        changes.append(lattice.changes[chosen])
        own.append(-surprise[chosen] - np.log(np.minimum(flattened[chosen] / threshold, 1)))
    agreement = {}
    for link in links:
        agreement[link.first, link.second] = np.exp(-link.surprise(changes[link.first], changes[link.second]))
        agreement[link.second, link.first] = agreement[link.first, link.second].T
    messages = {edge: np.zeros(len(changes[edge[1]])) for edge in agreement}

    def belief(index: int, without: int = -1) -> np.ndarray:
        return softmax(own[index] + sum(heard for (a, b), heard in messages.items() if b == index and a != without))

    for _ in range(_ROUNDS):
        for source, target in agreement:
            messages[source, target] = np.log(belief(source, target).astype(np.float32) @ agreement[source, target])
    return [(changes[index], belief(index)) for index in range(len(own))]


def _decide(
    names: tuple[str, ...],
    evidence: tuple[str, ...],
    changes: Float[np.ndarray, "n 3"],
    probabilities: Float[np.ndarray, " n"],
    lattice: Lattice,
) -> Correction:
    """Apply what is well beyond its own doubt. A street often settles the position across it but not along it."""
    mean, covariance = probabilities @ changes, np.cov(changes.T, aweights=probabilities, ddof=0)
    variances, axes = np.linalg.eigh(covariance[:2, :2])
    doubts = np.sqrt(np.maximum(np.append(variances, covariance[2, 2]), 0))
    parts = np.append(mean[:2] @ axes, mean[2])
    expected = np.array([lattice.position_error_m, lattice.position_error_m, lattice.heading_error])
    settled = (doubts < _MOST_DOUBT * expected) & bool(evidence)
    shift = axes @ (parts[:2] * settled[:2])
    shift *= np.linalg.norm(shift) > max(_LEAST_CHANGE[0], _LEAST_SIGNIFICANCE * (doubts[:2] * settled[:2]).max())
    turn = mean[2] * (settled[2] and abs(mean[2]) > max(_LEAST_CHANGE[1], _LEAST_SIGNIFICANCE * doubts[2]))
    numbers = (*shift, np.degrees(turn), doubts[1], np.degrees(doubts[2]))
    east_m, north_m, turn_deg, position_doubt_m, heading_doubt_deg = (float(number) + 0.0 for number in numbers)
    return Correction(names, east_m, north_m, turn_deg, position_doubt_m, heading_doubt_deg, evidence)


def _corrected(view: View, correction: Correction, units_per_m: float) -> View:
    pose, turn = view.camera.world_from_camera.copy(), np.radians(correction.turn_deg)
    pose[:2, :3] = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]) @ pose[:2, :3]
    pose[:2, 3] += np.array([correction.east_m, correction.north_m]) * units_per_m
    return replace(view, camera=replace(view.camera, world_from_camera=pose))
