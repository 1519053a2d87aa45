"""Which reader an input needs. A new layout is one more entry in `READERS`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar, Protocol

from dataparsers.bare_photos import BarePhotos
from dataparsers.projects.colmap import ColmapProject
from dataparsers.projects.levir import LevirScene
from dataparsers.projects.map_coordinates import from_map_coordinates
from dataparsers.projects.opensfm import OpenSfmProject
from dataparsers.projects.placing import placed_by_evidence
from dataparsers.rpc.files import holds_satellite_images
from dataparsers.survey import Survey
from dataparsers.transforms_json import TransformsJson
from geosplat.errors import InputError
from geosplat.geo.geodesy import parse_crs


class Reader(Protocol):
    """One input layout. Readers never write into the input."""

    expects: ClassVar[str]
    """What a folder in this layout holds, for the message when no layout fits."""

    @classmethod
    def recognise(cls, data: Path) -> "Reader | None":
        """A reader for this absolute path, if it has this layout."""

    def files(self) -> Iterable[Path]:
        """Every file on which the scene depends, found without decoding or solving anything."""

    def read(self, train_indices: Sequence[int] | None) -> Survey:
        """The posed photos. Readers apply the split, since those that solve poses must know it first."""


READERS: tuple[type[Reader], ...] = (TransformsJson, OpenSfmProject, LevirScene, ColmapProject, BarePhotos)
"""In order of preference, for folders that fit several. Bare photos come last, since every layout has photos."""


def find_reader(data: Path) -> Reader:
    expected = "; or ".join(layout.expects for layout in READERS)
    if not data.exists():
        raise InputError(f"{data} does not exist. Point --data at a folder that holds {expected}.")
    for layout in READERS:
        if layout is BarePhotos and holds_satellite_images(data):
            raise InputError(
                f"{data} holds satellite images with RPCs. Name their parser after the other options, as in: "
                "ns-train geoprop-gs --data FOLDER satellite-data"
            )
        if reader := layout.recognise(data.absolute()):
            return reader
    raise InputError(f"{data} is in no layout that aerial-data reads. Point --data at a folder that holds {expected}.")


def read_survey(data: Path, train_indices: Sequence[int] | None, crs: str | None = None) -> Survey:
    """The input, on Earth if anything says where. `crs` names the coordinate system of its poses."""
    reader = find_reader(data)
    if crs is None:
        survey = reader.read(train_indices)
        return placed_by_evidence(survey, reader.root) if isinstance(reader, ColmapProject | OpenSfmProject) else survey
    system = parse_crs(crs)
    if isinstance(reader, BarePhotos):
        raise InputError(f"--crs names the coordinate system of poses, and {data} has none. Remove --crs.")
    if system.is_geographic:
        raise InputError(f"--crs {crs} is in degrees, which poses cannot be. Name a map projection, or ECEF.")
    survey = reader.read(train_indices)
    if survey.origin:
        raise InputError(f"{data} states its own place on Earth. Remove --crs.")
    return from_map_coordinates(survey, system)
