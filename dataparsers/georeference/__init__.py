"""Placing a reconstruction on Earth, from ground control, `geo.txt` or the photos' own GPS.

evidence = Evidence.read(folder, (read_metadata(photo.path) for photo in survey.photos))
survey = georeference(survey, evidence)
"""

from dataparsers.georeference.evidence import Evidence, evidence_files
from dataparsers.georeference.placement import Placement, georeference, place

__all__ = ["Evidence", "Placement", "evidence_files", "georeference", "place"]
