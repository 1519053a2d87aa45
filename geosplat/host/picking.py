"""The surface under a click, and how to describe it."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, UInt8
from scipy.spatial.transform import Rotation
from torch import Tensor

from geosplat.camera import Camera
from geosplat.gaussians import Gaussians, Origin
from geosplat.geo.frame import SceneFrame
from geosplat.overview import ORIGIN_KEYS
from geosplat.render import render

_LEAST_ALPHA = 0.2
_CAVEATS = {
    Origin.MEASURED: "several photos agree on it",
    Origin.ONE_PHOTO: "its depth is inferred",
    Origin.MAP: "no photo measured it",
    Origin.INVENTED: "its place is a guess",
}


@dataclass(frozen=True, eq=False)
class Hit:
    point: Float[np.ndarray, "3"]
    """In the scene frame."""
    origin: Origin


@torch.no_grad()
def pick(gaussians: Gaussians, origins: UInt8[Tensor, "n"], pixel: Camera) -> Hit | None:
    """What a camera of one pixel sees, or None if it sees next to nothing.

    The hit lies in the Gaussian at which the pixel gains half its opacity. The mean depth would hang in the air
    between a roof's edge and the ground.
    """
    rendering = render(gaussians, pixel)
    if (alpha := rendering.alpha.item()) < _LEAST_ALPHA:
        return None
    rows = rendering.gaussian_ids
    rows = rows[(gaussians.means[rows] @ gaussians.means.new_tensor(pixel.forward)).argsort()]
    along = gaussians[rows]
    median = bisect_left(range(len(rows) - 1), alpha / 2, key=lambda i: render(along[: i + 1], pixel).alpha.item())
    mean, scales, quat = (part[median].double().numpy(force=True) for part in (along.means, along.scales, along.quats))
    # In the frame where the Gaussian is a ball, it is densest where the ray passes nearest to its centre.
    whiten = Rotation.from_quat(np.roll(quat, -1)).as_matrix() / np.exp(scales)
    offset, direction = (mean - pixel.position) @ whiten, pixel.forward @ whiten
    depth = offset @ direction / (direction @ direction)
    return Hit(pixel.position + depth * pixel.forward, Origin(int(origins[rows[median]])))


def describe_place(hit: Hit, frame: SceneFrame) -> list[str]:
    world = frame.world_from_scene(hit.point)
    evidence = f"{ORIGIN_KEYS[hit.origin].label}: {_CAVEATS[hit.origin]}."
    if frame.origin is None:
        position = "x {:.3f}, y {:.3f}, z {:.3f}".format(*world)
        return ["This scene is local: it has no latitude or longitude.", f"{position} in the input's frame", evidence]
    from geosplat.geo.geodesy import geodetic_from_enu

    longitude_deg, latitude_deg, height_m = geodetic_from_enu(world, frame.origin)
    return [
        f"Latitude {latitude_deg:.7f}°",
        f"Longitude {longitude_deg:.7f}°",
        f"Height {height_m:.2f} m (datum: {frame.origin.height_datum})",
        evidence,
    ]


def describe_length(length: float, frame: SceneFrame) -> str:
    """A length given in scene units."""
    return f"{length / frame.scale:.2f} m" if frame.origin else f"{length / frame.scale:.4g} units"


def describe_distance(start: Hit, end: Hit, frame: SceneFrame) -> list[str]:
    step = end.point - start.point
    lines = [
        f"Distance {describe_length(float(np.linalg.norm(step)), frame)}",
        f"Horizontal {describe_length(float(np.hypot(*step[:2])), frame)}",
        f"{'Up' if step[2] >= 0 else 'Down'} {describe_length(abs(step[2]), frame)}",
        f"Ends: {ORIGIN_KEYS[start.origin].label.lower()} and {ORIGIN_KEYS[end.origin].label.lower()}.",
    ]
    return lines if frame.origin else [*lines, "This scene is local: the units are the input's, and may not be metres."]
