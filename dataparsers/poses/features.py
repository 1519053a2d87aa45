"""SIFT features, spread evenly over a photo, and matches between two photos' features."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8

from dataparsers.metadata import PhotoMetadata
from geosplat.descriptors import match_descriptors
from geosplat.photos import Size, fitted, read_photo

LONG_SIDE_PX = 1600
_MOST_FEATURES = 5000
_CELLS_A_SIDE = 8
_CONTRAST = 0.015


@dataclass(frozen=True, eq=False)
class Features:
    """Found among the stored pixels, where one lens serves however it was held. A mirrored photo is taken as shown."""

    size: Size
    pixels: Float[np.ndarray, "n 2"]
    descriptors: UInt8[np.ndarray, "n 128"]
    rgb: UInt8[np.ndarray, "n 3"]


def detect_features(photo: PhotoMetadata) -> Features:
    is_mirrored = photo.header.is_mirrored
    size = fitted(photo.header.size(is_mirrored), LONG_SIDE_PX)
    rgb, opaque = read_photo(photo.path, size, is_mirrored, margin=1)
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    # Haze, dusk and 12-bit data in 16-bit files all use a small part of the range.
    low, high = np.percentile(grey[::4, ::4], [0.1, 99.9])
    gain = 255 / max(high - low, 16)
    grey = cv2.LUT(grey, np.clip((np.arange(256) - low) * gain, 0, 255).astype(np.uint8))

    sift = cv2.SIFT.create(0, 3, _CONTRAST, 10, 1.6, cv2.CV_8U, True)
    found = sift.detect(grey, None if opaque is None else opaque.view(np.uint8))
    if not found:
        return Features(size, np.zeros((0, 2)), np.zeros((0, 128), np.uint8), np.zeros((0, 3), np.uint8))
    table = np.array([(*point.pt, point.angle, point.response * np.sqrt(point.size)) for point in found])
    kept, descriptors = sift.compute(grey, [found[index] for index in _best_of_each_cell(table, size)])
    pixels = np.array([point.pt for point in kept]) + 0.5
    columns, rows = np.clip(pixels.astype(int), 0, np.subtract(size, 1)).T
    return Features(size, pixels, descriptors, rgb[rows, columns])


def match_features(a: Features, b: Features) -> Int[np.ndarray, "n 2"]:
    return match_descriptors(a.descriptors, b.descriptors).astype(np.uint32)


def _best_of_each_cell(table: np.ndarray, size: Size) -> np.ndarray:
    """The strongest features alone would all lie on trees and cars. The order is the same whatever the threads did."""
    x, y, angle, strength = table.T
    cell = (x * _CELLS_A_SIDE // size[0]) * _CELLS_A_SIDE + y * _CELLS_A_SIDE // size[1]
    order = np.lexsort((angle, y, x, -strength, cell))
    rank_in_cell = np.arange(len(order)) - np.searchsorted(cell[order], cell[order])
    return order[np.argsort(rank_in_cell, kind="stable")[:_MOST_FEATURES]]
