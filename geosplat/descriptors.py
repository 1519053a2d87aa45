"""Finding and matching SIFT features."""

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, Real, UInt8

_RATIO = 0.85


def detect_sift(
    grey: UInt8[np.ndarray, "h w"], usable: Bool[np.ndarray, "h w"], most: int, contrast: float = 0.02
) -> tuple[Float[np.ndarray, "n 2"], UInt8[np.ndarray, "n 128"]]:
    """The pixel coordinates and descriptors of the strongest features, row by row."""
    sift = cv2.SIFT.create(most, 3, contrast, 10, 1.6, cv2.CV_8U, True)
    found, descriptors = sift.detectAndCompute(grey, usable.view(np.uint8))
    if not found:
        return np.zeros((0, 2)), np.zeros((0, 128), np.uint8)
    table = np.array([(point.angle, *point.pt) for point in found])
    order = np.lexsort(table.T)  # OpenCV's threads return them in no fixed order.
    return table[order, 1:] + 0.5, descriptors[order]


def root_sift(descriptors: Real[np.ndarray, "n 128"]) -> Float[np.ndarray, "n 128"]:
    """Unit vectors whose dot products compare the descriptors as histograms."""
    return np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True, dtype=np.float32), 1))


def match_descriptors(a: Real[np.ndarray, "a 128"], b: Real[np.ndarray, "b 128"]) -> Int[np.ndarray, "n 2"]:
    """The rows of a and b that are each other's nearest, and clearly nearer than the second."""
    if min(len(a), len(b)) < 2:
        return np.zeros((0, 2), np.int64)
    similarity = root_sift(a) @ root_sift(b).T
    rows, columns = np.arange(len(similarity)), similarity.argmax(axis=1)
    best = similarity[rows, columns]
    keep = best == similarity.max(axis=0)[columns]
    similarity[rows, columns] = 0
    keep &= 1 - best < _RATIO**2 * (1 - similarity.max(axis=1))
    return np.column_stack([rows, columns])[keep]
