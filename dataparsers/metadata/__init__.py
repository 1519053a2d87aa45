"""What a photo's EXIF and XMP say of where, how and with what it was taken. All of it may be wrong."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from dataparsers.metadata.attitude import Attitude, read_attitude, read_heading_deg
from dataparsers.metadata.calibration import read_factory_lens, read_nominal_lens
from dataparsers.metadata.position import Fix, read_fix
from dataparsers.metadata.tags import Tags
from geosplat.lens import Lens
from geosplat.photos import Header, read_header

__all__ = ["Attitude", "Fix", "PhotoMetadata", "read_metadata"]


@dataclass(frozen=True, eq=False)
class PhotoMetadata:
    """Each entry is None where the photo does not state it, or states nonsense."""

    path: Path
    header: Header
    camera: str = ""
    """Make, model, serial number and zoom: photos that share it, and their size, share a lens."""
    taken: datetime | None = None
    fix: Fix | None = None
    attitude: Attitude | None = None
    heading_deg: float | None = None
    """Where the camera faces, clockwise from true north, from 0 to 360."""
    lens: Lens | None = None
    """For the stored pixels, at the file's size."""
    is_calibrated: bool = False
    """Whether `lens` is the maker's calibration of this very camera, rather than a nominal focal length."""

    @property
    def field_of_view_deg(self) -> float | None:
        """From left to right of the photo as a viewer shows it, leaving distortion aside."""
        if self.lens is None:
            return None
        return float(np.degrees(2 * np.arctan(self.header.size(exif_applied=True)[0] / 2 / self.lens.fx)))


def read_metadata(path: Path) -> PhotoMetadata:
    """Decodes no pixel. Raises `InputError` if the file is no image; damaged tags count as absent."""
    header, tags = read_header(path), Tags.read(path)
    fix, taken = read_fix(tags), _read_time(tags)
    factory_lens = read_factory_lens(tags, header.stored_size)
    identity = [tags.text(name) for name in ("Make", "Model", "BodySerialNumber")]
    zoom = [f"{value:g}" for name in ("FocalLength", "FocalLengthIn35mmFilm") if (value := tags.number(name))]
    return PhotoMetadata(
        path,
        header,
        " ".join(filter(None, identity + zoom)),
        taken,
        fix,
        read_attitude(tags),
        read_heading_deg(tags, fix, taken),
        factory_lens or read_nominal_lens(tags, header.stored_size),
        factory_lens is not None,
    )


def _read_time(tags: Tags) -> datetime | None:
    try:
        return datetime.strptime(tags.text("DateTimeOriginal") or tags.text("DateTime"), "%Y:%m:%d %H:%M:%S")
    except ValueError:
        return None
