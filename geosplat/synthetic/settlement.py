"""Where the buildings, cars and town trees stand on the street plan."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from geosplat.synthetic.buildings import Site, build_car, build_church, build_house, build_shop, build_stall
from geosplat.synthetic.plan import PAVEMENT_EDGE_M, Plan, Use, enu_from_uv, parcel_bounds, street_ends
from geosplat.synthetic.seasons import Palette
from geosplat.synthetic.solids import Material
from geosplat.synthetic.terrain import Terrain
from geosplat.synthetic.vegetation import grow_bushes, grow_trees

_SHOP_DEPTH_M = 11.0
_GARDEN_DEPTH_M = 15.0


@dataclass(frozen=True, eq=False)
class _Street:
    """A straight line on the plan, with the land that it serves on its left."""

    start_uv_m: Float[np.ndarray, "2"]
    end_uv_m: Float[np.ndarray, "2"]

    @property
    def length_m(self) -> float:
        return float(np.linalg.norm(self.end_uv_m - self.start_uv_m))

    def at(self, along_m: float, left_m: float) -> Float[np.ndarray, "2"]:
        u, v = (self.end_uv_m - self.start_uv_m) / self.length_m
        return self.start_uv_m + np.array([along_m * u - left_m * v, along_m * v + left_m * u])

    def lots(self, rng: np.random.Generator, margin_m: float, frontage_m: float) -> Iterator[tuple[float, float]]:
        """The middle and length of uneven lots that fill the street, but for a margin at its end."""
        usable_m = self.length_m - margin_m
        shares = rng.uniform(0.8, 1.2, max(round(usable_m / frontage_m), 1))
        lengths_m = usable_m * shares / shares.sum()
        return zip(np.cumsum(lengths_m) - lengths_m / 2, lengths_m, strict=True)


def _frontages(low: np.ndarray, high: np.ndarray) -> list[_Street]:
    """The backs of the four pavements round a block, anticlockwise."""
    (u0, v0), (u1, v1) = low + PAVEMENT_EDGE_M, high - PAVEMENT_EDGE_M
    corners = np.array([(u0, v0), (u1, v0), (u1, v1), (u0, v1), (u0, v0)])
    return [_Street(corners[k], corners[k + 1]) for k in range(4)]


@dataclass(frozen=True, eq=False)
class _Builder:
    rng: np.random.Generator
    plan: Plan
    terrain: Terrain
    parts: list[np.ndarray] = field(default_factory=list)
    trees: list[tuple[float, ...]] = field(default_factory=list)
    """The u, v and spread of each."""
    bushes: list[tuple[float, ...]] = field(default_factory=list)

    def site(self, street: _Street, along_m: float, left_m: float) -> Site:
        here, ahead = enu_from_uv(self.plan, np.array([street.at(along_m, left_m), street.at(along_m + 1, left_m)]))
        east, north = ahead - here
        return Site(self.terrain.drape(here), np.arctan2(north, east), self.parts)

    def scatter_trees(self, low: np.ndarray, high: np.ndarray, inset_m: float, count: int) -> None:
        for _ in range(count):
            self.trees.append((*self.rng.uniform(low + inset_m, high - inset_m), self.rng.uniform(5.5, 9.5)))

    def houses(self, low: np.ndarray, high: np.ndarray) -> None:
        rng = self.rng
        for street in _frontages(low, high):
            hedged = rng.random() < 0.6
            for along_m, lot_m in street.lots(rng, _GARDEN_DEPTH_M, 17.0):
                length_m, width_m, setback_m = lot_m * rng.uniform(0.58, 0.7), rng.uniform(7, 8.6), rng.uniform(2.5, 4)
                build_house(rng, self.site(street, along_m, setback_m + width_m / 2), length_m, width_m, setback_m)
                if rng.random() < 0.6:
                    self.trees.append((*street.at(along_m + lot_m / 2, rng.uniform(0.8, 2)), rng.uniform(4, 6.5)))
                for offset_m in np.arange(2.4, lot_m / 2 - 0.6, 0.9 if hedged else 3.5):
                    self.bushes.extend((*street.at(along_m + side * offset_m, 0.9), 1.5) for side in (-1, 1))
        self.scatter_trees(low, high, PAVEMENT_EDGE_M + _GARDEN_DEPTH_M + 1, 5)

    def shops(self, low: np.ndarray, high: np.ndarray) -> None:
        for street in _frontages(low, high):
            for along_m, lot_m in street.lots(self.rng, _SHOP_DEPTH_M + 1, 11.5):
                depth_m = _SHOP_DEPTH_M * self.rng.uniform(0.85, 1.05)
                build_shop(self.rng, self.site(street, along_m, 0.4 + depth_m / 2), lot_m, depth_m)
        self.scatter_trees(low, high, PAVEMENT_EDGE_M + _SHOP_DEPTH_M + 5, 4)

    def park(self, low: np.ndarray, high: np.ndarray) -> None:
        path = _Street(low + PAVEMENT_EDGE_M, high - PAVEMENT_EDGE_M)
        for along_m in np.arange(2.5, path.length_m - 2, 2.0):
            self.site(path, along_m, 0).paint(Material.PLAIN, 0, 0, 2.4, 2.4, (0.74, 0.68, 0.56))
        self.scatter_trees(low, high, PAVEMENT_EDGE_M + 3, 18)

    def square(self, low: np.ndarray, high: np.ndarray) -> None:
        streets = _frontages(low, high)
        for street in streets:
            for along_m, _ in street.lots(self.rng, 0, 10.0):
                self.trees.append((*street.at(along_m, 1.8), self.rng.uniform(4.2, 5.8)))
        front = streets[0]
        build_church(self.rng, self.site(front, front.length_m / 2 + 2, 37))
        for along_m, _ in front.lots(self.rng, 16, 5.5):
            for left_m in (11, 19):
                if self.rng.random() < 0.75:
                    build_stall(self.rng, self.site(front, along_m + 8, left_m + self.rng.normal(0, 0.5)))

    def traffic(self, street: _Street) -> None:
        """Cars on the right-hand side, clear of junctions and of the centre line, where markers and cameras go."""
        for along_m in np.arange(13, street.length_m - 13, 6.0):
            if self.rng.random() < 0.24:
                build_car(self.rng, self.site(street, along_m + self.rng.uniform(-0.6, 0.6), -2.6))


def settle(rng: np.random.Generator, palette: Palette, plan: Plan, terrain: Terrain) -> np.ndarray:
    """The solids of everything that stands in the town."""
    builder = _Builder(rng, plan, terrain)
    fills = {Use.HOUSES: builder.houses, Use.SHOPS: builder.shops, Use.PARK: builder.park, Use.SQUARE: builder.square}
    for use, fill in fills.items():
        for low, high in parcel_bounds(plan, use):
            fill(low, high)
    for start, end in street_ends(plan, within_m=200):
        builder.traffic(_Street(start, end))
        builder.traffic(_Street(end, start))
    for grow, plants in ((grow_trees, np.array(builder.trees)), (grow_bushes, np.array(builder.bushes))):
        builder.parts.append(grow(rng, palette, terrain.drape(enu_from_uv(plan, plants[:, :2])), plants[:, 2]))
    return np.concatenate(builder.parts)
