"""What a report is made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import UInt8
from torch import Tensor

from geosplat.camera import Camera
from geosplat.capture import View
from geosplat.gaussians import Gaussians
from geosplat.geo.frame import SceneFrame
from geosplat.progress import Stage
from geosplat.scene_folder import PreparedScene

MOST_PICTURES = 8
"""Of training photos, and again of held-out ones."""


def pictured(count: int) -> list[int]:
    """Which of so many photos a report shows."""
    return np.linspace(0, count - 1, min(count, MOST_PICTURES)).round().astype(int).tolist()


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A held-out view that has been scored."""

    name: str
    scores: Mapping[str, float]
    pictures: tuple[UInt8[np.ndarray, "height width 3"], UInt8[np.ndarray, "height width 3"]] | None = None
    """The photo and the render."""


@dataclass(frozen=True, eq=False)
class Run:
    """A run at its last step. Gaussians and cameras are in the scene frame."""

    name: str
    method: str
    device: str
    steps: int
    planned_steps: int
    gaussians: Gaussians
    origins: UInt8[Tensor, "n"]
    frame: SceneFrame
    names: Sequence[str]
    """Of the training photos, in the order of `cameras`."""
    cameras: Sequence[Camera]
    view: Callable[[int], View]
    """Loads one of them."""
    journal: Stage
    held_out: Sequence[HeldOut] = ()
    held_out_count: int = 0
    """How many views are held out, scored or not."""
    scene: PreparedScene | None = None
    options: Mapping[str, object] = field(default_factory=dict)
    """The method's own."""
