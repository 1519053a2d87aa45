"""Which of a model's Gaussians the viewer draws, and in what colours."""

from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import torch
from jaxtyping import UInt8
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from geosplat.gaussians import Gaussians, Origin
from geosplat.overview import coloured_by_origin

if TYPE_CHECKING:
    from geosplat.host.model import SplatModel


@dataclass(frozen=True)
class Style:
    by_origin: bool = False
    hidden: frozenset[Origin] = frozenset()


class Display:
    """Keeps the styled Gaussians from frame to frame, until the model, the style or the crop changes."""

    def __init__(self) -> None:
        self.style = Style()
        self._kept: tuple[object, Gaussians, Tensor] | None = None

    def forget(self) -> None:
        """Call this after an optimiser's step: fused kernels change parameters without raising their version."""
        self._kept = None

    @torch.no_grad()
    def shown(self, model: "SplatModel", crop: OrientedBox | None) -> tuple[Gaussians, UInt8[Tensor, "n"]]:
        """The Gaussians to draw, and their origins. The viewer may abort this at any line."""
        style, kept = self.style, self._kept
        box = None if crop is None else [part.tolist() for part in (crop.R, crop.T, crop.S)]
        state = [(tensor.data_ptr(), tensor._version) for tensor in chain(model.parameters(), model.buffers())]
        if kept is None or kept[0] != (style, box, state):
            gaussians, origins = model.gaussians(), model.origins()
            if style.hidden or crop is not None:
                rows = ~torch.isin(origins, origins.new_tensor(sorted(style.hidden)))
                if crop is not None:
                    rows &= crop.within(gaussians.means)
                gaussians, origins = gaussians[rows], origins[rows]
            if style.by_origin:
                gaussians = coloured_by_origin(gaussians, origins)
            kept = self._kept = (style, box, state), gaussians, origins
        return kept[1:]
