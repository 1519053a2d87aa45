"""From COLMAP's first estimate of a block to one that also respects the metadata."""

from dataclasses import replace

import numpy as np

from dataparsers.georeference import Evidence, place
from dataparsers.georeference.anchors import enu_of
from dataparsers.poses.adjustment import PosePriors, Trust, adjust, reprojection_errors_px
from dataparsers.poses.shot import Block
from geosplat.geo.frame import EnuOrigin

_LEAST_SPREAD_PX = 0.2
_LEAST_SIGMA_PX = 0.5
_OUTLIER_SPREADS = 3.0
_LED_BY_METADATA = Trust(sigma_px=2.0, outlier_px=4.0, outlier_sigmas=10.0, sightings_per_photo=20)
_LEAST_ANGLE_DEG = 1.5


def refine(block: Block, evidence: Evidence) -> Block:
    """Ground control takes no part: it places the finished block, and never bends it."""
    placement = place(block.survey(), replace(evidence, control=()))
    block = block.moved(placement.similarity)
    # Over flat ground a shaken camera fits many poses. The first pass pulls toward the stated ones, and the second
    # lets the photos overrule them.
    block = adjust(block, _pose_priors(block, placement.origin, doubt=False), _LED_BY_METADATA)
    # Even under a robust loss a few false matches can dome a weak block, so they are dropped and it is solved again.
    for _ in range(2):
        spread_px = max(2 * float(np.median(reprojection_errors_px(block))), _LEAST_SPREAD_PX)
        trust = Trust(max(spread_px, _LEAST_SIGMA_PX), spread_px, outlier_sigmas=2.5, sightings_per_photo=1000)
        block = adjust(block, _pose_priors(block, placement.origin, doubt=True), trust)
        block = block.keeping(reprojection_errors_px(block) < _OUTLIER_SPREADS * spread_px)
        if len(block.points) == 0:
            return block
    return block.keeping(_has_parallax(block)[block.sightings[:, 2]])


def _pose_priors(block: Block, origin: EnuOrigin | None, doubt: bool) -> PosePriors:
    """Metadata that the block already contradicts is trusted only as far as it agrees."""
    count = len(block.shots)
    positions, sigmas_m = np.full((count, 3), np.nan), np.full((count, 3), np.nan)
    ups, sigmas_rad = np.zeros((count, 3)), np.full(count, np.inf)
    for index, shot in enumerate(block.shots):
        if origin and (fix := shot.metadata.fix):
            positions[index] = enu_of([fix], origin)[0]
            sigmas_m[index] = fix.horizontal_sigma_m, fix.horizontal_sigma_m, fix.vertical_sigma_m
        if attitude := shot.metadata.attitude:
            ups[index], sigmas_rad[index] = attitude.up_in_camera, np.radians(attitude.tilt_sigma_deg)

    misses_m = np.ma.masked_invalid(np.abs(positions - block.poses[:, :3, 3]))
    sigmas_m = np.maximum(sigmas_m, (doubt * np.ma.median(misses_m, axis=0).filled(0)).clip(0.01))
    if doubt and (tagged := np.isfinite(sigmas_rad)).any():
        sigmas_rad = np.maximum(sigmas_rad, np.median(np.linalg.norm(ups - block.poses[:, 2, :3], axis=1)[tagged]))
    return PosePriors(np.nan_to_num(positions), np.where(np.isnan(positions), np.inf, sigmas_m), ups, sigmas_rad)


def _has_parallax(block: Block) -> np.ndarray:
    """For each point, whether its rays spread enough to fix its depth."""
    shots, _, points = block.sightings.T
    rays = block.points[points] - block.poses[shots, :3, 3]
    sums = np.zeros_like(block.points)
    np.add.at(sums, points, rays / np.linalg.norm(rays, axis=1, keepdims=True))
    return np.linalg.norm(sums, axis=1) < np.bincount(points) * np.cos(np.radians(_LEAST_ANGLE_DEG / 2))
