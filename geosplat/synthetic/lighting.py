"""The light that returns along rays: sun, sky and haze. It is diffuse, so a surface looks alike from every side."""

import math

import numpy as np
from numba import prange

from geosplat.parallel import kernel, routine
from geosplat.synthetic.grid import Grid
from geosplat.synthetic.ground_texture import ground_colour
from geosplat.synthetic.maths import (
    Vector,
    advanced,
    dot,
    grain,
    interval,
    mix,
    noise,
    ramp,
    scaled,
    unit,
    vector,
)
from geosplat.synthetic.plan import Plan
from geosplat.synthetic.raycast import GROUND, SKY, ground_at
from geosplat.synthetic.solid_texture import solid_surface

_SUNLIGHT = (1.22, 1.08, 0.86)
_SKYLIGHT = (0.30, 0.37, 0.50)
_GROUND_LIGHT = (0.36, 0.33, 0.27)
_HAZE = (0.66, 0.78, 0.95)
_ZENITH = (0.11, 0.28, 0.74)
_CLOUD = (1.2, 1.18, 1.14)


@kernel
def shade(
    grid: Grid,
    plan: Plan,
    cloud_cover: float,
    points: np.ndarray,
    directions: np.ndarray,
    targets: np.ndarray,
    suns: np.ndarray,
    footprints_m: np.ndarray,
    optical_depths: np.ndarray,
    radiance: np.ndarray,
) -> None:
    """Fill `radiance` with the linear colour of rays that met `targets` at `points`.

    `suns` points from each toward the sun, or is zero in shadow.
    """
    for ray in prange(len(points)):
        if targets[ray] == SKY:
            light = _sky(unit(vector(directions[ray])), cloud_cover)
        else:
            light = _surface(grid, plan, targets[ray], vector(points[ray]), vector(suns[ray]), footprints_m[ray])
            light = _through_haze(light, optical_depths[ray])
        radiance[ray, 0], radiance[ray, 1], radiance[ray, 2] = light


@routine
def _through_haze(light: Vector, optical_depth: float) -> Vector:
    return mix(_HAZE, light, math.exp(-optical_depth))


@routine
def _surface(grid: Grid, plan: Plan, target: int, point: Vector, sun: Vector, footprint_m: float) -> Vector:
    if target == GROUND:
        i, j = interval(grid.edges_m, point[0]), interval(grid.edges_m, point[1])
        _, slope_east, slope_north, _ = ground_at(grid, i, j, point)
        normal = unit((-slope_east, -slope_north, 1.0))
        colour, openness = ground_colour(grid, i, j, plan, point, footprint_m)
    else:
        colour, normal, openness = solid_surface(grid.solids[target], point, footprint_m)
    ambient = scaled(mix(_GROUND_LIGHT, _SKYLIGHT, 0.5 + 0.5 * normal[2]), openness)
    red, green, blue = advanced(ambient, _SUNLIGHT, max(dot(normal, sun), 0.0))
    # Squaring is close enough to decoding sRGB; the camera takes the root again.
    return red * colour[0] ** 2, green * colour[1] ** 2, blue * colour[2] ** 2


@routine
def _sky(direction: Vector, cloud_cover: float) -> Vector:
    """Blue that pales to the haze at the horizon, behind a layer of cloud."""
    up = max(direction[2], 0.0)
    clear = mix(_ZENITH, _HAZE, math.exp(-5.5 * up))
    on_layer = scaled((direction[0], direction[1], 0.0), 1 / (up + 0.14))
    density = noise(on_layer, 0.9) + 0.42 * grain(on_layer, 0.36, 0.03) + cloud_cover - 0.5
    cloud = scaled(_CLOUD, 1 - 0.35 * ramp(density, 0.35, 1.2))
    return mix(clear, cloud, 0.9 * ramp(density, 0.0, 0.6) * ramp(up, 0.0, 0.1))
