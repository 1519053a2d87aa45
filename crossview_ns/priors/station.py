"""The photos taken from one spot, and what they show in each direction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float

from crossview_ns.priors.shots import AZIMUTHS, Shot, bearings, sample, shrunk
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
        for shot, mask in zip(self.shots, self.skies, strict=True):
            camera, small = shot.view.camera, shrunk(shot.view, side_px)
            pixels, depth = camera.project(directions + camera.position)
            inside = camera.contains(pixels, depth) & ~seen
            columns, rows = pixels[inside].astype(int).T
            sky[inside] = mask[rows, columns]
            inside[inside] = shot.view.usable[rows, columns]
            zoom = (small.camera.width / camera.width, small.camera.height / camera.height)
            rgb[inside] = sample(small.rgb, np.where(inside[..., None], pixels * zoom, 0))[inside] / 255
            seen |= inside
        return rgb, sky & seen, seen

    @cached_property
    def skyline(self) -> "Skyline":
        elevations = np.radians(np.arange(-2, 70, 0.25))
        count = AZIMUTHS // 2
        directions = np.dstack(
            [np.broadcast_to(bearings(count), (len(elevations), count, 2)), np.tan(elevations)[:, None].repeat(count, 1)]
        )
        sky, seen = np.zeros((2, *directions.shape[:2]), bool)
        for shot, mask in zip(self.shots, self.skies, strict=True):
            columns = np.unique(shot.azimuth[:: max(len(mask) // 16, 1)] // 2)
            columns = np.unique((columns[:, None] + np.arange(-8, 9)) % count)
            camera = shot.view.camera
            pixels, depth = camera.project(directions[:, columns] + camera.position)
            inside = camera.contains(pixels, depth)
            u, v = np.moveaxis(np.where(inside[..., None], pixels, 0).astype(int), -1, 0)
            inside &= shot.view.usable[v, u]
            sky[:, columns] |= inside & mask[v, u]
            seen[:, columns] |= inside
        # Poles and wires are no part of the skyline, and are in no DSM.
        solid = cv2.morphologyEx((seen & ~sky).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, _POLE_AZIMUTHS // 2))) > 0
        row = np.where(solid.any(axis=0), len(elevations) - 1 - solid[::-1].argmax(axis=0), 0)
        clear = (sky & (np.arange(len(elevations))[:, None] > row)).any(axis=0)
        judged = seen[: len(elevations) // 8].any(axis=0) | solid.any(axis=0)
        return Skyline(np.where(judged, elevations[row] + np.radians(0.125), np.nan).repeat(2), (clear & judged).repeat(2))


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
