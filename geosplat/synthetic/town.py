"""A whole town from one seed."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin
from geosplat.synthetic.grid import Grid, build_grid
from geosplat.synthetic.plan import Plan, enu_from_uv, generate_plan, street_ends
from geosplat.synthetic.seasons import PALETTES, Season
from geosplat.synthetic.settlement import settle
from geosplat.synthetic.solids import Material, Shape, make_solids
from geosplat.synthetic.terrain import Terrain, generate_terrain
from geosplat.synthetic.vegetation import plant_countryside

MARKER_SIZE_M = 2.4
_MARKER_COUNT = 8
_ORIGIN = EnuOrigin(latitude_deg=47.35, longitude_deg=4.62, height_m=380.0, height_datum="ellipsoid")


@dataclass(frozen=True, eq=False)
class Marker:
    """A surveyed target painted on a street: white to the north-east and south-west of its centre, otherwise black."""

    name: str
    position_enu: Float[np.ndarray, "3"]


@dataclass(frozen=True)
class Daylight:
    """The light and weather."""

    sun_enu: tuple[float, float, float]
    """The unit vector toward the sun."""
    haze_distance_m: float
    """The distance at which haze has taken all but 1/e of the contrast."""
    cloud_cover: float
    """From 0 for a clear sky to 1. Clouds are infinitely far away, and cast no shadows."""


@dataclass(frozen=True, eq=False)
class Town:
    """A town about 400 m across, centred on `origin`, in countryside that reaches 6 km from it."""

    origin: EnuOrigin
    markers: tuple[Marker, ...]
    streets_enu: Float[np.ndarray, "streets points 3"]
    """Points along the centre line of each street, on the ground. Nothing stands there, so a camera can."""
    daylight: Daylight
    terrain: Terrain
    plan: Plan
    grid: Grid


def generate_town(seed: int = 0, season: Season = "summer") -> Town:
    """The town of this seed, which decides its terrain, streets, buildings and light. The season only colours it."""
    if seed < 0:
        raise InputError(f"The town's seed is {seed}. Give a whole number from 0 upward.")
    if season not in PALETTES:
        raise InputError(f"The season {season!r} is not known. Choose from {', '.join(PALETTES)}.")
    rng, palette = np.random.default_rng(seed), PALETTES[season]
    daylight = _daylight(rng)
    terrain = generate_terrain(rng)
    plan = generate_plan(rng, palette)

    ends = street_ends(plan, within_m=200)
    streets_enu = terrain.drape(enu_from_uv(plan, np.linspace(ends[:, 0], ends[:, 1], 17, axis=1)))
    markers_enu = _marker_positions(streets_enu)
    solids = [
        settle(rng, palette, plan, terrain),
        plant_countryside(rng, palette, plan, terrain),
        make_solids(Shape.PATCH, Material.MARKER, markers_enu, (MARKER_SIZE_M, MARKER_SIZE_M, 0), 1.0),
    ]
    markers = tuple(Marker(f"marker_{k + 1}", position) for k, position in enumerate(markers_enu))
    return Town(_ORIGIN, markers, streets_enu, daylight, terrain, plan, build_grid(terrain, np.concatenate(solids)))


def _daylight(rng: np.random.Generator) -> Daylight:
    azimuth = np.radians(180 + rng.choice([-1, 1]) * rng.uniform(50, 80))
    elevation = np.radians(rng.uniform(37, 52))
    sun_enu = (np.sin(azimuth) * np.cos(elevation), np.cos(azimuth) * np.cos(elevation), np.sin(elevation))
    return Daylight(sun_enu, haze_distance_m=rng.uniform(3500, 5500), cloud_cover=rng.uniform(0.2, 0.6))


def _marker_positions(streets_enu: Float[np.ndarray, "streets points 3"]) -> Float[np.ndarray, "markers 3"]:
    """The street corners and mid-points nearest the centre, where every survey passes."""
    candidates = np.unique(streets_enu[:, :: streets_enu.shape[1] // 2].reshape(-1, 3), axis=0)
    return candidates[np.argsort(np.linalg.norm(candidates, axis=1))[:_MARKER_COUNT]]
