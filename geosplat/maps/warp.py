"""Resampling a source's pixels onto a map grid.

Pixels travel as float32 "weighted" images: values multiplied by their validity, with that validity as a last channel.
Any linear filter then leaves gaps out of the mean, so no dark fringe forms round them.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Bool, Float
from scipy.interpolate import RectBivariateSpline
from scipy.ndimage import map_coordinates

from geosplat.geo.geodesy import geodetic_from_enu
from geosplat.maps.layers import MapGrid

Weighted = Float[np.ndarray, "rows columns channels"]

_NODES = 17
"""Projections are evaluated on a lattice of this many points a side, and are smooth enough for a spline between."""


def weighted(values: Float[np.ndarray, "h w c"], valid: Bool[np.ndarray, "h w"]) -> Weighted:
    image = np.ones((*valid.shape, values.shape[2] + 1), np.float32)
    with np.errstate(over="ignore"):
        image[..., :-1] = values
    image[~valid] = 0
    return image


def unweighted(image: Weighted) -> tuple[Float[np.ndarray, "h w c"], Bool[np.ndarray, "h w"]]:
    """The values, zero where under half of a pixel is known, and where they are valid."""
    valid = image[..., -1] > 0.5
    return image[..., :-1] * (valid / np.maximum(image[..., -1], 0.5))[..., None], valid


def geodetic_nodes(grid: MapGrid) -> Float[np.ndarray, "nodes nodes 3"]:
    """The lattice, from corner to corner of the grid. Longitudes run on past 180° rather than jump."""
    pixels = np.stack(np.meshgrid(np.linspace(0, grid.width, _NODES), np.linspace(0, grid.height, _NODES)), axis=-1)
    nodes = geodetic_from_enu(np.insert(grid.east_north(pixels), 2, grid.up_m, axis=-1), grid.origin)
    nodes[..., 0] += 360 * np.round((nodes[_NODES // 2, _NODES // 2, 0] - nodes[..., 0]) / 360)
    return nodes


def between_nodes(nodes: Float[np.ndarray, "nodes nodes"], grid: MapGrid) -> Float[np.ndarray, "height width"]:
    """A smooth quantity at every pixel's centre."""
    spline = RectBivariateSpline(np.linspace(0, grid.height, _NODES), np.linspace(0, grid.width, _NODES), nodes)
    return spline(np.arange(grid.height) + 0.5, np.arange(grid.width) + 0.5)


def blurred(image: np.ndarray, shrinkage: Float[np.ndarray, "2"]) -> np.ndarray:
    """Remove the detail that would alias when columns and rows are sampled this many times more sparsely."""
    across, down = 0.45 * np.sqrt(np.maximum(shrinkage**2 - 1, 1e-4))
    return cv2.GaussianBlur(image, (0, 0), sigmaX=across, sigmaY=down, borderType=cv2.BORDER_CONSTANT)


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a grid lies in a source image."""

    grid: MapGrid
    nodes_px: Float[np.ndarray, "nodes nodes 2"]
    """The lattice as (column, row) of the source, whose first pixel's centre is (0.5, 0.5)."""

    @property
    def shrinkage(self) -> Float[np.ndarray, "2"]:
        """How many of the source's columns, and how many of its rows, one pixel of the grid spans."""
        east = np.diff(self.nodes_px, axis=1).mean(axis=(0, 1)) / self.grid.width
        south = np.diff(self.nodes_px, axis=0).mean(axis=(0, 1)) / self.grid.height
        return np.hypot(east, south) * (_NODES - 1)

    @property
    def resolution_m(self) -> float:
        """The longer side of a source pixel on the ground."""
        return float(self.grid.pixel_m / self.shrinkage.min())

    @property
    def is_continuous(self) -> bool:
        """False where the grid leaves the projection's domain, or lies across its cut."""
        if not np.isfinite(self.nodes_px).all():
            return False
        steps = [np.linalg.norm(np.diff(self.nodes_px, axis=axis), axis=-1) for axis in (0, 1)]
        return all(step.max() < 2 * step.min() for step in steps)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The first (column, row) that resampling needs, and the one after the last."""
        reach = 2 * np.maximum(self.shrinkage, 1)
        low, high = self.nodes_px.min(axis=(0, 1)) - reach, self.nodes_px.max(axis=(0, 1)) + reach
        return np.floor(low).astype(int), np.ceil(high).astype(int)

    def within(self, corner_px: np.ndarray, reduction: np.ndarray | float = 1.0) -> "Placement":
        """The placement in a part of the source that starts at this corner and was then reduced."""
        return replace(self, nodes_px=(self.nodes_px - corner_px) / reduction)

    def resample(self, image: Weighted) -> Weighted:
        """Colours are interpolated cubically, to stay sharp; a single band linearly, so that walls do not ring."""
        image = blurred(image, self.shrinkage)
        columns, rows = (between_nodes(self.nodes_px[..., axis] - 0.5, self.grid) for axis in (0, 1))
        if image.shape[2] > 2:
            return cv2.remap(image, columns.astype(np.float32), rows.astype(np.float32), cv2.INTER_CUBIC)
        # OpenCV rounds positions to 1/32 pixel, which would terrace an enlarged slope.
        bands = np.moveaxis(image, 2, 0)
        return np.dstack([map_coordinates(band, (rows, columns), order=1, mode="grid-constant") for band in bands])


@dataclass(frozen=True, eq=False)
class Warped:
    """What any source yields: colours from 0 to 255, or heights in metres above its datum."""

    grid: MapGrid
    image: Weighted
    resolution_m: float
    credit: str
    datum: str = "unspecified"
    unit: str = "metre"


def are_heights(metres: Float[np.ndarray, "*n"]) -> Bool[np.ndarray, "*n"]:
    """Whether values could be heights on Earth, seabed included."""
    return (metres > -11_500) & (metres < 9_500)
