"""Finding the ground that satellite images share, and bringing the images into agreement on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from dataparsers.rpc.area import Area
from dataparsers.rpc.image import SatelliteImage
from dataparsers.rpc.matching import FEWEST_MATCHES, LEAST_ANGLE_DEG, Features, Sightings, groups, match, partners
from dataparsers.rpc.pointing import Alignment
from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import ecef_from_geodetic, geodetic_from_ecef, geodetic_from_enu
from geosplat.scene_folder import LeftOut

_MATCHING_SIZE_PX = 1200
_POINTING_MARGIN_M = 100.0
"""Tie points are sought this far around the area, which also finds some for a small one."""
_OUTSIDE = "it does not show the area that the training images share"
_UNMATCHED = "it shares too few features with the training images, as under cloud or in another season"


@dataclass(frozen=True, eq=False)
class Site:
    """The area and its tie points, from the training images alone, and all usable images with corrected RPCs."""

    area: Area
    alignment: Alignment
    held_out: tuple[SatelliteImage, ...]
    left_out: tuple[LeftOut, ...]

    @classmethod
    def find(
        cls,
        training: Sequence[SatelliteImage],
        held_out: Sequence[SatelliteImage],
        box: Float[np.ndarray, "4 3"] | None,
    ) -> "Site":
        """RPCs bound the ground's height only to hundreds of metres, so a first look finds which windows show it."""
        left_out: list[LeftOut] = []
        centres = np.array([_centre(image) for image in training])
        ranges_m = np.array([image.rpc.heights_m for image in training])
        origin = _origin_among(centres if box is None else box, float(np.median(ranges_m)))
        area = _area(training, box, origin, (np.median(ranges_m[:, 0]), np.median(ranges_m[:, 1])))
        first = _align(training, area, left_out)

        inside = first.points_enu[area.contains(first.points_enu)]
        ground = geodetic_from_enu(inside if len(inside) >= FEWEST_MATCHES else first.points_enu, origin)
        low_m, middle_m, high_m = np.percentile(ground[:, 2], [0.5, 50, 99.5]).tolist()
        centre = geodetic_from_enu(_area(first.images, box, origin, (low_m, high_m)).centre_enu, origin)
        area = _area(first.images, box, _origin_among(centre[None], middle_m), (low_m, high_m))
        alignment = _align([own.image for own in first.features], area, left_out)

        registered = []
        for image in held_out:
            own = _features(image, area)
            corrected = own and alignment.register(own)
            if corrected and area.part_in(corrected):
                registered.append(corrected)
            else:
                left_out.append(LeftOut(image.path, _UNMATCHED if own and not corrected else _OUTSIDE))
        return cls(area, alignment, tuple(registered), tuple(left_out))


def _centre(image: SatelliteImage) -> np.ndarray:
    return image.rpc.locate(image.corners_px.mean(axis=0, keepdims=True), float(np.mean(image.rpc.heights_m)))[0]


def _origin_among(geodetic: np.ndarray, height_m: float) -> EnuOrigin:
    """Near most of the places, even across the antimeridian or with one of them far off."""
    places = ecef_from_geodetic(geodetic)
    distances = np.linalg.norm(places - places[:, None], axis=-1)
    longitude, latitude, _ = geodetic_from_ecef(places[distances.sum(axis=1).argmin()]).tolist()
    return EnuOrigin(latitude, longitude, height_m, "ellipsoid")


def _area(
    images: Sequence[SatelliteImage], box: np.ndarray | None, origin: EnuOrigin, heights_m: tuple[float, float]
) -> Area:
    if area := Area.of(images, box, origin, heights_m):
        return area
    places = "; ".join("{} is around {:.5f} {:.5f}".format(image.path.name, *_centre(image)) for image in images[:3])
    if box is None:
        fault, remedy = f"No two training images in {images[0].path.parent} overlap", "Use images of one place."
    else:
        fault, remedy = "--area does not hold ground that two training images show", "Give WEST SOUTH EAST NORTH there."
    raise InputError(f"{fault}. In longitude and latitude, {places}. {remedy}")


def _features(image: SatelliteImage, area: Area) -> Features | None:
    part = area.part_in(image) and area.grown(_POINTING_MARGIN_M).part_in(image)
    return Features.detect(image, part, _MATCHING_SIZE_PX) if part else None


def _align(images: Sequence[SatelliteImage], area: Area, left_out: list[LeftOut]) -> Alignment:
    """Of the largest group that tie points connect. The others join `left_out`."""
    detected = {image: _features(image, area) for image in images}
    left_out += [LeftOut(image.path, _OUTSIDE) for image, own in detected.items() if not own]
    features = [own for own in detected.values() if own]
    names = ", ".join(str(own.image.path) for own in features[:3]) + (" and the others" if len(features) > 3 else "")
    pairs = sorted({(min(i, j), max(i, j)) for i, own in enumerate(features) for j in partners(own, features)})
    if not pairs:
        raise InputError(
            f"{names} were taken from within {LEAST_ANGLE_DEG:g}° of one direction, so they measure no height. "
            "Add an image from another direction."
        )
    matches = {(i, j): rows for i, j in pairs if (rows := match(features[i], features[j])) is not None}
    if matches:
        labels = groups(np.array(list(matches)), len(features))
        kept = labels == np.bincount(labels).argmax()
        left_out += [LeftOut(features[index].image.path, _UNMATCHED) for index in np.flatnonzero(~kept)]
        place = np.cumsum(kept) - 1
        sightings = Sightings.chain({(place[i], place[j]): rows for (i, j), rows in matches.items() if kept[i]})
        alignment = Alignment.solve([features[index] for index in np.flatnonzero(kept)], sightings)
        if len(alignment.points_enu) >= FEWEST_MATCHES:
            return alignment
    raise InputError(
        f"{names} share too few features to be aligned. Choose an --area with more on it than water or cloud, or "
        "images from nearer dates and directions."
    )
