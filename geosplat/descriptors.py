"""Matching SIFT descriptors."""

import numpy as np
from jaxtyping import Float, Int, Real

_RATIO = 0.85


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
