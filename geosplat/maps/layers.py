"""Orthophotos and terrain models on a scene's east-north grid, and how a scene folder stores them."""

import json
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, UInt8

from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin

MAX_GRID_SIDE_PX = 8192


@dataclass(frozen=True)
class MapGrid:
    """Square pixels in east-north-up metres about `origin`. Columns run east and rows run south."""

    origin: EnuOrigin
    west_m: float
    north_m: float
    """With `west_m`, the outer corner of the first pixel."""
    pixel_m: float
    width: int
    height: int
    up_m: float = 0.0
    """Roughly where the ground lies. Far from the origin, verticals lean, so this decides what is under a pixel."""

    def __post_init__(self) -> None:
        if not (self.pixel_m > 0 and 1 <= self.width <= MAX_GRID_SIDE_PX and 1 <= self.height <= MAX_GRID_SIDE_PX):
            raise InputError(
                f"A map of {self.width} x {self.height} pixels of {self.pixel_m:g} m cannot be made. Choose an area "
                f"and a resolution that give 1 to {MAX_GRID_SIDE_PX} pixels a side."
            )

    @classmethod
    def around(
        cls,
        origin: EnuOrigin,
        centre_m: tuple[float, float],
        size_m: tuple[float, float],
        pixel_m: float,
        up_m: float = 0.0,
    ) -> "MapGrid":
        """The smallest grid that covers `size_m` about `centre_m`, both given east first."""
        width, height = (math.ceil(side / pixel_m - 1e-6) for side in size_m)
        west_m, north_m = centre_m[0] - width * pixel_m / 2, centre_m[1] + height * pixel_m / 2
        return cls(origin, float(west_m), float(north_m), float(pixel_m), width, height, float(up_m))

    def coarsened(self, pixel_m: float) -> "MapGrid":
        """The same area with pixels at least this large."""
        if pixel_m <= self.pixel_m:
            return self
        width, height = (math.ceil(side * self.pixel_m / pixel_m) for side in (self.width, self.height))
        return replace(self, pixel_m=float(pixel_m), width=width, height=height)

    def east_north(self, pixels: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 2"]:
        """Where (column, row) coordinates lie. The first pixel's centre is (0.5, 0.5)."""
        return pixels * (self.pixel_m, -self.pixel_m) + (self.west_m, self.north_m)

    def camera(self, up_m: float) -> Camera:
        """The orthographic east-north-up camera, at this height, whose picture is the grid."""
        east, north = self.east_north(np.array([self.width, self.height]) / 2)
        pose = np.diag([1.0, -1.0, -1.0, 1.0])
        pose[:3, 3] = east, north, up_m
        focal = 1 / self.pixel_m
        return Camera(self.width, self.height, focal, focal, self.width / 2, self.height / 2, pose, orthographic=True)


@dataclass(frozen=True, eq=False)
class Imagery:
    """An orthophoto."""

    grid: MapGrid
    rgb: UInt8[np.ndarray, "height width 3"]
    """Black where not `valid`."""
    valid: Bool[np.ndarray, "height width"]
    resolution_m: float
    """The size of the source's pixels on the ground, which may be finer or coarser than the grid's."""
    credit: str


@dataclass(frozen=True, eq=False)
class Heights:
    """A terrain or surface model."""

    grid: MapGrid
    up_m: Float[np.ndarray, "height width"]
    """The east-north-up height, NaN where unknown. It is off by the difference of `datum` from the origin's."""
    resolution_m: float
    """The size of the source's pixels on the ground, which may be finer or coarser than the grid's."""
    credit: str
    datum: str = "unspecified"
    unit: str = "metre"
    """The unit in which the source's values were taken to be."""

    @property
    def valid(self) -> Bool[np.ndarray, "height width"]:
        return np.isfinite(self.up_m)


@dataclass(frozen=True, eq=False)
class MapLayers:
    """The layers of a scene, where their sources place them: not yet registered to its photos."""

    imagery: Imagery | None = None
    heights: Heights | None = None

    @property
    def credits(self) -> tuple[str, ...]:
        return tuple(layer.credit for layer in (self.imagery, self.heights) if layer)

    def save(self, folder: Path) -> None:
        """Write each layer's file into an existing folder."""
        for name, layer in (("basemap", self.imagery), ("dem", self.heights)):
            if layer:
                facts = asdict(layer)
                arrays = {key: facts.pop(key) for key in list(facts) if isinstance(facts[key], np.ndarray)}
                np.savez(folder / f"{name}.npz", facts=json.dumps(facts), **arrays)

    @classmethod
    def load(cls, folder: Path) -> "MapLayers":
        basemap, dem = folder / "basemap.npz", folder / "dem.npz"
        return cls(
            Imagery(**_read_fields(basemap)) if basemap.exists() else None,
            Heights(**_read_fields(dem)) if dem.exists() else None,
        )


def _read_fields(path: Path) -> dict:
    with np.load(path) as file:
        fields = dict(file)
    facts = json.loads(fields.pop("facts").item())
    grid = facts.pop("grid")
    return {**fields, **facts, "grid": MapGrid(EnuOrigin(**grid.pop("origin")), **grid)}
