"""What a method may know of a scene: the training photos, never the held-out ones."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float, UInt8

from geosplat.camera import Camera
from geosplat.geo.frame import SceneFrame
from geosplat.maps.layers import MapLayers


@dataclass(frozen=True, eq=False)
class View:
    """An upright, undistorted working image and its camera."""

    name: str
    camera: Camera
    rgb: UInt8[np.ndarray, "height width 3"]
    mask: Bool[np.ndarray, "height width"] | None = None
    """True where a pixel shows the scene; None when all do."""

    @property
    def usable(self) -> Bool[np.ndarray, "height width"]:
        return np.ones(self.rgb.shape[:2], bool) if self.mask is None else self.mask


@dataclass(frozen=True, eq=False)
class Capture:
    """Training views and sparse points, in the scene frame."""

    views: tuple[View, ...]
    points: Float[np.ndarray, "n 3"] = field(default_factory=lambda: np.zeros((0, 3)))
    frame: SceneFrame = field(default_factory=SceneFrame)
    maps: MapLayers = field(default_factory=MapLayers)
    """In east-north-up metres about `frame.origin`."""
