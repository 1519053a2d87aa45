"""Drone flights over a town."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.synthetic.photography import camera_rays
from geosplat.synthetic.raycast import SKY, cast_rays
from geosplat.synthetic.town import Town

SurveyKind = Literal["nadir", "oblique"]

_FOCAL_PER_LONG_SIDE = 0.75
_NADIR_HEIGHT_M = 115.0
_ORBIT_RADIUS_M = 125.0
_ORBIT_HEIGHT_M = 72.0
_ORBIT_PITCH_RAD = math.radians(21)
_SEEN_SHARE = 0.85
"""How much of a held-out view the training views see, as in the real few-view scenes."""


@dataclass(frozen=True, eq=False)
class Flight:
    """Cameras in east-north-up metres."""

    training: tuple[Camera, ...]
    held_out: tuple[Camera, ...]


def survey(
    town: Town,
    kind: SurveyKind = "nadir",
    overlap: float = 0.7,
    size: tuple[int, int] = (512, 384),
    training: int = 3,
    held_out: int = 4,
) -> Flight:
    """Plan a flight over the town's centre, with the small errors of position and attitude that wind gives.

    A nadir flight looks down from parallel lines; an oblique one circles the centre with the horizon in view. `overlap`
    is the share of a picture that the next one also covers, and `size` is the width and height in pixels. Held-out
    cameras stand between the training ones and aside from them, so far that about 85% of what they show is seen.
    """
    if kind not in ("nadir", "oblique"):
        raise InputError(f"The survey kind {kind!r} is not known. Choose nadir or oblique.")
    if not 0 <= overlap < 1:
        raise InputError(f"The overlap is {overlap}. Give a share from 0 to below 1, such as 0.7.")
    if training < 1 or held_out < 0:
        raise InputError(f"The survey has {training} training and {held_out} held-out views. Give at least 1 and 0.")
    if min(size) < 1:
        raise InputError(f"The picture size is {size[0]} x {size[1]}. Give a width and height of at least 1 pixel.")

    route = _Route(town, kind, overlap, size, training)
    errors = np.random.default_rng(0).normal(size=(training + held_out, 2, 3))
    cameras = tuple(route.camera(stop, 0.0, 0.0, errors[stop]) for stop in range(training))
    others = []
    for k in range(held_out):
        stop = k * training // held_out
        ahead = 0.45 if route.column(stop) < (route.columns - 1) / 2 + k % 2 / 2 else -0.45
        others.append(_held_out_camera(route, cameras, stop, ahead, (-1) ** k, errors[training + k]))
    return Flight(cameras, tuple(others))


def seen_share(town: Town, camera: Camera, others: tuple[Camera, ...]) -> float:
    """The share of the surface in a camera's picture that some other perspective camera has in plain view."""
    coarse = camera.resized(48, 36)
    origins, directions = camera_rays(coarse, coarse.pixel_centres().reshape(-1, 2))
    depths, targets = cast_rays(town.grid, origins, directions)
    points = (origins + np.nan_to_num(depths, posinf=0)[:, None] * directions)[targets != SKY]
    seen = np.zeros(len(points), bool)
    for other in others:
        framed = ~seen & other.contains(*other.project(points))
        sight_lines = points[framed] - other.position
        # What hides a point from less than 1% of the way is its own foliage.
        _, obstacles = cast_rays(town.grid, np.tile(other.position, (len(sight_lines), 1)), sight_lines, limit=0.99)
        seen[framed] = obstacles == SKY
    return float(seen.mean()) if len(seen) else 0.0


@dataclass(frozen=True, eq=False)
class _Route:
    town: Town
    kind: SurveyKind
    overlap: float
    size: tuple[int, int]
    stops: int

    @property
    def columns(self) -> int:
        """The number of stops on one line."""
        return self.stops if self.kind == "oblique" or self.stops <= 4 else math.ceil(math.sqrt(self.stops))

    def column(self, stop: int) -> int:
        """Where a stop lies on its line. Every other line is flown backward."""
        line, place = divmod(stop, self.columns)
        return self.columns - 1 - place if line % 2 else place

    def camera(self, stop: int, ahead: float, aside: float, error: Float[np.ndarray, "2 3"]) -> Camera:
        """The camera `ahead` of a stop, counted in stops, and `aside` from the route, counted in pictures."""
        width, height = self.size
        focal_px = _FOCAL_PER_LONG_SIDE * max(self.size)
        along = (self.column(stop) + ahead - (self.columns - 1) / 2) * (1 - self.overlap)
        if self.kind == "nadir":
            line = stop // self.columns - (self.stops - 1) // self.columns / 2
            across = line * (1 - self.overlap) + aside
            position = np.array([along * width / focal_px, across * height / focal_px, 1]) * _NADIR_HEIGHT_M
            forward, up = np.array([0.0, 0.0, -1.0]), (0.0, 1.0, 0.0)
        else:
            field_rad = 2 * math.atan(width / 2 / focal_px)
            bearing = along * min(field_rad, 2 * math.pi / self.stops / (1 - self.overlap))
            position = np.array([math.sin(bearing), -math.cos(bearing), 0]) * _ORBIT_RADIUS_M + (0, 0, _ORBIT_HEIGHT_M)
            heading = aside * field_rad - bearing
            forward, up = np.array([math.sin(heading), math.cos(heading), -math.tan(_ORBIT_PITCH_RAD)]), (0.0, 0.0, 1.0)
        position = position + 1.2 * error[0]
        wobble = Rotation.from_rotvec(error[1] * (1.0, 1.0, 2.0), degrees=True)
        target, tilted_up = position + wobble.apply(forward), tuple(wobble.apply(up))
        return Camera.looking_at(target, position, width=width, height=height, focal_px=focal_px, up=tilted_up)


def _held_out_camera(
    route: _Route, training: tuple[Camera, ...], stop: int, ahead: float, side: int, error: Float[np.ndarray, "2 3"]
) -> Camera:
    """Move from a stop toward the next, and then aside, until the seen share has fallen to its target."""

    def moved(amount: float) -> Camera:
        return route.camera(stop, ahead * min(amount, 1), side * max(amount - 1, 0), error)

    near, far = 0.0, 2.0 + route.stops / route.columns
    for _ in range(10):
        middle = (near + far) / 2
        near, far = (middle, far) if seen_share(route.town, moved(middle), training) > _SEEN_SHARE else (near, middle)
    return moved(near)
