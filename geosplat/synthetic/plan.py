"""The street plan: a grid of parcels, turned and bent so that no street or hedge runs straight."""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numba.extending import register_jitable

from geosplat.synthetic.seasons import Palette
from geosplat.synthetic.terrain import undulation

ROAD_HALF_WIDTH_M = 3.8
PAVEMENT_EDGE_M = 6.0
"""From a street's centre line to the back of its pavement."""


class Use(IntEnum):
    """What a parcel is for. Those from `HOUSES` onward are urban."""

    MEADOW = 0
    CROP = 1
    WOOD = 2
    HOUSES = 3
    PARK = 4
    SHOPS = 5
    SQUARE = 6


PARCEL = np.dtype(
    [
        ("use", np.int16),
        ("colour", np.float32, 3),
        ("road_along_u", np.bool_),
        ("road_along_v", np.bool_),
        ("roads_at_corner", np.int16),
    ]
)
"""The roads are those that leave, or meet at, the parcel's corner of lowest u and v."""


class Plan(NamedTuple):
    """Parcels between lines of constant u and v, the plan's own coordinates in metres. A tuple, for the kernels."""

    edges_u_m: np.ndarray
    edges_v_m: np.ndarray
    parcels: np.ndarray
    """`PARCEL` records, one for each crossing of two edges."""
    yaw_rad: float
    bend_phase_rad: float


@register_jitable
def _bend(along_m: Any, phase_rad: float) -> Any:
    return 7 * np.sin(along_m / 75 + phase_rad) + 70 * (np.sin(along_m / 430 + 2 * phase_rad) - np.sin(2 * phase_rad))


@register_jitable
def uv_from_enu(plan: Plan, east_m: float, north_m: float) -> tuple[float, float]:
    cos, sin = math.cos(plan.yaw_rad), math.sin(plan.yaw_rad)
    x, y = cos * east_m + sin * north_m, cos * north_m - sin * east_m
    u = x + _bend(y, plan.bend_phase_rad)
    return u, y - _bend(u, plan.bend_phase_rad)


def enu_from_uv(plan: Plan, uv_m: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 2"]:
    """East and north of plan positions. The bends are two shears, so they are undone exactly."""
    y = uv_m[..., 1] + _bend(uv_m[..., 0], plan.bend_phase_rad)
    x = uv_m[..., 0] - _bend(y, plan.bend_phase_rad)
    cos, sin = math.cos(plan.yaw_rad), math.sin(plan.yaw_rad)
    return np.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)


def parcel_bounds(plan: Plan, *uses: Use) -> Float[np.ndarray, "n 2 2"]:
    """The lowest and highest corner, in u and v, of each parcel with one of these uses."""
    i, j = np.nonzero(np.isin(plan.parcels["use"][:-1, :-1], uses))
    return np.stack([np.column_stack([plan.edges_u_m[i + k], plan.edges_v_m[j + k]]) for k in (0, 1)], axis=1)


def street_ends(plan: Plan, within_m: float) -> Float[np.ndarray, "n 2 2"]:
    """Both ends, in u and v, of each stretch of street between two corners near the centre."""
    corners = np.stack(np.meshgrid(plan.edges_u_m, plan.edges_v_m, indexing="ij"), axis=-1)
    along_u = np.stack([corners[:-1], corners[1:]], axis=2)[plan.parcels["road_along_u"][:-1]]
    along_v = np.stack([corners[:, :-1], corners[:, 1:]], axis=2)[plan.parcels["road_along_v"][:, :-1]]
    ends = np.concatenate([along_u, along_v])
    return ends[np.linalg.norm(ends.mean(axis=1), axis=-1) < within_m]


def generate_plan(rng: np.random.Generator, palette: Palette) -> Plan:
    """A square at the centre, then shops, houses and parks, then fields and woods."""
    edges_u_m, edges_v_m = _edges(rng, block_m=57), _edges(rng, block_m=68)
    middles = [edges + np.diff(edges, append=edges[-1]) / 2 for edges in (edges_u_m, edges_v_m)]
    centres = np.stack(np.meshgrid(*middles, indexing="ij"), axis=-1)
    distance_m = np.linalg.norm(centres, axis=-1)
    square = np.unravel_index(distance_m.argmin(), distance_m.shape)

    use = np.where(rng.random(distance_m.shape) < 0.55, Use.CROP, Use.MEADOW)
    use[undulation(rng, centres, 750) + rng.normal(0, 0.4, use.shape) > 0.85] = Use.WOOD
    urban = distance_m < rng.uniform(150, 200, use.shape)
    use[urban] = np.where(rng.random(urban.sum()) < 0.12, Use.PARK, Use.HOUSES)
    use[distance_m < rng.uniform(50, 85, use.shape)] = Use.SHOPS
    use[square] = Use.SQUARE

    parcels = np.zeros(use.shape, PARCEL)
    parcels["use"] = use
    colour = palette.grass * rng.uniform(0.9, 1.12, (*use.shape, 1)) * rng.uniform(0.96, 1.04, (*use.shape, 3))
    colour[use == Use.CROP] = rng.choice(palette.crops, (use == Use.CROP).sum())
    colour[use == Use.WOOD] = 0.62 * np.mean(palette.leaves, axis=0)
    colour[use == Use.SHOPS] = (0.58, 0.56, 0.53)
    colour[use == Use.SQUARE] = (0.74, 0.68, 0.59)
    parcels["colour"] = colour

    along_u, along_v = urban | np.roll(urban, 1, axis=1), urban | np.roll(urban, 1, axis=0)
    along_u[:, square[1]] = along_v[square[0], :] = True
    parcels["road_along_u"], parcels["road_along_v"] = along_u, along_v
    parcels["roads_at_corner"] = np.sum([along_u, along_v, np.roll(along_u, 1, axis=0), np.roll(along_v, 1, axis=1)], 0)
    return Plan(edges_u_m, edges_v_m, parcels, rng.uniform(0, 2 * np.pi), rng.uniform(0, 2 * np.pi))


def _edges(rng: np.random.Generator, block_m: float) -> Float[np.ndarray, " n"]:
    """Three town blocks on each side of a central one, then wider fields to beyond the terrain's corners."""
    sides = []
    for _ in range(2):
        widths_m = np.concatenate([[block_m / 2], block_m * rng.uniform(0.9, 1.12, 3), rng.uniform(70, 230, 70)])
        sides.append(np.cumsum(widths_m))
    return np.concatenate([-sides[0][::-1], sides[1]])
