"""Rolling ground, on a grid that is fine in the town and coarse toward the horizon."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.interpolate import RegularGridInterpolator


@dataclass(frozen=True, eq=False)
class Terrain:
    """Heights that are bilinear between the nodes of a grid, with the same edges eastward and northward."""

    edges_m: Float[np.ndarray, " nodes"]
    heights_m: Float[np.ndarray, "nodes nodes"]
    """Indexed by east, then north."""

    def height(self, east_north: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n"]:
        """The height of the bare ground; NaN beyond its edge, some 6 km out."""
        interpolate = RegularGridInterpolator((self.edges_m, self.edges_m), self.heights_m, bounds_error=False)
        return interpolate(east_north).reshape(east_north.shape[:-1])

    def drape(self, east_north: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 3"]:
        """The points of the ground at these positions."""
        return np.concatenate([east_north, self.height(east_north)[..., None]], axis=-1)


def undulation(
    rng: np.random.Generator, east_north: Float[np.ndarray, "*n 2"], wavelength_m: float
) -> Float[np.ndarray, "*n"]:
    """A smooth random field of unit variance, as a sum of waves in evenly spread directions."""
    waves = 7
    angle = (np.arange(waves) + rng.random(waves)) * np.pi / waves
    frequency = 2 * np.pi / (wavelength_m * rng.uniform(0.6, 1.6, waves))
    phase = east_north @ (frequency * [np.cos(angle), np.sin(angle)]) + rng.uniform(0, 2 * np.pi, waves)
    return np.sin(phase).sum(axis=-1) * np.sqrt(2 / waves)


def generate_terrain(rng: np.random.Generator) -> Terrain:
    """A gentle valley floor, at height 0 at the origin, among hills that rise with distance."""
    edges_m = 160 * np.sinh(np.linspace(-4.3, 4.3, 361))
    nodes = np.stack(np.meshgrid(edges_m, edges_m, indexing="ij"), axis=-1)
    distance_m = np.linalg.norm(nodes, axis=-1)

    def beyond(radius_m: float) -> np.ndarray:
        return 1 - np.exp(-((distance_m / radius_m) ** 3))

    heights_m = 1.5 * undulation(rng, nodes, 380)
    heights_m += beyond(520) * (6 + 9 * undulation(rng, nodes, 800))
    heights_m += beyond(2800) * (75 + 50 * undulation(rng, nodes, 2600))
    centre = len(edges_m) // 2
    return Terrain(edges_m, heights_m - heights_m[centre, centre])
