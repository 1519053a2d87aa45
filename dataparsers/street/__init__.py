"""Street photos, panoramas and their map tiles. Nothing here imports nerfstudio, or writes into the data."""

from dataparsers.street.collection import SceneSequence, find_scenes
from dataparsers.street.options import StreetOptions
from dataparsers.street.scene import read_street_scene

__all__ = ["SceneSequence", "StreetOptions", "find_scenes", "read_street_scene"]
