"""Depth from the photos themselves, where it can be had: dense stereo, and a monocular network."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from crossview_ns.priors.casting import FAR_M
from crossview_ns.priors.depth import GUESSED, MATCHED, Sight
from crossview_ns.priors.shots import shrunk
from geosplat.camera import Camera
from geosplat.depth.calibration import calibrate
from geosplat.depth.monocular import DepthPrior
from geosplat.depth.parallax import ParallaxFrame
from geosplat.depth.relief import Relief
from geosplat.depth.stereo import measure_depth
from geosplat.geo.plane import Plane

_TYPICAL_M = 25.0
_NEAREST_M = 4.0
_STEREO_SIDE_PX = 160
_BASELINES_M = (0.3, 15.0)
"""Over more, a street changes its look too much for square windows to match."""
_MOST_LOG_CHANGE = 0.7
"""A match this far from the columns' depth is more often a repeated window than a surface."""
_TRUSTED = 0.5
"""The confidence from which a depth serves to calibrate a monocular network."""
_LEAST_CORRELATION = 0.8


class _Street(Relief):
    """Things stand all round a street camera, so parallax is counted from a typical depth and not from the ground."""

    def frame(self, camera: Camera) -> ParallaxFrame:
        return ParallaxFrame(camera, np.array([0, 0, 1 / _TYPICAL_M]), 1 / (camera.fx * _TYPICAL_M), FAR_M)

    def search_range(self, frame: ParallaxFrame) -> tuple[float, float]:
        return -1 / _TYPICAL_M / frame.unit, (1 / _NEAREST_M - 1 / _TYPICAL_M) / frame.unit


_STREET = _Street(Plane(np.zeros(3), np.array([0.0, 0.0, 1.0])), np.zeros((0, 3)), _TYPICAL_M)


def with_stereo(sights: Sequence[Sight]) -> list[Sight]:
    """Where photos were taken a few steps apart, replace the depths that no map gave with measured ones."""
    positions = np.array([sight.shot.view.camera.position for sight in sights])
    baselines = np.linalg.norm(positions[:, None] - positions, axis=-1)
    paired = np.flatnonzero(((baselines > _BASELINES_M[0]) & (baselines < _BASELINES_M[1])).any(axis=1))
    refined = list(sights)
    if not len(paired):
        return refined
    views = [replace(sights[k].shot.view, mask=sights[k].shot.view.usable & ~sights[k].sky) for k in paired]
    for index, depth in zip(
        paired, measure_depth([shrunk(view, _STEREO_SIDE_PX) for view in views], _STREET), strict=True
    ):
        sight = sights[index]
        depth = cv2.resize(depth, sight.sky.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        ratio = np.log(depth / sight.depth_m)
        agrees = np.abs(ratio) < 0.1
        taken = (np.abs(ratio) < _MOST_LOG_CHANGE) & ~sight.sky & ~sight.street & ~sight.mapped
        change = np.where(taken, ratio, 0).astype(np.float32)
        change = np.where(sight.sky | sight.street | sight.mapped, 0, cv2.medianBlur(change, 5))
        measured = (agrees | (taken & (np.abs(change - ratio) < 0.1))) & ~sight.sky
        refined[index] = replace(
            sight,
            depth_m=sight.depth_m * np.exp(change),
            confidence=np.where(measured, np.maximum(sight.confidence, np.float32(MATCHED)), sight.confidence),
            measured=sight.measured | measured,
        )
    return refined


def with_monocular(sight: Sight, prior: DepthPrior) -> Sight:
    """Replace guessed depths with a network's, calibrated on the trusted ones, if it can tell those apart at all."""
    view = sight.shot.view
    solid, frame = view.usable & ~sight.sky, _STREET.frame(view.camera)
    trusted = solid & (sight.confidence >= _TRUSTED)
    prediction = prior.predict(view.rgb)
    calibrated = calibrate(prediction, prior.inverse, frame, np.where(trusted, frame.parallax(sight.depth_m), np.nan))
    if calibrated is None or calibrated.scale <= 0:
        return sight
    known = sight.depth_m[trusted] ** (-1 if prior.inverse else 1)
    if not np.corrcoef(prediction[trusted], known)[0, 1] > _LEAST_CORRELATION:
        return sight
    guessed = solid & ~trusted
    depth = np.where(guessed, frame.depth(calibrated.parallax), sight.depth_m).astype(np.float32)
    return replace(
        sight,
        depth_m=depth,
        street=sight.street & (depth > 0.8 * sight.depth_m),
        confidence=np.where(guessed, np.float32(2 * GUESSED), sight.confidence),
    )
