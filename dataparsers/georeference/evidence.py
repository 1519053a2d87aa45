"""All that a folder says of where its photos were taken."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from dataparsers.georeference.odm_files import ControlPoint, read_control, read_geo
from dataparsers.metadata import PhotoMetadata
from geosplat.errors import InputError

GEO_FILE = "geo.txt"
CONTROL_FILE = "gcp_list.txt"


@dataclass(frozen=True, eq=False)
class Evidence:
    metadata: dict[Path, PhotoMetadata]
    """With the positions of `geo.txt` in place of the photos' own, if there is one."""
    fix_source: str = "the photos' GPS"
    control: tuple[ControlPoint, ...] = ()

    @classmethod
    def read(cls, folder: Path, photos: Iterable[PhotoMetadata]) -> "Evidence":
        metadata = {photo.path: photo for photo in photos}
        evidence, files = cls(metadata), evidence_files(folder)
        if path := files.get(GEO_FILE):
            entries = read_geo(path, metadata)
            _check_used(path, bool(entries), metadata)
            # The two sources may differ in datum, so a photo that the file omits has no position.
            placed = {}
            for photo, own in metadata.items():
                fix, attitude = entries.get(photo, (None, None))
                placed[photo] = replace(own, fix=fix, attitude=attitude or own.attitude)
            evidence = cls(placed, path.name)
        if path := files.get(CONTROL_FILE):
            evidence = replace(evidence, control=read_control(path, metadata))
            _check_used(path, bool(evidence.control), metadata)
        return evidence


def evidence_files(folder: Path) -> dict[str, Path]:
    """`geo.txt` and `gcp_list.txt`, in any case, from the folder or else from its `images/`."""
    places = [place for place in (folder / "images", folder) if place.is_dir()]
    entries = (entry for place in places for entry in sorted(place.iterdir()))
    return {entry.name.lower(): entry for entry in entries if entry.name.lower() in (GEO_FILE, CONTROL_FILE)}


def _check_used(path: Path, is_used: bool, photos: Iterable[Path]) -> None:
    if not is_used:
        raise InputError(
            f"{path} names none of the photos, such as {min(photos).name}. Correct its names, or remove the file."
        )
