"""The coordinates of the formats that are not maps, and the record that places them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from geosplat.export.geometry import moved
from geosplat.gaussians import Gaussians
from geosplat.geo.frame import SceneFrame

RECORD_VERSION = 1
_FAR_SCENE_UNITS = 100.0
"""A scene is a few units across. Farther than this from zero, 32-bit floats would begin to move its detail."""


@dataclass(frozen=True, eq=False)
class SplatFrame:
    """The world frame, less an offset if the scene lies far from its zero, as one in map coordinates does."""

    frame: SceneFrame

    @property
    def offset(self) -> Float[np.ndarray, "3"]:
        centre, scale = self.frame.centre_world, self.frame.scale
        if np.linalg.norm(centre) * scale < _FAR_SCENE_UNITS:
            return np.zeros(3)
        return np.round(centre, int(np.ceil(np.log10(scale))))

    def gaussians(self, in_scene: Gaussians) -> Gaussians:
        return moved(in_scene, self.frame.rotation.T, 1 / self.frame.scale, self.frame.centre_world - self.offset)

    def points(self, in_scene: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
        return self.frame.world_from_scene(in_scene) - self.offset

    def record(self, credits: str = "") -> dict[str, Any]:
        """For JSON. `enu_origin` has the form that it has in a `transforms.json`."""
        origin = self.frame.origin
        enu_origin = origin and {
            "latitude": origin.latitude_deg,
            "longitude": origin.longitude_deg,
            "height": origin.height_m,
            "height_datum": origin.height_datum,
        }
        axes = "east-north-up metres" if origin else "the input's own; not georeferenced"
        record = {"version": RECORD_VERSION, "axes": axes, "enu_origin": enu_origin, "offset": self.offset.tolist()}
        return record | ({"map_credit": credits} if credits else {})

    def describe(self) -> str:
        origin = self.frame.origin
        shift = f", less the offset {self.offset.tolist()}" if self.offset.any() else ""
        if origin is None:
            return f"in the input's own frame{shift}. The scene is not georeferenced."
        return (
            f"in metres east, north and up of latitude {origin.latitude_deg:.7f}, longitude "
            f"{origin.longitude_deg:.7f}, height {origin.height_m:.2f} m (datum: {origin.height_datum}){shift}."
        )
