"""The colour of solids: walls with windows and doors, tiled roofs, car windows and leaves."""

import numpy as np

from geosplat.parallel import routine
from geosplat.synthetic.ground_texture import tiling
from geosplat.synthetic.maths import (
    Vector,
    cell_random,
    fraction,
    grain,
    mix,
    noise,
    ramp,
    resolved,
    scaled,
    unit,
    vector,
)
from geosplat.synthetic.raycast import local_point, solid_normal
from geosplat.synthetic.solids import FOOTING_M, STOREY_M, Material

_GLASS = (0.13, 0.17, 0.22)
_REFLECTED_SKY = (0.44, 0.55, 0.66)
_WOODWORK = (0.92, 0.91, 0.87)


@routine
def solid_surface(solid: np.void, point: Vector, footprint_m: float) -> tuple[Vector, Vector, float]:
    """The sRGB colour at a point of a solid, the normal to light it by, and the share of sky light that reaches it."""
    local = local_point(solid, point)
    normal, axis = solid_normal(solid, local)
    colour, material = vector(solid["colour"]), solid["material"]
    if material == Material.FOLIAGE or material == Material.OPEN_FOLIAGE:
        return _leaves(colour, normal, point, np.float64(solid["half_length_m"]), footprint_m)

    along_m = local[1] if axis == 0 else local[0]
    half_span_m = np.float64(solid["half_width_m"] if axis == 0 else solid["half_length_m"])
    below_top_m = solid["top_m"] - point[2]
    style = cell_random(solid["east_m"] * 8.0, solid["north_m"] * 8.0, 0.0)
    weathering, openness = 0.065, 1.0
    if material == Material.ROOF_TILES:
        weathering = 0.17
        colour = scaled(colour, 1.15 if axis == 2 else tiling(along_m + 99 * style, local[2], 0.42, 0.24, footprint_m))
        if axis == 1 and abs(along_m - 2 * style) < 0.45 and 1.2 < below_top_m < 1.9 and half_span_m > 4.2:
            colour = mix(_GLASS, _REFLECTED_SKY, 0.6)
    elif material == Material.CAR_CABIN:
        if axis != 2 and below_top_m > 0.07 and abs(along_m) > 0.05 * axis:
            colour = mix(_GLASS, _REFLECTED_SKY, 0.3 * normal[2])
    elif material != Material.PLAIN and axis != 2:
        height_m = local[2] - FOOTING_M
        openness = (0.7 + 0.3 * ramp(height_m, -1.0, 6.0)) * (0.65 + 0.35 * ramp(below_top_m, 0.0, 1.0))
        if material == Material.CHURCH_FRONT:
            colour = _church_wall(colour, along_m, half_span_m, height_m, below_top_m, footprint_m)
        else:
            shop = material == Material.SHOP_FRONT and axis == 1
            colour = _facade(colour, along_m, half_span_m, height_m, style, shop, footprint_m)
    return scaled(colour, 1 + weathering * grain(point, 2.2, footprint_m)), normal, openness


@routine
def _leaves(
    colour: Vector, normal: Vector, point: Vector, radius_m: float, footprint_m: float
) -> tuple[Vector, Vector, float]:
    """Clumps of leaves that face every way, darker underneath the crown."""
    clump_m = 0.3 * radius_m
    tilt = 1.1 * resolved(clump_m, footprint_m)
    facing = (
        normal[0] + tilt * noise(point, clump_m),
        normal[1] + tilt * noise(point, 1.13 * clump_m),
        normal[2] + 0.35,
    )
    leaf = ramp(noise(point, 0.08), -0.2, 0.2) - 0.5
    dapple = 1 + 0.3 * grain(point, 2 * clump_m, footprint_m) + 0.4 * leaf * resolved(0.08, footprint_m)
    return scaled(colour, dapple), unit(facing), 0.8 + 0.2 * normal[2]


@routine
def _bay(along_m: float, half_span_m: float, bay_m: float) -> tuple[float, float]:
    """Divide a wall evenly into bays: the middle of the one that holds a point, and the point's distance from it."""
    bay_m = 2 * half_span_m / max(int(2 * half_span_m / bay_m + 0.5), 1)
    offset_m = (fraction((along_m + half_span_m) / bay_m) - 0.5) * bay_m
    return along_m - offset_m, abs(offset_m)


@routine
def _facade(
    wall: Vector, along_m: float, half_span_m: float, height_m: float, style: float, shop: bool, footprint_m: float
) -> Vector:
    """Plaster or brick, with a window in each bay of each storey, and doors or shop windows on the ground floor."""
    bay_m, x = _bay(along_m, half_span_m, 2.9 + 0.4 * style)
    storey = height_m / STOREY_M
    y = fraction(storey) * STOREY_M
    chance = cell_random(bay_m + 500.25, storey, 1000 * style)
    trim = mix((0.22, 0.38, 0.34), (0.5, 0.27, 0.2), fraction(7 * style))
    half_width, sill, lintel = (1.05, 0.5, 2.4) if shop and storey < 1 else (0.5, 0.95, 2.4)

    if storey >= 0:
        if storey < 1 and abs(bay_m - 1) < 1.3 and x < 0.65 and y < 2.3:
            return trim if x < 0.55 and y < 2.2 else _WOODWORK
        if x < half_width and sill < y < lintel:
            if x < 0.03 or abs(y - 1.95) < 0.025:
                return _WOODWORK
            if chance > 0.45 and y > lintel - 1.1 * chance:
                return 0.72, 0.69, 0.6
            return mix(_GLASS, _REFLECTED_SKY, (0.35 - 0.3 * chance) * ramp(lintel - y, 0.0, 0.5))
        if x < half_width + 0.1 and sill - 0.14 < y < lintel + 0.1:
            return _WOODWORK
        if style > 0.2 and x < 1.02 and sill < y < lintel:
            return trim
    if height_m < 0.45:
        return scaled((0.56, 0.54, 0.5), tiling(along_m, height_m, 0.6, 0.3, footprint_m))
    if wall[1] < 0.5:
        return scaled(wall, tiling(along_m, height_m, 0.3, 0.11, footprint_m))
    return scaled(wall, 0.88 if y < 0.14 else 1.0)


@routine
def _church_wall(
    stone: Vector, along_m: float, half_span_m: float, height_m: float, below_top_m: float, footprint_m: float
) -> Vector:
    """Dressed stone, with a row of tall arched windows under the eaves."""
    _, x = _bay(along_m, half_span_m, 4.2)
    into_arch_m = max(2.4 - below_top_m, 0.0)
    if below_top_m < 6 and x * x + into_arch_m * into_arch_m < 0.6:
        return mix(_GLASS, _REFLECTED_SKY, 0.15 + 0.15 * cell_random(4 * along_m, 4 * height_m, 0.0))
    return scaled(stone, tiling(along_m, height_m, 0.9, 0.45, footprint_m))
