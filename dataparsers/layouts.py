"""Which reader an input needs. A new layout is one more entry in `READERS`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar, Protocol

from dataparsers.survey import Survey
from dataparsers.transforms_json import TransformsJson
from geosplat.errors import InputError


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


READERS: tuple[type[Reader], ...] = (TransformsJson,)
"""In order of preference, for folders that fit several."""


def find_reader(data: Path) -> Reader:
    expected = "; or ".join(layout.expects for layout in READERS)
    if not data.exists():
        raise InputError(f"{data} does not exist. Point --data at a folder that holds {expected}.")
    for layout in READERS:
        if reader := layout.recognise(data.absolute()):
            return reader
    raise InputError(f"{data} is in no layout that aerial-data reads. Point --data at a folder that holds {expected}.")
