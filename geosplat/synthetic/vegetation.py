"""Trees, hedgerows and woods, with less detail the farther they stand from the town."""

import numpy as np
from jaxtyping import Float

from geosplat.synthetic.plan import Plan, Use, enu_from_uv, parcel_bounds
from geosplat.synthetic.seasons import Palette, colours
from geosplat.synthetic.solids import Material, Shape, make_solids
from geosplat.synthetic.terrain import Terrain

_BARK, _NEEDLES = colours("584838", "34583c")
_DETAILED_WITHIN_M = 380.0
_TREES_WITHIN_M = 3200.0
"""Woods beyond this are only dark ground in the haze."""


def grow_trees(
    rng: np.random.Generator, palette: Palette, ground_enu: Float[np.ndarray, "n 3"], spread_m: Float[np.ndarray, " n"]
) -> np.ndarray:
    """Trees with crowns about `spread_m` across: a trunk, a dense core, and boughs of open foliage round it."""
    count, boughs = len(ground_enu), 13
    spread_m = spread_m[:, None, None]
    ground_enu = ground_enu[:, None]
    conifer = rng.random((count, 1, 1)) < 0.14
    colour = np.where(conifer, _NEEDLES, rng.choice(palette.leaves, (count, 1))) * rng.uniform(0.9, 1.1, (count, 1, 1))

    # Boughs climb a golden-angle spiral, over a dome or up a cone.
    level = np.linspace(0, 1, boughs)[:, None]
    angle = 2.4 * np.arange(boughs)[:, None] + rng.normal(0, 0.4, (count, boughs, 1)) + rng.uniform(0, 7, conifer.shape)
    reach = np.where(conifer, 0.13 * (1 - level), 0.3 * np.sqrt(1 - level**3)) * rng.uniform(0.75, 1.15, angle.shape)
    lift = np.where(conifer, 0.12 + 1.3 * level, 0.3 + 0.5 * level)
    size = np.where(conifer, 0.68 - 0.52 * level, rng.uniform(0.38, 0.56, angle.shape)) * spread_m
    bough_enu = ground_enu + spread_m * np.concatenate([reach * np.cos(angle), reach * np.sin(angle), lift], axis=-1)
    core_m = spread_m * np.where(conifer, (0.4, 0.4, 1.2), (0.62, 0.62, 0.66))
    core_enu = ground_enu + spread_m * np.where(conifer, (0, 0, 0.2), (0, 0, 0.42))
    bough_colour = colour * (0.84 + 0.24 * level) * rng.uniform(0.92, 1.08, angle.shape)
    trunk_m = spread_m * (0.06, 0.06, 0.7)
    return np.concatenate(
        [
            make_solids(Shape.PATCH, Material.SKY_SHADOW, ground_enu, spread_m * (1.2, 1.2, 0), 0.0),
            make_solids(Shape.FRUSTUM, Material.PLAIN, ground_enu - (0, 0, 0.2), trunk_m, _BARK, 0.0, 0.6 * trunk_m),
            make_solids(Shape.ELLIPSOID, Material.FOLIAGE, core_enu, core_m, 0.75 * colour),
            make_solids(Shape.ELLIPSOID, Material.OPEN_FOLIAGE, bough_enu, size * (1, 1, 0.9), bough_colour),
        ]
    )


def grow_bushes(
    rng: np.random.Generator, palette: Palette, ground_enu: Float[np.ndarray, "n 3"], spread_m: Float[np.ndarray, " n"]
) -> np.ndarray:
    """Single mounds of foliage: shrubs nearby, and whole trees in the distance."""
    size_m = spread_m[:, None] * rng.uniform(0.8, 1.2, (len(spread_m), 3))
    colour = rng.choice(palette.leaves, len(spread_m)) * rng.uniform(0.75, 0.95, (len(spread_m), 1))
    base_enu = ground_enu - size_m * (0, 0, 0.15)
    near = np.linalg.norm(ground_enu, axis=1) < _DETAILED_WITHIN_M
    mounds = make_solids(Shape.ELLIPSOID, Material.FOLIAGE, base_enu, 0.9 * size_m, colour)
    sprays = make_solids(Shape.ELLIPSOID, Material.OPEN_FOLIAGE, base_enu, 1.08 * size_m, 1.1 * colour)
    return np.concatenate([mounds, sprays[near]])


def plant_countryside(rng: np.random.Generator, palette: Palette, plan: Plan, terrain: Terrain) -> np.ndarray:
    """Fill the woods with trees, and line some sides of the fields with hedgerows."""
    plants = []
    for use in (Use.WOOD, Use.MEADOW, Use.CROP):
        for low, high in parcel_bounds(plan, use):
            distance_m = float(np.linalg.norm(low + high)) / 2
            if distance_m < _TREES_WITHIN_M:
                spread_m = 8.5 + distance_m / 260
                plants.append((_wood if use == Use.WOOD else _hedgerows)(rng, low + 7, high - 7, spread_m))
    u_m, v_m, spreads_m = np.concatenate(plants).T
    ground_enu = terrain.drape(enu_from_uv(plan, np.column_stack([u_m, v_m])))
    detailed = (np.hypot(u_m, v_m) < _DETAILED_WITHIN_M) & (spreads_m > 5)
    return np.concatenate(
        [
            grow_trees(rng, palette, ground_enu[detailed], spreads_m[detailed]),
            grow_bushes(rng, palette, ground_enu[~detailed], spreads_m[~detailed]),
        ]
    )


def _wood(rng: np.random.Generator, low: np.ndarray, high: np.ndarray, spread_m: float) -> Float[np.ndarray, "n 3"]:
    """The u, v and spread of trees on a jittered grid."""
    rows = [np.arange(start, end, 0.95 * spread_m) for start, end in zip(low, high, strict=True)]
    uv_m = np.stack(np.meshgrid(*rows), axis=-1).reshape(-1, 2)
    uv_m = np.clip(uv_m + rng.normal(0, 0.3 * spread_m, uv_m.shape), low, high)
    return np.column_stack([uv_m, spread_m * rng.uniform(0.75, 1.35, len(uv_m))])


def _hedgerows(
    rng: np.random.Generator, low: np.ndarray, high: np.ndarray, spread_m: float
) -> Float[np.ndarray, "n 3"]:
    """The u, v and spread of shrubs, and a few trees, along a field's two low sides."""
    rows = [np.empty((0, 3))]
    for side in np.diag(high - low)[rng.random(2) < 0.55]:
        count = int(side.sum() / (0.36 * spread_m))
        uv_m = low + np.linspace(0, 1, count)[:, None] * side + rng.normal(0, 0.5, (count, 2))
        scale = np.where(rng.random(count) < 0.13, 1.0, 0.4) * rng.uniform(0.7, 1.25, count)
        rows.append(np.column_stack([uv_m, spread_m * scale]))
    return np.concatenate(rows)
