"""Showing a whole scene: where its subject lies, and which parts rest on what evidence."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from torch import Tensor

from geosplat.gaussians import SH_DC, Gaussians, Origin

_MOST_SAMPLES = 20_000
_FEWEST_SAMPLES = 20
_LUMA = (0.299, 0.587, 0.114)


class Key(NamedTuple):
    """An entry of a legend."""

    label: str
    rgb: tuple[int, int, int]

    @property
    def css(self) -> str:
        return "#{:02x}{:02x}{:02x}".format(*self.rgb)


ORIGIN_KEYS = {
    Origin.MEASURED: Key("Measured", (20, 190, 140)),
    Origin.ONE_PHOTO: Key("One photo", (250, 205, 60)),
    Origin.MAP: Key("Map", (70, 130, 255)),
    Origin.INVENTED: Key("Invented", (235, 70, 160)),
}


def coloured_by_origin(gaussians: Gaussians, origins: UInt8[Tensor, "n"]) -> Gaussians:
    """Each Gaussian in its origin's colour, shaded by its own brightness so that the scene stays recognisable."""
    own = gaussians.features_dc
    palette = own.new_tensor([ORIGIN_KEYS[origin].rgb for origin in Origin]) / 255
    shade = (0.5 + SH_DC * (own @ own.new_tensor(_LUMA))).clamp(0, 0.6) + 0.4
    colours = palette.index_select(0, origins.int()) * shade[:, None]
    return replace(gaussians, features_dc=(colours - 0.5) / SH_DC, features_rest=gaussians.features_rest[:, :0])


@dataclass(frozen=True, eq=False)
class Subject:
    """The ground that the photos show well, without sky, horizon and fill. In the scene frame."""

    centre: Float[np.ndarray, "3"]
    radius: float
    """The horizontal distance within which most of it lies."""
    points: Float[np.ndarray, "n 3"]
    """An even sample of it."""

    @classmethod
    def of(
        cls, gaussians: Gaussians, origins: UInt8[Tensor, "n"], camera_positions: Float[np.ndarray, "cameras 3"]
    ) -> "Subject":
        stride = len(gaussians) // _MOST_SAMPLES + 1
        points, kinds = (part[::stride].numpy(force=True) for part in (gaussians.means, origins))
        kept = np.isfinite(points).all(axis=1)
        # The sky is above every camera, whichever origin it has.
        for preferred in (kinds <= Origin.ONE_PHOTO, points[:, 2] < camera_positions[:, 2].max()):
            if np.sum(kept & preferred) >= _FEWEST_SAMPLES:
                kept &= preferred
        points = points[kept].astype(np.float64) if kept.any() else camera_positions
        centre = np.median(points, axis=0)
        distances = np.linalg.norm(points[:, :2] - centre[:2], axis=1)
        near = distances <= 3 * np.median(distances)
        return cls(centre, float(np.percentile(distances[near], 90)) or 1.0, points[near])
