"""What is known of a street scene before any network looks at it, and the changes that a network may make.

Everything is in the capture's scene frame, with z up.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from geosplat.camera import Camera
from geosplat.gaussians import Gaussians

PANORAMA_ELEVATION = 1.0
"""In radians."""
_Record = TypeVar("_Record", "PhotoPrior", "TilePrior")


@dataclass(frozen=True, eq=False)
class PhotoPrior:
    name: str
    camera: Camera
    rgb: Float[Tensor, "h w 3"]
    """From 0 to 1."""
    depth: Float[Tensor, "h w"]
    """Along the camera's axis. Finite and positive everywhere: the sky is merely far."""
    confidence: Float[Tensor, "h w"]
    """How far to trust `depth`, from 0 to 1."""
    sky: Bool[Tensor, "h w"]
    origin: UInt8[Tensor, "h w"]
    """Values of `Origin`."""
    patches: Float[Tensor, "n 3"]
    """The squares of pixels that each become one Gaussian: the centre's u and v, and the side."""
    patch_rgb: Float[Tensor, "n 3"]
    patch_opacity: Float[Tensor, " n"]


@dataclass(frozen=True, eq=False)
class TilePrior:
    camera: Camera
    """Orthographic, above everything, and looking down with north at the top."""
    rgb: Float[Tensor, "h w 3"]
    """From 0 to 1, matched to the photos' colours."""
    height: Float[Tensor, "h w"]
    """The z of the surface, finite everywhere."""
    confidence: Float[Tensor, "h w"]
    """How far to trust `height`, from 0 to 1."""
    valid: Bool[Tensor, "h w"]
    """Where the tile has imagery. Elsewhere `rgb` is spread from around."""
    wall_rgb: Float[Tensor, "h w 3"]
    """The colour that a wall under each pixel would have, where `panoramas` give none."""
    panoramas: Float[Tensor, "stations 4 rows columns"]
    """The walls that each station shows, as colours times a weight, and that weight. Columns run clockwise from north,
    and rows from `PANORAMA_ELEVATION` above the horizon to as far below it."""
    viewpoints: Float[Tensor, "stations 3"]
    clearance: Float[Tensor, "h w"]
    """How far below `height` the Gaussians lie, so that they do not cover those of the photos."""
    street: Float[Tensor, "h w"]
    """The z of the streets, continued under buildings."""

    def points(self, pixels: Float[Tensor, "n 2"], z: Float[Tensor, " n"]) -> Float[Tensor, "n 3"]:
        camera = self.camera
        offsets = (pixels - pixels.new_tensor([camera.cx, camera.cy])) / pixels.new_tensor([camera.fx, -camera.fy])
        return torch.cat([offsets + pixels.new_tensor(camera.position[:2]), z[:, None]], dim=-1)


@dataclass(frozen=True, eq=False)
class Priors:
    photos: tuple[PhotoPrior, ...]
    tile: TilePrior | None
    backdrop: Gaussians
    """The photos' colours, continued to where they saw little: a dome behind everything, and the street's lanes."""
    units_per_m: float

    def to(self, device: torch.device | str) -> "Priors":
        return replace(
            self,
            photos=tuple(_moved(photo, device) for photo in self.photos),
            tile=self.tile and _moved(self.tile, device),
            backdrop=self.backdrop.map(lambda attribute: attribute.to(device)),
        )


def _moved(record: _Record, device: torch.device | str) -> _Record:
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    moved: dict[str, Any] = {name: value.to(device) for name, value in values.items() if isinstance(value, Tensor)}
    return replace(record, **moved)


@dataclass(frozen=True, eq=False)
class PixelResiduals:
    """Changes to the Gaussians of one photo or the tile. None stands for zero.

    Each map spans the whole picture at any resolution, and is sampled bilinearly.
    """

    geometry: Float[Tensor, "1 _h _w"] | None = None
    """Added to the logarithm of a photo's depth, or to the tile's height."""
    scales: Float[Tensor, "3 _h _w"] | None = None
    """Added to the logarithms of the standard deviations. The third is across the surface."""
    rotation: Float[Tensor, "3 _h _w"] | None = None
    """A turn about the Gaussian's own axes: radians while it is small."""
    opacity: Float[Tensor, "1 _h _w"] | None = None
    """Added to the logit."""
    harmonics: Float[Tensor, "_channels _h _w"] | None = None
    """Red, green and blue of each harmonic in turn: 3, 12, 27 or 48 channels."""


@dataclass(frozen=True, eq=False)
class Residuals:
    """Changes to a whole scene. The default changes nothing."""

    photos: tuple[PixelResiduals, ...] | None = None
    tile: PixelResiduals = PixelResiduals()
    walls: PixelResiduals = PixelResiduals()
    """For the walls under each pixel of the tile. They follow the tile's heights, so `geometry` is not used."""
    turns: Float[Tensor, "photos 3"] | None = None
    """Of each camera about its own axes: radians while they are small."""
    shifts: Float[Tensor, "photos 3"] | None = None
    """Of each camera along its own axes."""
    log_zooms: Float[Tensor, " photos"] | None = None
    """Added to the logarithm of each focal length."""
