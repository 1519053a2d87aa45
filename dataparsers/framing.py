"""Choosing the scene frame: centred on what the cameras see, of about unit size, and with z up."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from geosplat.camera import Camera
from geosplat.geo.frame import EnuOrigin, SceneFrame
from geosplat.geo.plane import dominant_plane

_Z = np.array([0.0, 0.0, 1.0])
_MOST_POINTS = 5000
_FEWEST_POINTS = 12
_GIMBAL_ERROR_DEG = 3.0
_GROUND_SLOPE_DEG = 10.0
"""Ground this close to level is taken for a real slope in a z-up input."""
_CAMERA_TILT_DEG = 35.0
"""How far a camera with no gimbal, on a kite or a wing, may lean."""
_USUAL_OVERLAP = 0.7
_MOST_RANGES = 10


def choose_frame(
    cameras: Sequence[Camera], points: Float[np.ndarray, "n 3"], origin: EnuOrigin | None
) -> tuple[SceneFrame, str]:
    """The frame for these training cameras and points, and a sentence that says how it was chosen."""
    poses = np.array([camera.world_from_camera for camera in cameras])
    seen = _seen_points(cameras, points)
    if origin:
        rotation = np.eye(3)
        account = (
            f"Georeferenced: east-north-up about latitude {origin.latitude_deg:.7f}, longitude "
            f"{origin.longitude_deg:.7f}, height {origin.height_m:.2f} m (datum: {origin.height_datum})."
        )
    else:
        up, evidence = _find_up(poses, seen)
        rotation = np.eye(3) if up is _Z else Rotation.align_vectors([_Z], [up])[0].as_matrix()
        account = f"Not georeferenced: {evidence}."
    subject = seen if len(seen) >= _FEWEST_POINTS else _guess_subject(cameras, poses)
    centre = np.median(subject, axis=0)

    def reach(positions: np.ndarray) -> np.ndarray:
        return np.abs((positions - centre) @ rotation.T).max(axis=1)

    # Points toward the horizon, and stray ones, must not shrink the rest.
    radius = max(reach(poses[:, :3, 3]).max(), np.percentile(reach(subject), 90))
    # Nor may a long flight bring the ground near the renderers' near plane, which is at 0.01.
    radius = min(radius, _MOST_RANGES * np.median(KDTree(poses[:, :3, 3]).query(subject)[0]))
    return SceneFrame(origin, centre, rotation, float(1 / radius)), account


def _seen_points(cameras: Sequence[Camera], points: np.ndarray) -> np.ndarray:
    points = points[:: len(points) // _MOST_POINTS + 1]
    return points[np.any([camera.contains(*camera.project(points)) for camera in cameras], axis=0)]


def _guess_subject(cameras: Sequence[Camera], poses: np.ndarray) -> np.ndarray:
    """A point ahead of each camera: where the lines of sight meet, or else at the range of a usual overlap."""
    positions, forward = poses[:, :3, 3], poses[:, :3, 2]
    offsets = positions - positions[0]
    across = np.eye(3) - forward[:, :, None] * forward[:, None, :]
    if np.linalg.eigvalsh(across.mean(axis=0))[0] > _sin(10) ** 2:
        meeting = np.linalg.solve(across.sum(axis=0), np.einsum("nij,nj->i", across, offsets))
        depths = np.einsum("ni,ni->n", meeting - offsets, forward)
        if depths.min() > 1e-3 * np.abs(offsets).max() > 0:
            return positions + forward * depths[:, None]
    stations = np.unique(offsets, axis=0)
    spacing = np.median(KDTree(stations).query(stations, k=2)[0][:, 1]) if len(stations) > 1 else 1.0
    spans = np.array([camera.width / camera.fx for camera in cameras])
    depths = np.where([camera.orthographic for camera in cameras], spans, spacing / ((1 - _USUAL_OVERLAP) * spans))
    return positions + forward * depths[:, None]


def _find_up(poses: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, str]:
    """The upward direction, which is `_Z` itself where the input is already level, and the evidence for it."""
    kept = _Z, "the input's z axis is already up"
    level = up_of_level_cameras(poses)
    if level is not None and _within(level, _Z, _GIMBAL_ERROR_DEG):
        return kept
    ground = ground_normal(poses, points)
    if ground is not None:
        return kept if _within(ground, _Z, _GROUND_SLOPE_DEG) else (ground, "levelled on the ground among the points")
    # A few leaning cameras fit some plane by chance, which is no reason to give up a plausible z.
    if level is not None and (len(poses) >= 4 or not _could_be_up(_Z, poses)):
        return kept if _within(level, _Z, _GROUND_SLOPE_DEG) else (level, "levelled on the cameras' horizons")
    if _could_be_up(_Z, poses):
        return kept
    backward = -poses[:, :3, 2].mean(axis=0)
    if np.linalg.norm(backward) < 0.1:
        return _Z, "nothing shows which way is up, so the input's z axis is kept"
    return backward / np.linalg.norm(backward), "levelled by assuming that the cameras look down"


def _uprightness(up: np.ndarray, poses: np.ndarray) -> float:
    """At least 1 for level cameras, whether they look at the horizon, straight down or between."""
    return float(-(poses[:, :3, 1] + poses[:, :3, 2]).mean(axis=0) @ up)


def _could_be_up(up: np.ndarray, poses: np.ndarray) -> bool:
    roll = np.sqrt(np.mean((poses[:, :3, 0] @ up) ** 2))
    return bool(roll < _sin(_CAMERA_TILT_DEG)) and _uprightness(up, poses) > 0.5


def up_of_level_cameras(poses: np.ndarray) -> np.ndarray | None:
    """Image rows are horizontal. Where all are parallel, so is the flight. None if that singles out no direction."""
    rows, offsets = poses[:, :3, 0], poses[:, :3, 3] - poses[0, :3, 3]
    offsets -= offsets.mean(axis=0)
    row_scatter = rows.T @ rows / len(rows)
    flight_scatter = offsets.T @ offsets / max(np.sum(offsets**2), np.finfo(float).tiny)
    for scatter in (row_scatter, row_scatter + flight_scatter):
        spread, axes = np.linalg.eigh(scatter)
        if spread[1] > 0.05 and spread[1] > 10 * spread[0]:
            up = axes[:, 0] * np.sign(_uprightness(axes[:, 0], poses))
            if _could_be_up(up, poses):
                return up
    return None


def ground_normal(poses: np.ndarray, points: np.ndarray) -> np.ndarray | None:
    """The plane with the most points, among those that lie below the cameras and could not be a wall."""
    if len(points) < _FEWEST_POINTS:
        return None
    positions = poses[:, :3, 3]
    tolerance = float(0.01 * np.median(KDTree(positions).query(points)[0]))
    found = dominant_plane(points, positions, tolerance, lambda normal: _could_be_up(normal, poses))
    if found is None:
        return None
    plane, on_plane = found
    if on_plane.sum() < max(_FEWEST_POINTS, 0.15 * len(points)):
        return None
    # Points along one line, such as a shore, fit a plane at any tilt.
    return plane.normal if np.linalg.eigvalsh(np.cov(points[on_plane].T))[1] > (3 * tolerance) ** 2 else None


def _sin(angle_deg: float) -> float:
    return float(np.sin(np.radians(angle_deg)))


def _within(a: np.ndarray, b: np.ndarray, angle_deg: float) -> bool:
    return bool(a @ b > np.cos(np.radians(angle_deg)))
