"""Colour and terrain for blind ground, from map layers registered to the reconstruction."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float

from geoprop_ns.partial_view import PartialView, solid
from geosplat.camera import Camera
from geosplat.capture import Capture
from geosplat.depth.parallax import ParallaxFrame
from geosplat.filling import pull_push
from geosplat.gaussians import Gaussians
from geosplat.geo.plane import Plane
from geosplat.maps.registration import MapSurface, register_layers
from geosplat.surfels import surfels

_TERRAIN_SIDE_PX = 384


@dataclass(frozen=True, eq=False)
class MapFill:
    surface: MapSurface
    terrain: Gaussians | None

    @classmethod
    def register(cls, capture: Capture, ground: Plane, reliable: Gaussians) -> "MapFill | None":
        def draw_from_above(camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            view = PartialView.of(solid(reliable), camera)
            return view.rgb, view.known, view.depth

        surface = register_layers(capture, ground, draw_from_above)
        return None if surface is None else cls(surface, _terrain(surface))

    def terrain_parallax(self, frame: ParallaxFrame) -> Float[np.ndarray, "h w"] | float:
        """The terrain model as a camera sees it, continued past its edges; or the ground plane, which is 0."""
        if self.terrain is None:
            return 0.0
        view = PartialView.of(self.terrain, frame.camera)
        return pull_push(frame.parallax(view.depth)[..., None], view.known)[..., 0]

    def colours(
        self, camera: Camera, depth: Float[np.ndarray, "h w"]
    ) -> tuple[Float[np.ndarray, "h w 3"], Bool[np.ndarray, "h w"]]:
        """The basemap's colour under each pixel's point, and where it has one."""
        surface = self.surface
        if surface.rgb is None:
            return np.zeros((*depth.shape, 3), np.float32), np.zeros(depth.shape, bool)
        pixels, below = surface.camera.project(camera.unproject(camera.pixel_centres(), depth))
        u, v = cv2.split((pixels - 0.5).astype(np.float32))
        valid = cv2.remap(surface.rgb_valid.astype(np.float32), u, v, cv2.INTER_LINEAR) > 0.999
        return cv2.remap(surface.rgb.astype(np.float32), u, v, cv2.INTER_LINEAR), valid & (below > 0)


def _terrain(surface: MapSurface) -> Gaussians | None:
    if surface.depth is None or not np.isfinite(surface.depth).any():
        return None
    zoom = min(_TERRAIN_SIDE_PX / max(surface.depth.shape), 1)
    camera = surface.camera.resized(*(max(round(side * zoom), 2) for side in surface.depth.shape[::-1]))
    known = np.isfinite(surface.depth)
    depth, share = (
        cv2.resize(image.astype(np.float32), (camera.width, camera.height), interpolation=cv2.INTER_AREA)
        for image in (pull_push(surface.depth[..., None], known), known)
    )
    return surfels(camera, depth, np.zeros((*depth.shape, 3)), share > 0.5, sigma_px=0.6, opacity=0.9)
