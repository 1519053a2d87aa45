"""Adding photos that overlap a block too little for COLMAP, which needs points that three photos share.

Such a photo and one neighbour still make a pair, which lacks only its scale.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from pycolmap import TwoViewGeometry

from dataparsers.georeference.anchors import enu_of, origin_among
from dataparsers.georeference.fit import Similarity
from dataparsers.poses.colmap import map_blocks
from dataparsers.poses.pairs import Pair
from dataparsers.poses.shot import Block, Shot

_FEWEST_MATCHES = 40
_FEWEST_SHARED_POINTS = 4
_SHORTEST_BASELINE_SIGMAS = 4


def chain(blocks: Sequence[Block], shots: Sequence[Shot], matches: Mapping[Pair, TwoViewGeometry]) -> list[Block]:
    """Each block in turn takes in the lone shots and the later blocks that hang on it, by the strongest pairs first."""
    strong = [pair for pair, geometry in matches.items() if len(geometry.inlier_matches) >= _FEWEST_MATCHES]
    strong.sort(key=lambda pair: -len(matches[pair].inlier_matches))
    waiting, finished = list(blocks), []
    while waiting:
        block = waiting.pop(0)
        while pair := next(_leaving(block, shots, strong), None):
            strong.remove(pair)
            links = map_blocks([shots[index] for index in pair], {(0, 1): matches[pair]})
            if not links or not (grown := _joined(block, links[0])):
                continue
            if owner := next((other for other in waiting if grown.shots[-1] in other.shots), None):
                if not (grown := _joined(grown, owner)):
                    continue
                waiting.remove(owner)
            block = grown
        finished.append(block)
    return finished


def _leaving(block: Block, shots: Sequence[Shot], pairs: Sequence[Pair]) -> Iterator[Pair]:
    inside = set(block.shots)
    return ((a, b) for a, b in pairs if (shots[a] in inside) != (shots[b] in inside))


def _joined(block: Block, link: Block) -> Block | None:
    """Two blocks that share one shot, in the frame of the first. None if nothing gives their relative scale."""
    hinge = next(index for index, shot in enumerate(link.shots) if shot in block.shots)
    own, others = block.shots.index(link.shots[hinge]), [index for index in range(len(link.shots)) if index != hinge]
    _, features, points = link.sightings[link.of_shot(hinge)].T
    twins = np.full(len(link.points), -1)
    twins[points] = block.points_of(own)[features]
    shared, centre, link_centre = twins >= 0, block.poses[own, :3, 3], link.poses[hinge, :3, 3]

    if shared.sum() >= _FEWEST_SHARED_POINTS:
        ranges = np.linalg.norm(block.points[twins[shared]] - centre, axis=1)
        scale = np.median(ranges / np.linalg.norm(link.points[shared] - link_centre, axis=1))
    else:
        scale = _metres_per_unit(link) / _metres_per_unit(block)
    if not np.isfinite(scale):
        return None
    turn = Similarity(block.poses[own, :3, :3] @ link.poses[hinge, :3, :3].T, float(scale))
    link = link.moved(turn.shifted(centre - turn.apply(link_centre)))

    numbers = np.where(shared, twins, len(block.points) + np.cumsum(~shared) - 1)
    added = link.sightings[(link.sightings[:, 0] != hinge) | ~shared[link.sightings[:, 2]]]
    places = np.insert(len(block.shots) + np.arange(len(others)), hinge, own)
    added = np.column_stack([places[added[:, 0]], added[:, 1], numbers[added[:, 2]]])
    sightings = np.vstack([block.sightings, added])
    return replace(
        block,
        shots=[*block.shots, *(link.shots[index] for index in others)],
        poses=np.concatenate([block.poses, link.poses[others]]),
        lenses=link.lenses | block.lenses,
        points=np.vstack([block.points, link.points[~shared]]),
        sightings=sightings[np.argsort(sightings[:, 0], kind="stable")],
    )


def _metres_per_unit(block: Block) -> float:
    """From the distances between fixes. NaN if they are missing or too close to tell."""
    located = [index for index, shot in enumerate(block.shots) if shot.metadata.fix]
    fixes = [fix for shot in block.shots if (fix := shot.metadata.fix)]
    if len(fixes) < 2:
        return np.nan
    enu, centres = np.nan_to_num(enu_of(fixes, origin_among(fixes))), block.poses[located, :3, 3]
    opposite = len(fixes) // 2
    metres, units = (np.linalg.norm(points - np.roll(points, opposite, axis=0), axis=1) for points in (enu, centres))
    long = metres > _SHORTEST_BASELINE_SIGMAS * np.median([fix.horizontal_sigma_m for fix in fixes])
    return float(np.median(metres[long] / units[long])) if long.any() else np.nan
