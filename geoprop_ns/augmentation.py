"""GVA: proposals for what no photo saw, found by looking at the scene from pseudo-cameras."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8

from geoprop_ns.horizon import elevations_deg
from geoprop_ns.map_fill import MapFill
from geoprop_ns.partial_view import PartialView, solid
from geoprop_ns.surface import Surface
from geosplat.camera import Camera
from geosplat.depth.completion import complete_depth
from geosplat.depth.monocular import DepthPrior
from geosplat.depth.relief import Relief
from geosplat.filling import distance_from, pull_push
from geosplat.gaussians import Gaussians, Origin
from geosplat.surfels import surfels

_SIGMA_PX = 0.6
_OPACITY = 0.9
_BACKGROUND_WINDOW_PX = 5
_SETBACK = 2.0
"""In parallax. Proposals lie this far behind their surroundings, so that they never veil what was seen."""
_SETBACK_FADE_PX = 10.0
_IN_EMPTY_SPACE = 1.0
"""In parallax."""
_HALVINGS_PX = (45.0, 70.0, 100.0)
"""The distances from anything seen at which the proposals' resolution halves."""


class Inpainter(Protocol):
    def inpaint(
        self, rgb: Float[np.ndarray, "h w 3"], holes: Bool[np.ndarray, "h w"], camera: Camera
    ) -> Float[np.ndarray, "h w 3"]:
        """The picture, from 0 to 1, with its holes filled and no other pixel changed."""


@dataclass(frozen=True, eq=False)
class Augmenter:
    surfaces: Sequence[Surface]
    relief: Relief
    inpainter: Inpainter
    map_fill: MapFill | None = None
    prior: DepthPrior | None = None
    """Gives depth to what the inpainter draws. Without it, that continues the surfaces around."""

    def propose(self, reliable: Gaussians, cameras: Iterable[Camera]) -> tuple[Gaussians, UInt8[np.ndarray, "n"]]:
        """The proposals, on the device of `reliable`, and their origins. Each camera sees the earlier ones'."""
        # The scene is the first `count` rows. The rest is room to grow into, so that it is seldom copied.
        scene, count, origins = solid(reliable), len(reliable), [np.zeros(0, np.uint8)]
        for camera in cameras:
            view = PartialView.of(scene[:count], camera)
            for part, origin in self._fill(view) if view.known.mean() < 0.999 else ():
                if count + len(part) > len(scene):
                    room = part.map(lambda x: x.to(reliable.means))
                    scene = Gaussians.concatenate([scene[:count], room, scene[: count // 8]])
                for name, values in part.attributes().items():
                    getattr(scene, name)[count : count + len(part)] = values
                count += len(part)
                origins.append(origin)
        return scene[len(reliable) : count], np.concatenate(origins)

    def _fill(self, view: PartialView) -> Iterator[tuple[Gaussians, np.ndarray]]:
        depth = self._continued_depth(view)
        rgb, mapped = view.rgb, np.zeros_like(view.known)
        if self.map_fill is not None:
            colours, mapped = self.map_fill.colours(view.camera, depth)
            mapped &= ~view.known
            rgb = np.where(mapped[..., None], colours, rgb)
        holes = ~view.known & ~mapped
        rgb = self.inpainter.inpaint(rgb, holes, view.camera)
        if self.prior is not None and view.known.any():
            frame, known_depth = self.relief.frame(view.camera), np.where(view.known, view.depth, np.nan)
            lifted = complete_depth((255 * rgb + 0.5).astype(np.uint8), frame, known_depth, self.prior, always=True)
            depth = np.where(holes & (depth < frame.far), lifted.depth, depth)

        halvings = np.searchsorted(_HALVINGS_PX, distance_from(view.known))
        for level in np.unique(halvings[~view.known]):
            camera = view.camera.resized(max(view.camera.width >> level, 2), max(view.camera.height >> level, 2))
            colours, nearness, zone, from_map = (
                cv2.resize(image.astype(np.float32), (camera.width, camera.height), interpolation=cv2.INTER_AREA)
                for image in (rgb, 1 / depth, ~view.known & (halvings == level), mapped)
            )
            chosen = cv2.dilate((zone > 0).view(np.uint8), np.ones((3, 3))) > 0
            proposals = surfels(camera, 1 / nearness, colours, chosen, _SIGMA_PX, _OPACITY)
            origins = np.where(from_map[chosen] > 0.5, Origin.MAP, Origin.INVENTED).astype(np.uint8)
            hidden = self._hidden(proposals.means.numpy())
            yield proposals[torch.from_numpy(hidden)], origins[hidden]

    def _continued_depth(self, view: PartialView) -> Float[np.ndarray, "h w"]:
        """A hole beside a depth edge shows more of the farther side, so the farthest depths nearby are spread."""
        frame = self.relief.frame(view.camera)
        terrain = self.map_fill.terrain_parallax(frame) if self.map_fill else 0.0
        sky = elevations_deg(view.camera, self.relief.up) > 0
        relief = np.where(view.known, frame.parallax(view.depth) - terrain, np.inf).astype(np.float32)
        farthest = cv2.erode(relief, np.ones((_BACKGROUND_WINDOW_PX, _BACKGROUND_WINDOW_PX)))
        parallax = terrain + pull_push(farthest[..., None], view.known & ~sky, grip=1.0)[..., 0]
        parallax -= _SETBACK * np.exp(-distance_from(view.known) / _SETBACK_FADE_PX)
        return np.where(sky, frame.far, frame.depth(parallax))

    def _hidden(self, points: Float[np.ndarray, "n 3"]) -> Bool[np.ndarray, "n"]:
        """Whether each point is outside or behind what every photo shows. The others overlap the dense cloud."""
        hidden = np.ones(len(points), bool)
        for surface in self.surfaces:
            seen = surface.sight(points)
            hidden[seen.indices[seen.lead > _IN_EMPTY_SPACE]] = False
        return hidden
