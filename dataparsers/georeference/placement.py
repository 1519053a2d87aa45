"""Weighing the evidence for where a reconstruction lies, and giving an account of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dataparsers.georeference.anchors import Anchor, camera_anchors, control_anchor, enu_of, origin_among
from dataparsers.georeference.evidence import CONTROL_FILE, Evidence
from dataparsers.georeference.fit import Fit, Similarity, fit_anchors, rms
from dataparsers.georeference.upward import Cue, Direction, most_likely_up, rotation_to_level, scene_cues
from dataparsers.survey import TRAINING, Photo, Survey
from geosplat.geo.frame import EnuOrigin

_ROUNDS = 3
"""Scale and outliers depend a little on up, and up on them."""
_MOST_NAMES = 8


@dataclass(frozen=True, eq=False)
class Placement:
    similarity: Similarity
    """Into east-north-up metres about `origin`. Without an origin, it only turns up to z."""
    origin: EnuOrigin | None
    found: tuple[str, ...]
    """The source, the residual, the height datum, and what was set aside."""

    def apply(self, survey: Survey) -> Survey:
        return replace(self.similarity.apply_to_survey(survey), origin=self.origin, found=survey.found + self.found)


def georeference(survey: Survey, evidence: Evidence) -> Survey:
    """The survey in east-north-up metres. If the evidence does not suffice, it stays as it is, and says why."""
    placement = place(survey, evidence)
    return placement.apply(survey) if placement.origin else replace(survey, found=survey.found + placement.found[:-1])


def place(survey: Survey, evidence: Evidence) -> Placement:
    """Held-out photos play no part. Ground control goes before camera positions, which then only help to find up."""
    photos = [photo for photo in survey.photos if photo.splits == TRAINING]
    cues = scene_cues(photos, [evidence.metadata[photo.path] for photo in photos], survey.points.xyz)
    stations, stale = camera_anchors(photos, evidence)
    control, checks, found = _triangulate_control(photos, evidence)
    sources = {CONTROL_FILE: control, evidence.fix_source: stations}

    up, all_cues = most_likely_up(cues), cues
    for _ in range(_ROUNDS):
        fits = _usable_fits(sources, up)
        heights = [fit.cue(f"the heights of {name}", up) for name, fit in fits.items() if fit.height_inliers.sum() > 1]
        up = most_likely_up(all_cues := cues + heights)
    fits = _usable_fits(sources, up)
    if not fits:
        found += [_why_local(evidence, len(stations) + len(stale)), _describe_up(all_cues, up)]
        return Placement(Similarity(rotation_to_level(up)), None, tuple(found))

    source, fit = next(iter(fits.items()))
    similarity, origin = fit.similarity, _origin(fit.anchors)
    found += _describe_fit(source, fit, [] if source == CONTROL_FILE else stale)
    has_heights = bool(fit.height_inliers.any())
    if control and source != CONTROL_FILE:
        offset_m = np.nan_to_num(_errors_m(control[:1], similarity, origin)[0])
        similarity = similarity.shifted(offset_m)
        found.append(f"Then moved {np.linalg.norm(offset_m):.2f} m onto {control[0].name}, from {CONTROL_FILE}.")
        if control[0].fix.height_m is not None:
            has_heights, source, origin = True, CONTROL_FILE, replace(origin, height_datum=control[0].fix.height_datum)
    if has_heights:
        found.append(_describe_datum(source, origin))
    else:
        below = survey.points.xyz if len(survey.points.xyz) else np.array([anchor.position for anchor in fit.anchors])
        similarity = similarity.shifted(np.array([0, 0, -np.median(similarity.apply(below)[:, 2])]))
        found.append(f"No heights come with {source}, so the middle of the scene is put at height 0.")
    if checks:
        found.append(
            f"Check points, {len(checks)} not fitted: {_describe_errors(_errors_m(checks, similarity, origin))}."
        )
    return Placement(similarity, origin, (*found, _describe_up(all_cues, up)))


def _origin(anchors: Sequence[Anchor]) -> EnuOrigin:
    return origin_among([anchor.fix for anchor in anchors])


def _usable_fits(sources: dict[str, list[Anchor]], up: Direction) -> dict[str, Fit]:
    fits = {name: fit_anchors(anchors, _origin(anchors), up) for name, anchors in sources.items() if anchors}
    return {name: fit for name, fit in fits.items() if fit and fit.is_usable}


def _errors_m(anchors: Sequence[Anchor], similarity: Similarity, origin: EnuOrigin) -> np.ndarray:
    return enu_of([a.fix for a in anchors], origin) - similarity.apply(np.array([a.position for a in anchors]))


def _triangulate_control(photos: Sequence[Photo], evidence: Evidence) -> tuple[list[Anchor], list[Anchor], list[str]]:
    """Control points, check points, and a sentence on those that are neither."""
    control: list[Anchor] = []
    checks: list[Anchor] = []
    unused, training = [], {photo.path for photo in photos}
    for point in evidence.control:
        if anchor := control_anchor(point, photos, evidence):
            (checks if point.is_check else control).append(anchor)
        elif training & point.sightings.keys():
            unused.append(point.label)
    sentence = f"Control points without two agreeing marks in training photos are not used: {some_of(unused)}."
    return control, checks, [sentence] if unused else []


def _why_local(evidence: Evidence, fixes: int) -> str:
    reasons = []
    if evidence.control:
        reasons.append(f"{CONTROL_FILE} lacks two usable points that lie apart and agree with the photos")
    if fixes > 1:
        reasons.append(f"the positions from {evidence.fix_source} repeat, lie too close or contradict the photos")
    reason = ", and ".join(reasons) or "fewer than two training photos have a position"
    return f"The scene is local, with no scale or north: {reason}. A geo.txt or {CONTROL_FILE} can place it."


def _describe_fit(source: str, fit: Fit, stale: list[str]) -> Iterator[str]:
    kind = "control points" if source == CONTROL_FILE else "positions"
    errors_m = np.where(fit.height_inliers[:, None] | [True, True, False], fit.errors_m, np.nan)[fit.inliers]
    yield (
        f"Placed by {fit.inliers.sum()} {kind} from {source}. Residual: {_describe_errors(errors_m)}. "
        f"Scale is good to about {100 * fit.uncertainty:.2g}%, and north to {np.degrees(fit.uncertainty):.2g}°."
    )
    strays = [anchor.name for anchor, kept in zip(fit.anchors, fit.inliers, strict=True) if not kept]
    if stale or strays:
        yield f"Ignored {kind} that repeat or contradict the rest: {some_of(sorted(stale + strays))}."


def _describe_errors(errors_m: np.ndarray) -> str:
    heights_m = errors_m[np.isfinite(errors_m[:, 2]), 2]
    vertical = f" and {rms(heights_m):.2f} m vertical" if len(heights_m) else ""
    return f"{rms(np.linalg.norm(errors_m[:, :2], axis=1)):.2f} m horizontal{vertical}, root mean square"


def _describe_datum(source: str, origin: EnuOrigin) -> str:
    if origin.height_datum == EnuOrigin.height_datum:
        return f"Heights are those of {source}, in a datum that is not stated; --height-datum names it."
    return f"Heights are those of {source}, in the datum {origin.height_datum} unless --height-datum names another."


def _describe_up(cues: Sequence[Cue], up: Direction) -> str:
    agreeing = [cue.name for cue in cues if cue.name and cue.agrees_with(up)]
    outvoted = [cue.name for cue in cues if cue.name and not cue.agrees_with(up)]
    basis = ", ".join(agreeing) or "the assumption that the cameras are upright"
    return f"Up follows {basis}{'; not ' + ', '.join(outvoted) if outvoted else ''}."


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
