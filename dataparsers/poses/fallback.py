"""Placing what matching could not tie to the main block, such as photos of water or sand, by its metadata."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from dataparsers.georeference import Evidence, place
from dataparsers.georeference.anchors import are_far, enu_of, origin_among
from dataparsers.georeference.fit import Similarity
from dataparsers.metadata import Fix
from dataparsers.poses.shot import Block, Shot
from dataparsers.survey import Photo
from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import ecef_from_enu

_SITE_MARGIN_M = 500.0
_AGREEMENT_DEG = 15.0
_AGREEING_SHARE = 0.8


class Unplaceable(Exception):
    """The message says why the metadata does not suffice."""


class MetadataFrame:
    """The scene's frame, and how the metadata of its solved photos is offset from it."""

    def __init__(self, training: Sequence[Shot], main: Block | None, origin: EnuOrigin | None) -> None:
        self._lenses = main.lenses if main else {}
        self._offset_m, self._compass_error, self._are_attitudes_sound = np.zeros(3), Rotation.identity(), True
        self._training = training
        fixes = [fix for shot in (main.shots if main else training) if (fix := shot.metadata.fix)]
        fixes = [fix for fix, far in zip(fixes, are_far(fixes), strict=True) if not far]
        self.origin = origin if main or not fixes else origin_among(fixes)
        self._site = enu_of(fixes, self.origin)[:, :2] if self.origin and fixes else None
        if main and self._site is not None:
            self._compare(main)

    def place_photo(self, shot: Shot) -> Photo:
        tags = shot.metadata
        stated = {"position": tags.fix, "height": tags.fix and tags.fix.height_m, "attitude": tags.attitude}
        position = self._position(tags.fix)
        if missing := [name for name, value in (stated | {"focal length": tags.lens}).items() if value is None]:
            raise Unplaceable(f"it states no {' or '.join(missing)}")
        assert tags.attitude
        if any(other.metadata.fix == tags.fix for other in self._training if other is not shot):
            raise Unplaceable("its position repeats another photo's")
        if not self._are_attitudes_sound:
            raise Unplaceable("the attitude tags of this flight contradict its photos")
        pose = np.eye(4)
        pose[:3] = np.column_stack([self._compass_error.as_matrix() @ tags.attitude.enu_from_camera, position])
        return shot.posed(self._lenses.get(shot.prior, shot.prior.lens), pose)

    def place_block(self, block: Block, evidence: Evidence) -> Block:
        placement = place(block.survey(), replace(evidence, control=()))
        if placement.origin is None or any(s.metadata.fix and s.metadata.fix.height_m is None for s in block.shots):
            raise Unplaceable("it states no usable position")
        origin = placement.origin
        self._position(Fix(origin.longitude_deg, origin.latitude_deg, origin.height_m))
        assert self.origin
        move = np.linalg.inv(ecef_from_enu(self.origin)) @ ecef_from_enu(origin)
        return block.moved(placement.similarity).moved(Similarity(move[:3, :3]).shifted(move[:3, 3] + self._offset_m))

    def _position(self, fix: Fix | None) -> np.ndarray:
        if fix is None:
            raise Unplaceable("it states no position")
        if self.origin is None or self._site is None:
            raise Unplaceable("the other photos have no usable positions to compare its own with")
        position = enu_of([fix], self.origin)[0]
        distance_m = np.linalg.norm(self._site - position[:2], axis=1).min()
        if distance_m > max(_SITE_MARGIN_M, np.ptp(self._site, axis=0).max()):
            raise Unplaceable(f"it was taken {distance_m / 1000:,.1f} km away, at another site")
        return position + self._offset_m

    def _compare(self, main: Block) -> None:
        assert self.origin
        offsets_m, errors = [], []
        for shot, pose in zip(main.shots, main.poses, strict=True):
            if fix := shot.metadata.fix:
                offsets_m.append(pose[:3, 3] - enu_of([fix], self.origin)[0])
            if attitude := shot.metadata.attitude:
                errors.append(pose[:3, :3] @ attitude.enu_from_camera.T)
        self._offset_m = np.ma.median(np.ma.masked_invalid(offsets_m), axis=0).filled(0)
        if errors:
            turns = Rotation.from_matrix(errors)
            self._compass_error = Rotation.from_rotvec(turns.mean().as_rotvec() * (0, 0, 1))
            agreeing = (turns * self._compass_error.inv()).magnitude() < np.radians(_AGREEMENT_DEG)
            self._are_attitudes_sound = bool(agreeing.mean() >= _AGREEING_SHARE)
