"""Features that satellite images share, found without trusting where the images point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dataparsers.rpc.area import Area, overlap
from dataparsers.rpc.image import SatelliteImage
from geosplat.descriptors import detect_sift, match_descriptors

FEWEST_MATCHES = 12
LEAST_ANGLE_DEG = 1.0
"""Lines of sight that are closer than this measure no height."""

_FEATURES = 4000
_PARTNERS = 4
_TOLERANCE_PX = 1.5

Matches = Int[np.ndarray, "n 2"]
"""Each row indexes a feature of one image and of another."""


@dataclass(frozen=True, eq=False)
class Features:
    image: SatelliteImage
    area: Area
    """The part of the scene that the image shows."""
    pixels: Float[np.ndarray, "n 2"]
    """In the whole image, at full size."""
    descriptors: UInt8[np.ndarray, "n 128"]
    step_px: float
    """The reduction at which they were found."""

    @classmethod
    def detect(cls, image: SatelliteImage, area: Area, max_size_px: int) -> "Features":
        around_px = np.clip(image.rpc.project_enu(area.corners_enu, area.origin), 0, (image.width, image.height))
        crop = image.read(around_px, np.ptp(around_px, axis=0).max() / max_size_px)
        grey = crop.levels.mean(axis=-1)
        # Equalising keeps the contrast of the ground when clouds or snow take most of the range.
        ranks = np.quantile(grey[crop.valid] if crop.valid.any() else grey, np.linspace(0, 1, 17))
        grey = np.interp(grey, ranks, np.linspace(0, 255, 17)).astype(np.uint8)
        places, descriptors = detect_sift(grey, crop.valid, _FEATURES, contrast=0.04)
        places, first = np.unique(places, axis=0, return_index=True)
        pixels = crop.corner_px + places * crop.step_px
        return cls(image, area, pixels, descriptors[first], float(crop.step_px.max()))

    @property
    def line_of_sight(self) -> Float[np.ndarray, "3"]:
        return self.image.rpc.line_of_sight(self.area.centre_enu, self.area.origin)


@dataclass(frozen=True, eq=False)
class Sightings:
    """Tie points, with one row for each time that an image shows one."""

    point: Int[np.ndarray, "n"]
    image: Int[np.ndarray, "n"]
    feature: Int[np.ndarray, "n"]

    @classmethod
    def chain(cls, matches: Mapping[tuple[int, int], Matches]) -> "Sightings":
        """Join matches that share a feature. A chain that comes back to an image elsewhere is false."""
        stride = 1 + max(rows.max() for rows in matches.values())
        links = np.concatenate([rows + np.multiply(pair, stride) for pair, rows in matches.items()])
        nodes, links = np.unique(links.ravel(), return_inverse=True)
        point, (image, feature) = groups(links.reshape(-1, 2), len(nodes)), np.divmod(nodes, stride)
        visits, counts = np.unique(np.column_stack([point, image]), axis=0, return_counts=True)
        keep = ~np.isin(point, visits[counts > 1, 0])
        return cls(np.unique(point[keep], return_inverse=True)[1], image[keep], feature[keep])


def groups(links: Int[np.ndarray, "n 2"], count: int) -> Int[np.ndarray, "count"]:
    """A label for each of `count` things, which linked ones share."""
    return connected_components(coo_array((np.ones(len(links)), links.T), (count, count)), directed=False)[1]


def partners(own: Features, others: Sequence[Features]) -> list[int]:
    """The overlapping images taken from the nearest other directions, which look most alike."""
    sight = own.line_of_sight
    angles_deg = np.degrees(np.arccos(np.clip([sight @ other.line_of_sight for other in others], -1, 1)))
    return [
        index
        for index in np.argsort(angles_deg).tolist()
        if angles_deg[index] >= LEAST_ANGLE_DEG and overlap(own.area.outline, others[index].area.outline) is not None
    ][:_PARTNERS]


def match(a: Features, b: Features) -> Matches | None:
    """Pointing error moves all true matches off their epipolar lines by one distance, which singles them out."""
    rows = match_descriptors(a.descriptors, b.descriptors)
    if len(rows) < FEWEST_MATCHES:
        return None
    low, high = (b.image.rpc.project(a.image.rpc.locate(a.pixels[rows[:, 0]], h)) for h in a.image.rpc.heights_m)
    along, offsets = high - low, b.pixels[rows[:, 1]] - low
    across_px = (along[:, 0] * offsets[:, 1] - along[:, 1] * offsets[:, 0]) / np.linalg.norm(along, axis=1)
    agree = np.abs(across_px - across_px[:, None]) < _TOLERANCE_PX * b.step_px
    rows = rows[agree[agree.sum(axis=1).argmax()]]
    return rows if len(rows) >= FEWEST_MATCHES else None
