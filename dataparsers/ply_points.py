"""Point clouds from PLY files."""

from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyParseError

from geosplat.errors import InputError
from geosplat.scene_folder import Points

MAX_POINTS = 1_000_000
"""Larger clouds are thinned evenly to at most this many."""

_COLOUR_NAMES = (("red", "green", "blue"), ("diffuse_red", "diffuse_green", "diffuse_blue"), ("r", "g", "b"))


def read_ply_points(path: Path) -> Points:
    """The finite vertices, in float64. They are grey if the file has no colours."""
    try:
        vertices = PlyData.read(str(path))["vertex"].data
        vertices = vertices[:: max(1, -(-len(vertices) // MAX_POINTS))]
        xyz = np.column_stack([vertices[axis] for axis in "xyz"]).astype(np.float64)
    except (OSError, PlyParseError, KeyError, ValueError, MemoryError) as error:
        raise InputError(
            f"{path} cannot be read as a PLY file of x, y, z vertices ({error}). Export it again, or remove the entry "
            "that names it: points are optional."
        ) from error
    finite = np.isfinite(xyz).all(axis=1)
    return Points(xyz[finite], _colours(vertices)[finite])


def _colours(vertices: np.ndarray) -> np.ndarray:
    for names in _COLOUR_NAMES:
        if set(names) <= set(vertices.dtype.names or ()):
            levels = np.nan_to_num(np.column_stack([vertices[name] for name in names]))
            # Writers put 8-bit levels in wider types too, so the type alone does not give the range.
            top = levels.max(initial=0)
            white = 1 if levels.dtype.kind == "f" and top <= 1 else 255 if top <= 255 else 65535
            return np.clip(np.rint(levels * (255 / white)), 0, 255).astype(np.uint8)
    return np.full((len(vertices), 3), 128, np.uint8)
