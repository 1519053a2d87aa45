"""From photos and their metadata to a survey: match, map, refine, georeference, and then add the held-out photos."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from pycolmap import TwoViewGeometry

from dataparsers.georeference import Evidence, place
from dataparsers.georeference.placement import some_of
from dataparsers.poses.adjustment import reprojection_errors_px
from dataparsers.poses.chaining import chain
from dataparsers.poses.colmap import MIN_INLIERS, map_blocks, verified_matches
from dataparsers.poses.fallback import MetadataFrame, Unplaceable
from dataparsers.poses.features import detect_features
from dataparsers.poses.pairs import Neighbourhood, Pair
from dataparsers.poses.refinement import refine
from dataparsers.poses.registration import Registrar
from dataparsers.poses.shot import Block, Shot
from dataparsers.survey import HELD_OUT, Photo, Survey, left_out_for
from geosplat.errors import InputError
from geosplat.progress import say, stage
from geosplat.scene_folder import LeftOut, Points

_SECOND_CHANCE_PARTNERS = 10
_POOR_FIT_PX = 0.75

Item = TypeVar("Item")


def solve_poses(training: Sequence[Path], held_out: Sequence[Path], evidence: Evidence) -> Survey:
    """Every photo is either in the survey or among those it left out. It may hold no photo at all."""
    left_out: list[LeftOut] = []
    with stage(f"Finding features in {len(training)} photos"):
        shots = list(_shots(training, evidence, left_out))
    blocks = _reconstruct(shots, evidence) if len(shots) >= 2 else []
    found, origin = [], None
    if blocks:
        placement = place(blocks[0].survey(), evidence)
        blocks[0], origin = blocks[0].moved(placement.similarity), placement.origin
        found += [*_describe(blocks[0]), *placement.found]
    frame = MetadataFrame(shots, blocks[0] if blocks else None, origin)
    blocks[1:] = _placed_apart(blocks[1:], frame, evidence, found)

    surveys = [block.survey() for block in blocks]
    photos = [photo for survey in surveys for photo in survey.photos]
    unmatched: list[Photo] = []

    def fall_back(shot: Shot, partners: str) -> list[Photo]:
        try:
            unmatched.append(frame.place_photo(shot))
        except Unplaceable as reason:
            why = f"it did not connect to {partners}, and {reason}. Add photos that overlap it, or remove it"
            left_out.append(LeftOut(shot.metadata.path, why))
            return []
        return unmatched[-1:]

    solved = {shot for block in blocks for shot in block.shots}
    photos += [photo for shot in shots if shot not in solved for photo in fall_back(shot, "the other photos")]
    if held_out and photos:
        with stage(f"Placing {len(held_out)} held-out photos"):
            registrar = Registrar(blocks) if blocks else None
            for shot in _shots(held_out, evidence, left_out):
                photo = registrar.register(shot) if registrar else None
                placed = [photo] if photo else fall_back(shot, "the training photos")
                photos += [replace(photo, splits=HELD_OUT) for photo in placed]
    if unmatched:
        found.append(
            f"Matching failed for {some_of([photo.path.name for photo in unmatched])}. Their poses come from their "
            "position and attitude tags alone, and may be metres and degrees out."
        )
    clouds = [Points.none(), *(survey.points for survey in surveys)]
    points = Points(np.vstack([cloud.xyz for cloud in clouds]), np.vstack([cloud.rgb for cloud in clouds]))
    return Survey(tuple(sorted(photos, key=lambda p: p.path)), points, frame.origin, tuple(found), tuple(left_out))


def _shots(paths: Sequence[Path], evidence: Evidence, left_out: list[LeftOut]) -> Iterator[Shot]:
    for path in _counted(paths, 50):
        try:
            yield Shot(evidence.metadata[path], detect_features(evidence.metadata[path]))
        except InputError as error:
            left_out.append(left_out_for(path, error))


def _reconstruct(shots: Sequence[Shot], evidence: Evidence) -> list[Block]:
    """The largest block comes first."""
    neighbourhood = Neighbourhood(shots)
    pairs = neighbourhood.pairs()
    with stage(f"Matching {len(pairs)} pairs"):
        matches = _match(shots, pairs)
    with stage("Solving poses"):
        blocks = map_blocks(shots, matches)
        main = set(blocks[0].shots if blocks else ())
        strays = (index for index, shot in enumerate(shots) if shot not in main)
        wider = {
            (min(stray, other), max(stray, other))
            for stray in strays
            for other in neighbourhood.partners(shots[stray], _SECOND_CHANCE_PARTNERS)
            if other != stray
        }
        if more := _match(shots, sorted(wider - set(pairs))):
            matches |= more
            blocks = map_blocks(shots, matches)
        blocks = [refine(block, evidence) for block in chain(blocks, shots, matches)]
    return sorted((block for block in blocks if len(block.points) >= MIN_INLIERS), key=lambda block: -len(block.shots))


def _match(shots: Sequence[Shot], pairs: Sequence[Pair]) -> dict[Pair, TwoViewGeometry]:
    return {(a, b): match for a, b in _counted(pairs, 250) if (match := verified_matches(shots[a], shots[b]))}


def _placed_apart(blocks: Iterable[Block], frame: MetadataFrame, evidence: Evidence, found: list[str]) -> list[Block]:
    placed = []
    for block in blocks:
        try:
            placed.append(frame.place_block(block, evidence))
        except Unplaceable:
            continue  # Its photos are then tried, and named, one by one.
        found.append(
            f"{some_of([shot.metadata.path.name for shot in block.shots])} match one another but not the rest. They "
            "are placed by their own positions, so expect a seam."
        )
    return placed


def _describe(block: Block) -> Iterator[str]:
    error_px = float(np.median(reprojection_errors_px(block)))
    yield f"Solved the poses of {len(block.shots)} photos, with a median reprojection error of {error_px:.2f} px."
    if error_px > _POOR_FIT_PX:
        yield "That is a poor fit, as from a rolling shutter on a shaking aircraft. Expect a softer, less exact scene."
    for prior, lens in list(block.lenses.items())[:3]:
        start = f"{prior.lens.fx:.0f} by the tags" if prior.is_stated else "the tags give none, so heights may be off"
        name = next(shot.metadata.path.name for shot in block.shots if shot.prior == prior)
        yield f"The camera of {name} has a focal length of {lens.fx:.0f} px at {lens.width} x {lens.height} ({start})."


def _counted(items: Sequence[Item], every: int) -> Iterator[Item]:
    for count, item in enumerate(items, 1):
        yield item
        if count % every == 0:
            say(f"  {count} of {len(items)}")
