"""A set of 3D Gaussians, and where each came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum

import torch
from jaxtyping import Float
from torch import Tensor

SH_DC = 0.28209479177387814
"""The constant spherical harmonic: a view-independent colour is 0.5 + SH_DC * features_dc."""


class Origin(IntEnum):
    """The evidence behind a Gaussian. Checkpoints store these numbers."""

    MEASURED = 0
    """Seen in several photos, which agree on its position."""
    ONE_PHOTO = 1
    """Its colour is from a photo, and its depth is inferred."""
    MAP = 2
    """Taken from a map layer."""
    INVENTED = 3
    """Fills what nothing saw."""


@dataclass(frozen=True, eq=False)
class Gaussians:
    """Attributes before activation, with the names and layout of nerfstudio's Splatfacto."""

    means: Float[Tensor, "n 3"]
    scales: Float[Tensor, "n 3"]
    """Logarithms of the standard deviations."""
    quats: Float[Tensor, "n 4"]
    """In wxyz order, of any length."""
    opacities: Float[Tensor, "n 1"]
    """Logits."""
    features_dc: Float[Tensor, "n 3"]
    features_rest: Float[Tensor, "n harmonics 3"]
    """0, 3, 8 or 15 further harmonics, for degrees 0 to 3."""

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, rows: Tensor | slice) -> "Gaussians":
        return self.map(lambda attribute: attribute[rows])

    @property
    def sh_degree(self) -> int:
        return round((self.features_rest.shape[1] + 1) ** 0.5) - 1

    def attributes(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def map(self, function: Callable[[Tensor], Tensor]) -> "Gaussians":
        return Gaussians(**{name: function(attribute) for name, attribute in self.attributes().items()})

    @classmethod
    def concatenate(cls, parts: Sequence["Gaussians"]) -> "Gaussians":
        return cls(**{field.name: torch.cat([getattr(part, field.name) for part in parts]) for field in fields(cls)})
