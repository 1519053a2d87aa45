"""A street-level scene: what a cross-view method may know of it, and the truth that it is trained or scored against."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float

from geosplat.camera import Camera
from geosplat.capture import Capture, View
from geosplat.maps.layers import Heights

HAND_HEIGHT_M = 1.6
"""How high a hand-held camera is above the ground, where nothing says."""


@dataclass(frozen=True, eq=False)
class ViewLabels:
    """What is known to be true of one view, on its pixel grid. Each entry is None where the data lacks it."""

    depth: Float[np.ndarray, "height width"] | None = None
    """Along the camera's z axis, in scene units. NaN where unknown, which includes the sky."""
    sky: Bool[np.ndarray, "height width"] | None = None
    camera: Camera | None = None
    """In the scene frame: where the photo was really taken, when the view's own camera is only a noisy reading."""


@dataclass(frozen=True, eq=False)
class StreetScene:
    """Street photos and their map tile. Only `capture` and `camera_heights_m` are input; the rest is truth.

    The scene frame is east-north-up times `capture.frame.scale`, about the ground under the first training photo.
    `capture.maps` holds the tile and the DSM, in metres on one north-up grid round the training photos. A ground-only
    scene has neither. No two views share a name, and those cut from one panorama share a position.
    """

    capture: Capture
    held_out: tuple[View, ...] = ()
    labels: Mapping[str, ViewLabels] = field(default_factory=dict)
    """By the name of a training or held-out view."""
    true_heights: Heights | None = None
    """On the tile's grid."""
    camera_heights_m: Mapping[str, float] = field(default_factory=dict)
    """How high each training view's camera is above the ground, by its name."""
    name: str = "scene"
    found: tuple[str, ...] = ()
    """What the input held and what was assumed of it, one sentence each."""

    def labels_of(self, view: View) -> ViewLabels:
        return self.labels.get(view.name, ViewLabels())

    def ground_under(self, view: View) -> Float[np.ndarray, "3"]:
        """The scene-frame point on which a training view's photographer stood."""
        height_m = self.camera_heights_m.get(view.name, HAND_HEIGHT_M)
        return view.camera.position - (0.0, 0.0, height_m * self.capture.frame.scale)
