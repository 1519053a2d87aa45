"""The colour of the ground: fields, gardens, streets with their markings, and painted patches."""

import math

import numpy as np

from geosplat.parallel import routine
from geosplat.synthetic.grid import Grid
from geosplat.synthetic.maths import (
    Vector,
    cell_random,
    fraction,
    grain,
    interval,
    mix,
    noise,
    ramp,
    resolved,
    scaled,
    vector,
)
from geosplat.synthetic.plan import PAVEMENT_EDGE_M, ROAD_HALF_WIDTH_M, Plan, Use, uv_from_enu
from geosplat.synthetic.raycast import local_point
from geosplat.synthetic.solids import SKY_SHADOW_FADE_M, Material

_ASPHALT = (0.39, 0.39, 0.40)
_ROAD_PAINT = (0.88, 0.88, 0.84)
_PAVEMENT = (0.68, 0.66, 0.62)
_DRY_GRASS = (0.62, 0.60, 0.36)
_KERB_RADIUS_M = 4.0


@routine
def ground_colour(grid: Grid, i: int, j: int, plan: Plan, point: Vector, footprint_m: float) -> tuple[Vector, float]:
    """The sRGB colour at a point of the ground in cell `i`, `j`, and the share of the sky's light that reaches it."""
    colour, openness = _land(plan, point, footprint_m), 1.0
    for member in range(grid.spans[i, j, 1], grid.spans[i, j, 2]):
        patch = grid.solids[grid.members[member]]
        x, y, _ = local_point(patch, point)
        inside_m = min(patch["half_length_m"] - abs(x), patch["half_width_m"] - abs(y))
        if inside_m < 0:
            continue
        if patch["material"] == Material.SKY_SHADOW:
            openness *= 1 - 0.4 * ramp(inside_m, 0.0, SKY_SHADOW_FADE_M)
        elif patch["material"] == Material.MARKER:
            return scaled((1.0, 1.0, 1.0), 0.96 if x * y > 0 else 0.1), 1.0
        else:
            slabs = tiling(x, y, 0.5, 0.5, footprint_m) if patch["material"] == Material.PAVING else 1.0
            colour = scaled(vector(patch["colour"]), slabs)
    return scaled(colour, 1 + 0.17 * grain(point, 2.6, footprint_m)), max(openness, 0.4)


@routine
def tiling(x_m: float, y_m: float, length_m: float, width_m: float, footprint_m: float) -> float:
    """The brightness, about 1, of staggered slabs, bricks or tiles: each has its own shade, and joints are dark."""
    row = y_m / width_m
    column = x_m / length_m + 0.5 * math.floor(row)
    joint = 1.0 if fraction(row) < 0.1 or fraction(column) < 0.1 * width_m / length_m else 0.0
    shade = 0.085 * cell_random(column, row, 0.0) * resolved(length_m, footprint_m)
    return 1 + shade + 0.2 * (0.17 - joint) * resolved(0.4 * width_m, footprint_m)


@routine
def _land(plan: Plan, point: Vector, footprint_m: float) -> Vector:
    u, v = uv_from_enu(plan, point[0], point[1])
    i, j = interval(plan.edges_u_m, u), interval(plan.edges_v_m, v)
    parcel = plan.parcels[i, j]
    corner_i = i + (2 * u > plan.edges_u_m[i] + plan.edges_u_m[i + 1])
    corner_j = j + (2 * v > plan.edges_v_m[j] + plan.edges_v_m[j + 1])
    from_u, from_v = abs(u - plan.edges_u_m[corner_i]), abs(v - plan.edges_v_m[corner_j])
    along_u, along_v = plan.parcels[i, corner_j]["road_along_u"], plan.parcels[corner_i, j]["road_along_v"]
    roads = plan.parcels[corner_i, corner_j]["roads_at_corner"]

    to_road_m = _distance_to_road(from_u, from_v, along_u, along_v, roads)
    if to_road_m < ROAD_HALF_WIDTH_M:
        across_m, along_m = min(from_u, from_v), max(from_u, from_v)
        return _road(point, across_m, along_m, roads > 2, footprint_m)
    if parcel["use"] >= Use.HOUSES and to_road_m < PAVEMENT_EDGE_M:
        kerb = to_road_m < ROAD_HALF_WIDTH_M + 0.25
        return scaled(_PAVEMENT, 1.14 if kerb else tiling(u, v, 0.7, 0.7, footprint_m))
    if parcel["use"] >= Use.SHOPS:
        band = min(fraction(u / 7), fraction(v / 7)) < 0.07 and parcel["use"] == Use.SQUARE
        return scaled(vector(parcel["colour"]), tiling(u, v, 0.9, 0.6, footprint_m) * (0.85 if band else 1.0))
    return _field(parcel, point, u if (i + j) % 2 else v, min(from_u, from_v), footprint_m)


@routine
def _distance_to_road(from_u: float, from_v: float, along_u: bool, along_v: bool, roads_at_corner: int) -> float:
    """The distance to a centre line from a point this far from its parcel's corner, with kerbs rounded at junctions."""
    if along_u and along_v:
        centre = ROAD_HALF_WIDTH_M + _KERB_RADIUS_M
        if max(from_u, from_v) < centre:
            return centre - math.sqrt((centre - from_u) ** 2 + (centre - from_v) ** 2)
        return min(from_u, from_v)
    if along_u or along_v:
        return from_v if along_u else from_u
    return math.sqrt(from_u * from_u + from_v * from_v) if roads_at_corner else math.inf


@routine
def _road(point: Vector, across_m: float, along_m: float, junction: bool, footprint_m: float) -> Vector:
    """Worn asphalt with a dashed centre line, and a zebra crossing before each junction."""
    wear = 0.07 * noise(point, 11.0) - 0.1 * ramp(across_m, ROAD_HALF_WIDTH_M - 0.7, ROAD_HALF_WIDTH_M)
    repair = cell_random(point[0] / 2.3, point[1] / 3.1, 0.0)
    asphalt = scaled(_ASPHALT, 1 + wear + (0.09 * repair if abs(repair) > 0.93 else 0.0))
    dash = along_m > 12 and across_m < 0.1 and fraction(along_m / 6) < 0.5
    zebra = junction and 7.5 < along_m < 10.3 and across_m < 3.3 and fraction(across_m + 0.25) < 0.5
    return mix(asphalt, _ROAD_PAINT, 0.85 + 0.15 * noise(point, 0.6)) if dash or zebra else asphalt


@routine
def _field(parcel: np.void, point: Vector, across_rows_m: float, to_edge_m: float, footprint_m: float) -> Vector:
    """Grass with dry patches, or a crop in rows, with tractor tracks and a grassy margin."""
    colour = vector(parcel["colour"])
    patchiness = grain(point, 45.0, max(footprint_m, 3.0))
    if parcel["use"] == Use.WOOD:
        return scaled(colour, 1 + 0.3 * patchiness)
    if parcel["use"] == Use.CROP:
        rows = 0.08 * noise((across_rows_m, 0.0, 0.0), 1.1) * resolved(1.1, footprint_m)
        rows += 0.05 * noise((across_rows_m, 0.0, 0.0), 9.0)
        track = 0.14 if fraction(across_rows_m / 14) < 0.06 else 0.0
        crop = scaled(colour, 1 + rows + 0.06 * patchiness - track * resolved(2.0, footprint_m))
        return mix((0.42, 0.5, 0.26), crop, ramp(to_edge_m + patchiness, 3.0, 6.0))
    tufts = 1 + 0.1 * grain(point, 0.9, footprint_m)
    return scaled(mix(colour, _DRY_GRASS, 0.55 * ramp(patchiness, -0.3, 1.2)), tufts)
