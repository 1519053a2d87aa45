"""Where a scene lies: in its input's coordinates, and on Earth."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float

from geosplat.camera import Camera


@dataclass(frozen=True)
class EnuOrigin:
    """The origin of an east-north-up frame, on WGS 84."""

    latitude_deg: float
    longitude_deg: float
    height_m: float
    height_datum: str = "unspecified"
    """What `height_m` is measured from. Heights are carried through, never converted."""


@dataclass(frozen=True, eq=False)
class SceneFrame:
    """The similarity from world coordinates to the small, z-up frame in which a scene is trained.

    With an `origin`, the world is east-north-up in metres about it, and `rotation` is the identity. Without one, the
    world is the input's own frame.
    """

    origin: EnuOrigin | None = None
    centre_world: Float[np.ndarray, "3"] = field(default_factory=lambda: np.zeros(3))
    rotation: Float[np.ndarray, "3 3"] = field(default_factory=lambda: np.eye(3))
    scale: float = 1.0
    """Scene units per world unit."""

    def scene_from_world(self, points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
        return (points - self.centre_world) @ self.rotation.T * self.scale

    def world_from_scene(self, points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
        return (points.astype(np.float64) / self.scale) @ self.rotation + self.centre_world

    def camera_in_scene(self, camera: Camera) -> Camera:
        """The scene-frame camera that takes the same picture as a world-frame one."""
        pose = np.eye(4)
        pose[:3, :3] = self.rotation @ camera.world_from_camera[:3, :3]
        pose[:3, 3] = self.scene_from_world(camera.position)
        zoom = 1 / self.scale if camera.orthographic else 1.0
        return replace(camera, world_from_camera=pose, fx=camera.fx * zoom, fy=camera.fy * zoom)
