"""The reader for photos that come with no poses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from dataparsers.georeference import Evidence, evidence_files
from dataparsers.listing import Listing, list_photos
from dataparsers.metadata import read_metadata
from dataparsers.survey import TRAINING, Survey, left_out_for, splits_from_indices
from geosplat.errors import InputError
from geosplat.photos import check_whole
from geosplat.scene_folder import LeftOut

MAX_PHOTOS_TO_SOLVE = 3000
_MOST_REASONS = 4


@dataclass(frozen=True)
class BarePhotos:
    """Photos, and optionally a `geo.txt` or a `gcp_list.txt`."""

    expects: ClassVar[str] = "two or more overlapping JPEG, TIFF or PNG photos, directly or in images/"
    folder: Path
    listing: Listing

    @classmethod
    def recognise(cls, data: Path) -> "BarePhotos | None":
        listing = list_photos(data) if data.is_dir() else None
        return cls(data, listing) if listing and (listing.photos or listing.left_out) else None

    def files(self) -> Iterator[Path]:
        return (path for path in (*self.listing.photos, *evidence_files(self.folder).values()) if path.is_file())

    def read(self, train_indices: Sequence[int] | None) -> Survey:
        from dataparsers.poses.solver import solve_poses

        paths, left_out = self.listing.photos, list(self.listing.left_out)
        if len(paths) > MAX_PHOTOS_TO_SOLVE:
            raise InputError(
                f"{self.folder} has {len(paths):,} photos without poses, and the limit is {MAX_PHOTOS_TO_SOLVE:,}. "
                "Split it into smaller sites, or solve it with COLMAP or OpenDroneMap and give that project."
            )
        splits = dict.fromkeys(paths, TRAINING) if train_indices is None else splits_from_indices(paths, train_indices)
        readable = {}
        for path in paths:
            try:
                check_whole(path)
                readable[path] = read_metadata(path)
            except InputError as error:
                left_out.append(left_out_for(path, error))
        training = [path for path in readable if splits[path] == TRAINING]
        if len(training) < 2:
            count = f"only one usable photo to train on, {training[0].name}" if training else "no usable photo"
            remedy = "Give two or more photos that overlap" + ("" if train_indices is None else " in --train-indices")
            raise InputError(f"{self.folder} has {count}, and poses cannot be solved. {remedy}.{_reasons(left_out)}")

        evidence = Evidence.read(self.folder, readable.values())
        survey = solve_poses(training, [path for path in readable if splits[path] != TRAINING], evidence)
        if sum(photo.splits == TRAINING for photo in survey.photos) < 2:
            raise InputError(
                f"No two photos in {self.folder} could be placed. They must be sharp, overlap by half or more, and be "
                f"taken from different places.{_reasons([*survey.left_out, *left_out])}"
            )
        found = (f"Found {len(paths)} photos without poses in {self.folder}.", *survey.found)
        return replace(survey, found=found, left_out=(*left_out, *survey.left_out))


def _reasons(left_out: Sequence[LeftOut]) -> str:
    more = f"\nAnd {len(left_out) - _MOST_REASONS} more." if len(left_out) > _MOST_REASONS else ""
    return "".join(f"\nLeft out {entry.path.name}: {entry.reason}." for entry in left_out[:_MOST_REASONS]) + more
