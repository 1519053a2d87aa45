"""Sorting geotagged photos into scenes, and each scene's photos into training and held-out ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from geosplat.geo.geodesy import ecef_from_geodetic
from geosplat.street_folder import Shot


def group_shots(shots: Sequence[Shot], radius_m: float, max_photos: int) -> list[list[Shot]]:
    """Each shot joins one group: that of the first free shot within `radius_m`, whose nearest are taken first."""
    positions = _positions(shots)
    tree, free = KDTree(positions), np.ones(len(shots), bool)
    groups = []
    for first in range(len(shots)):
        if free[first]:
            near = np.array(tree.query_ball_point(positions[first], radius_m, return_sorted=True))
            near = near[free[near]]
            members = near[np.argsort(np.linalg.norm(positions[near] - positions[first], axis=1), kind="stable")]
            free[members[:max_photos]] = False
            groups.append([shots[index] for index in sorted(members[:max_photos])])
    return groups


def with_split(shots: Sequence[Shot], hold_out_every: int) -> list[Shot]:
    """Hold out the second shot along the street, and every so many after it, so that most lie between training ones."""
    offsets = _positions(shots) - _positions(shots[:1])
    along = offsets @ offsets[np.linalg.norm(offsets, axis=1).argmax()]
    held_out = set(np.argsort(along, kind="stable")[1::hold_out_every].tolist())
    return [replace(shot, trains=index not in held_out) for index, shot in enumerate(shots)]


def _positions(shots: Sequence[Shot]) -> np.ndarray:
    """Earth-centred, so that groups know no date line and no map zone."""
    return ecef_from_geodetic(np.array([(shot.longitude_deg, shot.latitude_deg, 0.0) for shot in shots]))
