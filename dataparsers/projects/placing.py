"""Putting a project on Earth."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dataparsers.georeference import Evidence, georeference
from dataparsers.metadata import read_metadata
from dataparsers.survey import TRAINING, Survey

_MAP_LIKE = 50_000
"""Solvers leave local coordinates near zero."""


def placed_by_evidence(survey: Survey, root: Path) -> Survey:
    """By ground control, `geo.txt` or the photos' GPS, unless the project has a place already."""
    if survey.origin:
        return survey
    positions = [photo.world_from_camera[:3, 3] for photo in survey.photos if photo.splits == TRAINING]
    if np.abs(np.median(positions, axis=0)).max() > _MAP_LIKE:
        hint = "Its poses look like map coordinates. If they are, name their system with --crs to keep them exactly."
        survey = replace(survey, found=(*survey.found, hint))
    return georeference(survey, Evidence.read(root, (read_metadata(photo.path) for photo in survey.photos)))
