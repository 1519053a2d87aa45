"""Which ground the scene covers. Outlines are convex polygons, in metres east and north of an origin."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import cv2
import numpy as np
from jaxtyping import Float

from dataparsers.rpc.image import SatelliteImage
from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import WGS84, enu_from_geodetic, geodetic_from_crs, parse_crs

Outline = Float[np.ndarray, "corners 2"]

_SMALLEST_AREA_M2 = 100.0


def hull(points: Float[np.ndarray, "n 2"]) -> Outline:
    return points[cv2.convexHull(points.astype(np.float32), returnPoints=False).ravel()]


def overlap(a: Outline, b: Outline) -> Outline | None:
    size, corners = cv2.intersectConvexConvex(a.astype(np.float32), b.astype(np.float32))
    return corners.reshape(-1, 2).astype(np.float64) if size > _SMALLEST_AREA_M2 else None


def box_corners(bounds: Sequence[float], crs: str | None) -> Float[np.ndarray, "4 3"]:
    """The geodetic corners of `--area`."""
    system = WGS84 if crs is None else parse_crs(crs)
    west, south, east, north = bounds
    corners = np.array([(west, south, 0), (east, south, 0), (east, north, 0), (west, north, 0)], np.float64)
    geodetic = geodetic_from_crs(corners, system)
    width = (east - west) % 360 if system.is_geographic else east - west
    in_order = south < north and 0 < width < (180 if system.is_geographic else np.inf)
    if not in_order or not (np.abs(geodetic[:, :2]) <= (360, 90)).all():
        raise InputError(
            f"--area is {list(bounds)}, which is no box in {system.name}. Give WEST SOUTH EAST NORTH, as longitudes "
            "and latitudes, or add --crs for map coordinates."
        )
    return geodetic


@dataclass(frozen=True, eq=False)
class Area:
    """An outline, and the heights between which its ground lies."""

    origin: EnuOrigin
    outline: Outline
    heights_m: tuple[float, float]
    """Above the ellipsoid."""

    @classmethod
    def of(
        cls,
        images: Sequence[SatelliteImage],
        box: Float[np.ndarray, "4 3"] | None,
        origin: EnuOrigin,
        heights_m: tuple[float, float],
    ) -> "Area | None":
        """The ground that two or more images may show, within `box` if there is one."""
        footprints = [_footprint(image, origin, heights_m) for image in images]
        shared = [overlap(a, b) for a, b in combinations(footprints, 2)]
        if box is not None:
            wanted = enu_from_geodetic(box, origin)[:, :2]
            shared = [overlap(outline, wanted) for outline in shared if outline is not None]
        outlines = [outline for outline in shared if outline is not None]
        return cls(origin, hull(np.concatenate(outlines)), heights_m) if outlines else None

    def part_in(self, image: SatelliteImage) -> "Area | None":
        outline = overlap(self.outline, _footprint(image, self.origin, self.heights_m))
        return None if outline is None else Area(self.origin, outline, self.heights_m)

    def grown(self, margin_m: float) -> "Area":
        steps = margin_m * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
        return Area(self.origin, hull((self.outline[:, None] + steps).reshape(-1, 2)), self.heights_m)

    def contains(self, points: Float[np.ndarray, "n 3"]) -> np.ndarray:
        outline = self.outline.astype(np.float32)
        return np.array([cv2.pointPolygonTest(outline, point, False) >= 0 for point in points[:, :2].tolist()], bool)

    @property
    def corners_enu(self) -> Float[np.ndarray, "n 3"]:
        """Of the prism between the heights."""
        return np.concatenate([np.insert(self.outline, 2, h - self.origin.height_m, axis=1) for h in self.heights_m])

    @property
    def centre_enu(self) -> Float[np.ndarray, "3"]:
        return (self.corners_enu.min(axis=0) + self.corners_enu.max(axis=0)) / 2


def _footprint(image: SatelliteImage, origin: EnuOrigin, heights_m: tuple[float, float]) -> Outline:
    corners = np.concatenate([image.rpc.locate(image.corners_px, height_m) for height_m in heights_m])
    return hull(enu_from_geodetic(corners, origin)[:, :2])
