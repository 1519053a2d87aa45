"""Houses, shops, a church and cars, each assembled from a few solids."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from geosplat.synthetic.seasons import colours
from geosplat.synthetic.solids import FOOTING_M, SKY_SHADOW_FADE_M, STOREY_M, Material, Shape, make_solids

_WALLS = colours("e8dcc0", "ece6da", "e4c488", "d8a080", "b06c54", "c4d0cc", "e8cca8", "a8bccc", "d4c4a8", "9c604c")
_ROOFS = colours("ac6448", "9c543c", "b47450", "8c5444", "b06c50", "585c68", "6c605c", "a45c44")
_PAINTS = colours("e8e8e8", "b82824", "284c8c", "303438", "a8acb4", "d8ac30", "386858", "e0e0dc", "70787c")
_STONE, _CONCRETE, _COPPER, _WATER = colours("d4c8ac", "a09c94", "6c9c8c", "48acc8")
_TYRE, _HEADLIGHT, _TAIL_LIGHT = colours("1c1c1c", "f8f4dc", "a01c18")


@dataclass(frozen=True, eq=False)
class Site:
    """A place to build on, with x along its street and y away from it. What is built collects in `parts`."""

    ground_enu: Float[np.ndarray, "3"]
    yaw_rad: float
    parts: list[np.ndarray] = field(default_factory=list)

    def moved(self, offset_m: ArrayLike, turn_rad: float = 0.0) -> "Site":
        x, y, z = np.asarray(offset_m)
        cos, sin = np.cos(self.yaw_rad), np.sin(self.yaw_rad)
        offset_enu = np.array([cos * x - sin * y, sin * x + cos * y, z])
        return replace(self, ground_enu=self.ground_enu + offset_enu, yaw_rad=self.yaw_rad + turn_rad)

    def add(
        self,
        material: Material,
        offset_m: ArrayLike,
        size_m: ArrayLike,
        colour: ArrayLike,
        top_size_m: ArrayLike | None = None,
        shape: Shape = Shape.FRUSTUM,
    ) -> None:
        base_enu = self.moved(offset_m).ground_enu
        self.parts.append(make_solids(shape, material, base_enu, size_m, colour, self.yaw_rad, top_size_m))

    def paint(
        self, material: Material, x_m: float, y_m: float, length_m: float, width_m: float, colour: ArrayLike
    ) -> None:
        self.add(material, (x_m, y_m, 0), (length_m, width_m, 0), colour, shape=Shape.PATCH)


def build_house(rng: np.random.Generator, site: Site, length_m: float, width_m: float, setback_m: float) -> None:
    """A detached house with a path to the street, a terrace, and perhaps a wing or a pool."""
    wall, roof = rng.choice(_WALLS), rng.choice(_ROOFS) * rng.uniform(0.9, 1.1)
    storeys = rng.choice([1, 2, 2])
    site.paint(Material.PAVING, 0, -(width_m + setback_m) / 2, rng.uniform(1.4, 3.2), setback_m + 0.4, _CONCRETE)
    site.paint(Material.PAVING, 0, width_m / 2 + 1.2, 0.7 * length_m, 3.0, _STONE * rng.uniform(0.75, 0.95))
    _pitched_building(rng, site, Material.HOUSE_FRONT, length_m, width_m, storeys, wall, roof, rng.random() < 0.35)
    extra = rng.random()
    if extra < 0.45:
        wing = site.moved((rng.choice([-1, 1]) * (length_m / 2 - 2.9), width_m / 2, 0), np.pi / 2)
        _pitched_building(rng, wing, Material.HOUSE_FRONT, 8.0, 5.4, rng.integers(1, storeys + 1), wall, roof, False)
    elif extra < 0.6:
        site.paint(Material.PAVING, 0, width_m / 2 + 4.6, 7.6, 4.6, _STONE)
        site.paint(Material.PLAIN, 0, width_m / 2 + 4.6, 6.2, 3.2, _WATER)


def build_shop(rng: np.random.Generator, site: Site, length_m: float, width_m: float) -> None:
    """A terraced building of several storeys over a shop, under a pitched or a flat roof."""
    wall, storeys = rng.choice(_WALLS), rng.integers(2, 5)
    if rng.random() < 0.5:
        awning_m = (0.7 * length_m, 2.6, 0.5)
        site.add(Material.PLAIN, (0, -width_m / 2, 2.5), awning_m, rng.choice(_PAINTS), (awning_m[0], 0))
    if rng.random() < 0.7:
        _pitched_building(rng, site, Material.SHOP_FRONT, length_m, width_m, storeys, wall, rng.choice(_ROOFS), False)
        return
    eaves_m = _walls(site, Material.SHOP_FRONT, length_m, width_m, storeys + rng.integers(0, 3), wall)
    site.add(Material.PLAIN, (0, 0, eaves_m), (length_m, width_m, 0.1), _CONCRETE * rng.uniform(0.7, 1.05))
    for side in (-0.5, 0.5):
        site.add(Material.PLAIN, (side * (length_m - 0.2), 0, eaves_m), (0.4, width_m, 0.7), wall)
        site.add(Material.PLAIN, (0, side * (width_m - 0.2), eaves_m), (length_m, 0.4, 0.72), wall)
    for _ in range(3):
        x, y = rng.uniform(-0.28, 0.28, 2) * (length_m, width_m)
        site.add(Material.PLAIN, (x, y, eaves_m), rng.uniform(0.8, 2.4, 3), _CONCRETE * rng.uniform(0.9, 1.35))


def build_church(rng: np.random.Generator, site: Site) -> None:
    """A nave along x, with a transept, and a tower and spire at its low end."""
    roof = rng.choice(_ROOFS)
    _pitched_building(rng, site, Material.CHURCH_FRONT, 24.0, 11.0, 3, _STONE, roof, False)
    _pitched_building(rng, site.moved((5, 0, 0), np.pi / 2), Material.CHURCH_FRONT, 18.0, 8.0, 3, _STONE, roof, False)
    tower = site.moved((-14, 0, 0))
    eaves_m = _walls(tower, Material.CHURCH_FRONT, 6.0, 6.0, 7, _STONE)
    tower.add(Material.PLAIN, (0, 0, eaves_m), (6.7, 6.7, 0.5), _STONE)
    tower.add(Material.ROOF_TILES, (0, 0, eaves_m + 0.5), (5.8, 5.8, 11), _COPPER, (0.1, 0.1))


def build_stall(rng: np.random.Generator, site: Site) -> None:
    """A market stall under a bright canopy."""
    site.add(Material.PLAIN, (0, 0, -0.2), (2.6, 1.6, 1.1), rng.choice(_ROOFS))
    site.add(Material.PLAIN, (0, 0, 0), (0.12, 0.12, 2.3), _CONCRETE)
    site.add(Material.PLAIN, (0, 0, 2.2), (3.4, 3.4, 0.9), rng.choice(_PAINTS[[0, 1, 2, 5, 6]]), (0.1, 0.1))


def build_car(rng: np.random.Generator, site: Site) -> None:
    """A car that faces along x."""
    paint, length_m = rng.choice(_PAINTS), rng.uniform(3.9, 4.6)
    site.paint(Material.SKY_SHADOW, 0, 0, length_m + 2.0, 4.0, 0.0)
    site.add(Material.PLAIN, (0, 0, 0.25), (length_m, 1.8, 0.62), paint, (length_m - 0.25, 1.7))
    site.add(Material.CAR_CABIN, (-0.3, 0, 0.87), (0.66 * length_m, 1.66, 0.55), paint, (0.4 * length_m, 1.36))
    for y in (-0.62, 0.62):
        site.add(Material.PLAIN, (length_m / 2 - 0.12, y, 0.6), (0.16, 0.4, 0.15), _HEADLIGHT)
        site.add(Material.PLAIN, (0.12 - length_m / 2, y, 0.6), (0.16, 0.4, 0.15), _TAIL_LIGHT)
    for x in (-0.31 * length_m, 0.31 * length_m):
        for y in (-0.82, 0.82):
            site.add(Material.PLAIN, (x, y, -0.03), (0.7, 0.3, 0.7), _TYRE, shape=Shape.ELLIPSOID)


def _walls(site: Site, front: Material, length_m: float, width_m: float, storeys: int, colour: np.ndarray) -> float:
    """Raise four walls and return the height of their top."""
    eaves_m = storeys * STOREY_M + 0.3
    site.paint(Material.SKY_SHADOW, 0, 0, length_m + 2 * SKY_SHADOW_FADE_M, width_m + 2 * SKY_SHADOW_FADE_M, 0.0)
    site.add(front, (0, 0, -FOOTING_M), (length_m, width_m, FOOTING_M + eaves_m), colour)
    return eaves_m


def _pitched_building(
    rng: np.random.Generator,
    site: Site,
    front: Material,
    length_m: float,
    width_m: float,
    storeys: int,
    wall: np.ndarray,
    roof: np.ndarray,
    hipped: bool,
) -> None:
    eaves_m = _walls(site, front, length_m, width_m, storeys, wall)
    rise_m = width_m * rng.uniform(0.3, 0.44)
    if hipped:
        roof_size_m, ridge_m = (length_m + 0.9, width_m + 0.9, rise_m), max(length_m - width_m, 0.2)
    else:
        roof_size_m, ridge_m = (length_m - 0.04, width_m + 0.9, rise_m), length_m - 0.04
        site.add(Material.PLAIN, (0, 0, eaves_m), (length_m, width_m, rise_m - 0.35), wall, (length_m, 0))
    site.add(Material.ROOF_TILES, (0, 0, eaves_m), roof_size_m, roof, (ridge_m, 0.25))
    if front != Material.CHURCH_FRONT:
        x, y = rng.uniform(-0.4, 0.4) * ridge_m, rng.uniform(-1.2, 1.2)
        site.add(Material.PLAIN, (x, y, eaves_m), (0.9, 0.6, rise_m + 0.7), 0.8 * wall)
