"""Which photos are worth matching. Each gets a bounded number of partners, so that cost grows linearly."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from jaxtyping import Float
from scipy.spatial import Delaunay, KDTree

from dataparsers.georeference.anchors import enu_of, origin_among
from dataparsers.poses.shot import Shot
from geosplat.descriptors import root_sift

_MOST_FOR_ALL_PAIRS = 10
_NEAREST = 4
_LOOKALIKES_WITH_FIX = 2
_LOOKALIKES_WITHOUT_FIX = 6
_WORDS = 32
_SAMPLES = 20_000

Pair = tuple[int, int]


class Neighbourhood:
    """Finds the shots that probably overlap a given one, by position, by order and by appearance."""

    def __init__(self, shots: Sequence[Shot]) -> None:
        self._shots = shots
        self._words = _vocabulary(shots)
        self._looks = np.array([self._look(shot) for shot in shots])
        fixes = {index: shot.metadata.fix for index, shot in enumerate(shots) if shot.metadata.fix}
        self._located = np.array(list(fixes), int)
        if fixes:
            self._origin = origin_among(list(fixes.values()))
            self._places = KDTree(enu_of(list(fixes.values()), self._origin)[:, :2])

    def pairs(self) -> list[Pair]:
        """Among the shots themselves."""
        count = len(self._shots)
        if count <= _MOST_FOR_ALL_PAIRS:
            return list(combinations(range(count), 2))
        pairs = [(index, index + 1) for index in range(count - 1)] + list(self._across_lines())
        has_places = len(self._located) > 0 and len(np.unique(self._places.data, axis=0)) > count / 2
        for index, shot in enumerate(self._shots):
            # One more of each, since a shot is its own nearest.
            if has_places and shot.metadata.fix:
                partners = [*self._nearest(shot, _NEAREST + 1), *self._lookalikes(shot, _LOOKALIKES_WITH_FIX + 1)]
            else:
                partners = self._lookalikes(shot, _LOOKALIKES_WITHOUT_FIX + 1)
            pairs += [(index, partner) for partner in partners]
        return sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})

    def partners(self, shot: Shot, count: int) -> list[int]:
        """Up to twice `count`, for any shot. A small set is taken whole."""
        if len(self._shots) <= _MOST_FOR_ALL_PAIRS:
            return list(range(len(self._shots)))
        return sorted({*self._nearest(shot, count), *self._lookalikes(shot, count)})

    def _nearest(self, shot: Shot, count: int) -> list[int]:
        if not (shot.metadata.fix and len(self._located)):
            return []
        ranks = list(range(1, min(count, len(self._located)) + 1))
        return self._located[self._places.query(enu_of([shot.metadata.fix], self._origin)[0, :2], ranks)[1]].tolist()

    def _lookalikes(self, shot: Shot, count: int) -> list[int]:
        return np.argsort(-self._looks @ self._look(shot), kind="stable")[:count].tolist()

    def _across_lines(self) -> Iterator[Pair]:
        """With dense photos on sparse flight lines the nearest all lie on one line. A triangulation crosses over."""
        if len(self._located) >= 4:
            # Joggling lets positions repeat or lie on a line.
            nudges_m = np.random.default_rng(0).normal(0, 0.01, self._places.data.shape)
            for corners in Delaunay(self._places.data + nudges_m, qhull_options="QJ").simplices:
                yield from combinations(self._located[corners].tolist(), 2)

    def _look(self, shot: Shot) -> Float[np.ndarray, " n"]:
        """VLAD: for each word, the direction in which the photo's descriptors depart from it."""
        descriptors = root_sift(shot.features.descriptors)
        members = _members(descriptors, self._words)
        departures = _normalised(members @ descriptors - members.sum(axis=1, keepdims=True) * self._words)
        return _normalised(departures.ravel())


def _vocabulary(shots: Sequence[Shot]) -> np.ndarray:
    rng, share = np.random.default_rng(0), _SAMPLES // len(shots) + 1
    samples = np.concatenate([rng.permutation(root_sift(shot.features.descriptors))[:share] for shot in shots])
    if len(samples) < _WORDS:
        return np.zeros((1, 128), np.float32)
    words = rng.choice(samples, _WORDS, replace=False)
    for _ in range(10):
        members = _members(samples, words)
        words = members @ samples / np.maximum(members.sum(axis=1, keepdims=True), 1)
    return words


def _members(descriptors: np.ndarray, words: np.ndarray) -> np.ndarray:
    """For each word, 1 at the descriptors that are nearest to it."""
    nearest = np.argmax(descriptors @ words.T - np.sum(words**2, axis=1) / 2, axis=1)
    return (nearest == np.arange(len(words))[:, None]).astype(np.float32)


def _normalised(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
