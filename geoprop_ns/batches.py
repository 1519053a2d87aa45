"""Which Gaussians each training photo sees, remembered so that a step costs what its view sees."""

from dataclasses import dataclass, field

import torch

from geoprop_ns.anchored import AnchoredGaussians, Batch
from geosplat.camera import Camera
from geosplat.gaussians import Gaussians
from geosplat.render import render

_PASSES = 50
"""How often a photo's batch is used before it is chosen again. Gaussians move far less than the margin meanwhile."""
_COARSENESS = 8
"""The renderer finds what a view sees. At this reduction it is quick, and its blur adds a margin of a dozen pixels."""


@dataclass(eq=False)
class Batches:
    splat: AnchoredGaussians
    _chosen: dict[int, Batch] = field(default_factory=dict)
    _scene: Gaussians | None = None
    """A snapshot, kept only until every photo has its batch."""
    _uses: int = 0

    @torch.no_grad()
    def for_photo(self, index: int, camera: Camera, photos: int) -> Batch:
        if self._uses % (_PASSES * photos) == 0:
            self._chosen.clear()
        self._uses += 1
        if index not in self._chosen:
            scene = self.splat(harmonics=False) if self._scene is None else self._scene
            coarse = camera.resized(max(camera.width // _COARSENESS, 1), max(camera.height // _COARSENESS, 1))
            self._chosen[index] = self.splat.batch(render(scene, coarse).gaussian_ids, index, photos)
            self._scene = scene if len(self._chosen) < photos else None
        return self._chosen[index]
