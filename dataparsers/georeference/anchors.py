"""Points whose place is known both in a reconstruction and on Earth: camera stations, and ground control."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import least_squares

from dataparsers.georeference.evidence import Evidence
from dataparsers.georeference.odm_files import ControlPoint
from dataparsers.metadata import Fix
from dataparsers.survey import Photo
from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import ecef_from_geodetic, enu_from_geodetic
from geosplat.lens import Lens

_SITE_RADIUS_M = 1000.0
_MARKING_ERROR = 0.01
"""How far, as a share of the photo's long side, a mark may lie from its point before it counts as a mistake."""
_LEAST_ANGLE_DEG = 1.0


@dataclass(frozen=True, eq=False)
class Anchor:
    name: str
    position: Float[np.ndarray, "3"]
    """In the reconstruction."""
    fix: Fix


def camera_anchors(photos: Sequence[Photo], evidence: Evidence) -> tuple[list[Anchor], list[str]]:
    """The usable fixes, and the names of photos whose fix is far from all others or repeats an earlier one."""
    fixes = ((photo, evidence.metadata[photo.path].fix) for photo in photos)
    anchors = [Anchor(photo.path.name, photo.world_from_camera[:3, 3], fix) for photo, fix in fixes if fix]
    # A receiver that loses the satellites goes on writing its last fix.
    firsts = {(anchor.fix.longitude_deg, anchor.fix.latitude_deg): anchor for anchor in reversed(anchors)}
    fresh = list(firsts.values())[::-1]
    near = [anchor for anchor, far in zip(fresh, are_far([a.fix for a in fresh]), strict=True) if not far]
    kept = set(near)
    return near, [anchor.name for anchor in anchors if anchor not in kept]


def control_anchor(point: ControlPoint, photos: Sequence[Photo], evidence: Evidence) -> Anchor | None:
    """The point, triangulated from the most marks that agree. None unless two do, from different directions."""
    marks = []
    for photo in photos:
        if pixel := point.sightings.get(photo.path):
            header = evidence.metadata[photo.path].header
            lens = photo.lens.resized(*header.size(photo.exif_applied))
            pixel = header.shown_from_stored(pixel) if photo.exif_applied else pixel
            marks.append(_Mark(lens, photo.world_from_camera, np.array(pixel)))
    guesses = (guess for pair in combinations(marks[:12], 2) if (guess := _intersection(pair)) is not None)
    agreeing = ([mark for mark in marks if np.linalg.norm(mark.error(guess)) < _MARKING_ERROR] for guess in guesses)
    position = _intersection(max(agreeing, key=len, default=[]))
    return None if position is None else Anchor(point.label, position, point.fix)


def are_far(fixes: Sequence[Fix]) -> Bool[np.ndarray, " n"]:
    """Which fixes cannot belong to the site where most of them lie."""
    distances_m = _distances_from_middle_m(fixes)
    return distances_m > max(_SITE_RADIUS_M, 10 * np.median(distances_m)) if fixes else np.zeros(0, bool)


def origin_among(fixes: Sequence[Fix]) -> EnuOrigin:
    """At the most central fix, since means of longitudes fail at the antimeridian."""
    central = fixes[int(np.argmin(_distances_from_middle_m(fixes)))]
    heights_m = [fix.height_m for fix in fixes if fix.height_m is not None]
    longitude_deg = central.longitude_deg - 360 * round(central.longitude_deg / 360)
    if not heights_m:
        return EnuOrigin(central.latitude_deg, longitude_deg, 0.0)
    return EnuOrigin(central.latitude_deg, longitude_deg, float(np.median(heights_m)), central.height_datum)


def enu_of(fixes: Sequence[Fix], origin: EnuOrigin) -> Float[np.ndarray, "n 3"]:
    """Up is NaN where a fix has no height."""
    geodetic = np.array([(fix.longitude_deg, fix.latitude_deg, fix.height_m) for fix in fixes], float).reshape(-1, 3)
    enu = enu_from_geodetic(np.nan_to_num(geodetic, nan=origin.height_m), origin)
    enu[np.isnan(geodetic[:, 2]), 2] = np.nan
    return enu


def _distances_from_middle_m(fixes: Sequence[Fix]) -> np.ndarray:
    if not fixes:
        return np.zeros(0)
    ecef = ecef_from_geodetic(np.array([(fix.longitude_deg, fix.latitude_deg, 0.0) for fix in fixes]))
    return np.linalg.norm(ecef - np.median(ecef, axis=0), axis=1)


@dataclass(frozen=True, eq=False)
class _Mark:
    lens: Lens
    pose: np.ndarray
    pixel: np.ndarray

    def error(self, point: np.ndarray) -> np.ndarray:
        x, y, z = (point - self.pose[:3, 3]) @ self.pose[:3, :3]
        pixel = self.lens.pixels_from_rays(np.array([x, y]) / max(z, 1e-9))
        return (pixel - self.pixel) / max(self.lens.width, self.lens.height)


def _intersection(marks: Sequence[_Mark]) -> np.ndarray | None:
    """Start where the rays would meet without distortion, and minimise the error in the photos."""
    if len(marks) < 2:
        return None
    rays = np.array([m.pose[:3, :3] @ (*(m.pixel - (m.lens.cx, m.lens.cy)) / (m.lens.fx, m.lens.fy), 1) for m in marks])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    if (rays @ rays.T).min() > np.cos(np.radians(_LEAST_ANGLE_DEG)):
        return None
    across = np.eye(3) - rays[:, :, None] * rays[:, None, :]
    start = np.linalg.solve(across.sum(axis=0), np.einsum("nij,nj->i", across, [m.pose[:3, 3] for m in marks]))
    if (start - marks[0].pose[:3, 3]) @ rays[0] <= 0:
        return None
    return (
        start + least_squares(lambda step: np.ravel([m.error(start + step) for m in marks]), np.zeros(3), method="lm").x
    )
