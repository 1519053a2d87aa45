"""What every export is made from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxtyping import Bool, UInt8
    from torch import Tensor

    from geosplat.camera import Camera
    from geosplat.capture import View
    from geosplat.gaussians import Gaussians
    from geosplat.geo.frame import SceneFrame
    from geosplat.scene_folder import PreparedScene


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """Gaussians in the scene frame, on any device, and the photos that they came from.

    `ortho` and `dataset` need photos: a `scene`, which also knows their originals, or else `views`.
    """

    gaussians: Gaussians
    origins: UInt8[Tensor, "n"]
    """The `Origin` of each Gaussian."""
    frame: SceneFrame
    scene: PreparedScene | None = None
    views: tuple[View, ...] = ()
    """Training views in the scene frame, for when there is no `scene`."""

    @property
    def cameras(self) -> list[Camera]:
        """Those of the training views."""
        return [view.camera for view in (self.scene.split("train") if self.scene else self.views)]

    def view(self, index: int) -> View:
        """The working image of one of `cameras`."""
        return self.scene.load(self.scene.split("train")[index]) if self.scene else self.views[index]

    def map_credits(self) -> str:
        """Whom to credit, if any Gaussian comes from a map layer."""
        from geosplat.gaussians import Origin

        if self.scene is None or not (self.origins == Origin.MAP).any():
            return ""
        return "; ".join(dict.fromkeys(self.scene.maps().credits))

    def only(self, rows: Bool[Tensor, "n"]) -> Reconstruction:
        return self if rows.all() else replace(self, gaussians=self.gaussians[rows], origins=self.origins[rows])

    def finite_on_cpu(self) -> Reconstruction:
        """Without gradients, and without the Gaussians that no renderer could draw."""
        gaussians = self.gaussians.map(lambda attribute: attribute.detach().float().cpu())
        drawable = gaussians.quats.any(dim=1)
        for attribute in gaussians.attributes().values():
            if not attribute.sum().isfinite():
                drawable &= attribute.flatten(1).isfinite().all(dim=1)
        return replace(self, gaussians=gaussians, origins=self.origins.cpu()).only(drawable)
