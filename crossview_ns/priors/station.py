"""The photos taken from one spot, and what they show in each direction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float

from crossview_ns.priors.shots import AZIMUTHS, Shot, cylinder, sample, shrunk
from geosplat.street_scene import HAND_HEIGHT_M

_SAME_SPOT_M = 0.02
_POLE_AZIMUTHS = 15


@dataclass(frozen=True, eq=False)
class Station:
    shots: tuple[Shot, ...]
    skies: tuple[Bool[np.ndarray, "_h _w"], ...]
    height_m: float
    """Of the camera above the street."""

    @property
    def position(self) -> Float[np.ndarray, "3"]:
        return self.shots[0].view.camera.position

    @property
    def foot(self) -> Float[np.ndarray, "3"]:
        return self.position - (0, 0, self.height_m)

    def look(
        self, directions: Float[np.ndarray, "rows columns 3"], side_px: int
    ) -> tuple[Float[np.ndarray, "rows columns 3"], Bool[np.ndarray, "rows columns"], Bool[np.ndarray, "rows columns"]]:
        """The colour in these directions, whether it is sky, and whether it was seen, with photos of `side_px`."""
        rgb = np.zeros(directions.shape, np.float32)
        sky, seen = np.zeros((2, *directions.shape[:2]), bool)
        directions = directions.astype(np.float32)
        for shot, mask in zip(self.shots, self.skies, strict=True):
            camera, small = shot.view.camera, shrunk(shot.view, side_px)
            projection = camera.intrinsics @ camera.camera_from_world[:3, :3]
            u, v, depth = cv2.split(cv2.transform(directions, projection))
            inside = (u >= 0) & (u < camera.width * depth) & (v >= 0) & (v < camera.height * depth) & ~seen
            with np.errstate(divide="ignore", invalid="ignore"):
                pixels = cv2.merge([np.where(inside, u / depth, 0), np.where(inside, v / depth, 0)])
            inside &= sample(shot.view.usable.view(np.uint8), pixels) > 0
            sky |= inside & (sample(mask.view(np.uint8), pixels) > 0)
            pixels = pixels * np.array(
                [small.camera.width / camera.width, small.camera.height / camera.height], np.float32
            )
            cv2.copyTo(sample(small.rgb / np.float32(255), pixels), inside.view(np.uint8), rgb)
            seen |= inside
        return rgb, sky, seen

    @cached_property
    def skyline(self) -> "Skyline":
        elevations = np.radians(np.arange(-2, 70, 0.25))
        _, sky, seen = self.look(cylinder(np.tan(elevations), AZIMUTHS // 2), 32)
        # Poles and wires are no part of the skyline, and are in no DSM.
        solid = cv2.morphologyEx((seen & ~sky).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, _POLE_AZIMUTHS // 2))) > 0
        row = np.where(solid.any(axis=0), len(elevations) - 1 - solid[::-1].argmax(axis=0), 0)
        clear = (sky & (np.arange(len(elevations))[:, None] > row)).any(axis=0)
        judged = seen[: len(elevations) // 8].any(axis=0) | solid.any(axis=0)
        return Skyline(
            np.where(judged, elevations[row] + np.radians(0.125), np.nan).repeat(2), (clear & judged).repeat(2)
        )


@dataclass(frozen=True, eq=False)
class Skyline:
    elevation: Float[np.ndarray, " azimuths"]
    """Of the highest solid thing in view, in radians. NaN in directions that no photo shows."""
    clear: Bool[np.ndarray, " azimuths"]
    """Whether sky was seen above it. If not, it may be higher still."""


def stations_of(shots: Sequence[Shot], skies: Sequence[np.ndarray], heights_m: Mapping[str, float]) -> list[Station]:
    """Group the photos taken at one spot, such as the cuts of a panorama."""
    groups: list[list[int]] = []
    for index, shot in enumerate(shots):
        for group in groups:
            if np.linalg.norm(shots[group[0]].view.camera.position - shot.view.camera.position) < _SAME_SPOT_M:
                group.append(index)
                break
        else:
            groups.append([index])
    return [
        Station(
            tuple(shots[index] for index in group),
            tuple(skies[index] for index in group),
            heights_m.get(shots[group[0]].view.name, HAND_HEIGHT_M),
        )
        for group in groups
    ]
