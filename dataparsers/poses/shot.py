"""What the stages of pose solving hand to one another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from dataparsers.georeference.fit import Similarity
from dataparsers.metadata import PhotoMetadata
from dataparsers.metadata.calibration import centred_lens
from dataparsers.poses.features import Features
from dataparsers.survey import Photo, Survey
from geosplat.lens import Lens
from geosplat.scene_folder import Points

_USUAL_FOCAL_PER_LONG_SIDE = 0.8


@dataclass(frozen=True)
class LensPrior:
    """What is believed of a lens before solving. Photos with equal priors share one solved lens."""

    camera: str
    lens: Lens
    """At the size of the features."""
    is_stated: bool
    is_calibrated: bool


@dataclass(frozen=True, eq=False)
class Shot:
    """A photo that awaits a pose."""

    metadata: PhotoMetadata
    features: Features

    @cached_property
    def prior(self) -> LensPrior:
        tags, size = self.metadata, self.features.size
        if tags.lens and tags.is_calibrated and not tags.header.is_mirrored:
            return LensPrior(tags.camera, tags.lens.resized(*size), True, True)
        relative = tags.lens.fx / max(tags.header.stored_size) if tags.lens else _USUAL_FOCAL_PER_LONG_SIDE
        return LensPrior(tags.camera, centred_lens(size, relative * max(size)), tags.lens is not None, False)

    def posed(self, lens: Lens, world_from_camera: Float[np.ndarray, "4 4"]) -> Photo:
        header = self.metadata.header
        full_lens = lens.resized(*header.size(header.is_mirrored))
        return Photo(self.metadata.path, full_lens, world_from_camera, exif_applied=header.is_mirrored)


@dataclass(frozen=True, eq=False)
class Block:
    """Photos that are tied together by points, in one frame."""

    shots: Sequence[Shot]
    poses: Float[np.ndarray, "shots 4 4"]
    """World from camera."""
    lenses: dict[LensPrior, Lens]
    points: Float[np.ndarray, "points 3"]
    sightings: Int[np.ndarray, "sightings 3"]
    """The shot, its feature and the point, in order of shot."""

    def of_shot(self, index: int) -> slice:
        """Where a shot's sightings lie."""
        return slice(*np.searchsorted(self.sightings[:, 0], [index, index + 1]))

    def sighted(self, attribute: str) -> np.ndarray:
        """The "pixels" or "rgb" of every sighting."""
        features = (self.sightings[self.of_shot(index), 1] for index in range(len(self.shots)))
        return np.concatenate([getattr(s.features, attribute)[f] for s, f in zip(self.shots, features, strict=True)])

    def points_of(self, index: int) -> Int[np.ndarray, " features"]:
        """For each of a shot's features, the number of its point, or -1."""
        _, features, points = self.sightings[self.of_shot(index)].T
        numbers = np.full(len(self.shots[index].features.pixels), -1)
        numbers[features] = points
        return numbers

    def moved(self, similarity: Similarity) -> "Block":
        poses = np.array([similarity.apply_to_pose(pose) for pose in self.poses])
        return replace(self, poses=poses, points=similarity.apply(self.points))

    def keeping(self, sightings: Bool[np.ndarray, " sightings"]) -> "Block":
        """With only these sightings, and the points that still have two."""
        kept = self.sightings[sightings]
        kept = kept[np.bincount(kept[:, 2])[kept[:, 2]] >= 2]
        points, kept[:, 2] = np.unique(kept[:, 2], return_inverse=True)
        return replace(self, points=self.points[points], sightings=kept)

    def survey(self) -> Survey:
        photos = (shot.posed(self.lenses[shot.prior], pose) for shot, pose in zip(self.shots, self.poses, strict=True))
        rgb = np.zeros((len(self.points), 3), np.uint8)
        rgb[self.sightings[:, 2]] = self.sighted("rgb")
        return Survey(tuple(photos), Points(self.points, rgb))
