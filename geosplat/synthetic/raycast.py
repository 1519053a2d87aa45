"""Where rays first meet the terrain or a solid. Distances count lengths of a ray's direction, which need not be 1."""

import math

import numpy as np
from jaxtyping import Float, Int
from numba import prange

from geosplat.parallel import kernel, launch, routine
from geosplat.synthetic.grid import Grid
from geosplat.synthetic.maths import Vector, advanced, dot, interval, noise, unit, vector
from geosplat.synthetic.solids import Material, Shape

SKY = -2
GROUND = -1
"""What a ray meets is one of these, or the index of a solid."""


def cast_rays(
    grid: Grid, origins: Float[np.ndarray, "n 3"], directions: Float[np.ndarray, "n 3"], limit: float = math.inf
) -> tuple[Float[np.ndarray, " n"], Int[np.ndarray, " n"]]:
    """The distance to what each ray meets within `limit`, infinite for the sky, and what that is."""
    distances, targets = np.empty(len(origins)), np.empty(len(origins), np.int64)
    rays = (np.require(array, np.float64, ["C", "W"]) for array in (origins, directions))
    launch(_cast, grid, *rays, float(limit), distances, targets)
    return distances, targets


@kernel
def _cast(
    grid: Grid, origins: np.ndarray, directions: np.ndarray, limit: float, distances: np.ndarray, targets: np.ndarray
) -> None:
    for ray in prange(len(origins)):
        distances[ray], targets[ray] = _trace(grid, vector(origins[ray]), vector(directions[ray]), limit)


@routine
def _trace(grid: Grid, origin: Vector, direction: Vector, limit: float) -> tuple[float, int]:
    """Walk the cells under a ray in order, until one holds a hit."""
    edges = grid.edges_m
    enter, leave = _clip(0.0, limit, origin[2] - grid.highest_m, direction[2])
    for axis in range(2):
        enter, leave = _clip(enter, leave, origin[axis] - edges[-1], direction[axis])
        enter, leave = _clip(enter, leave, edges[0] - origin[axis], -direction[axis])
    leave = min(leave, 1e9)
    start = advanced(origin, direction, enter)
    i, j = interval(edges, start[0]), interval(edges, start[1])
    eastward, northward = direction[0] > 0, direction[1] > 0

    nearest, target = math.inf, SKY
    while enter < leave and 0 <= i < len(edges) - 1 and 0 <= j < len(edges) - 1:
        next_column = (edges[i + eastward] - origin[0]) / direction[0] if direction[0] else math.inf
        next_row = (edges[j + northward] - origin[1]) / direction[1] if direction[1] else math.inf
        end = min(next_column, next_row, leave)
        lowest_m = origin[2] + min(enter * direction[2], end * direction[2])
        if lowest_m <= grid.ceilings_m[i, j]:
            distance = _meet_ground(grid, i, j, origin, direction, enter, end)
            if distance < nearest:
                nearest, target = distance, GROUND
            for member in range(grid.spans[i, j, 0], grid.spans[i, j, 1]):
                solid = grid.solids[grid.members[member]]
                if lowest_m <= solid["top_m"]:
                    distance = _meet_solid(solid, origin, direction, nearest)
                    if distance < nearest:
                        nearest, target = distance, grid.members[member]
        if nearest <= end:
            return nearest, target
        if next_column < next_row:
            i += 1 if eastward else -1
        else:
            j += 1 if northward else -1
        enter = end
    return math.inf, SKY


@routine
def _clip(enter: float, leave: float, outside: float, rate: float) -> tuple[float, float]:
    """Narrow a stretch of a ray to where `outside + rate * distance` is not positive."""
    if rate > 0:
        return enter, min(leave, -outside / rate)
    if rate < 0:
        return max(enter, -outside / rate), leave
    return enter, leave if outside <= 0 else -1.0


@routine
def ground_at(grid: Grid, i: int, j: int, point: Vector) -> tuple[float, float, float, float]:
    """A cell's bilinear ground under a point: its height, slopes to the east and north, and their cross derivative."""
    edges, heights = grid.edges_m, grid.heights_m
    width, depth = edges[i + 1] - edges[i], edges[j + 1] - edges[j]
    x, y = point[0] - edges[i], point[1] - edges[j]
    east, north = (heights[i + 1, j] - heights[i, j]) / width, (heights[i, j + 1] - heights[i, j]) / depth
    twist = (heights[i + 1, j + 1] - heights[i + 1, j] - heights[i, j + 1] + heights[i, j]) / (width * depth)
    return heights[i, j] + east * x + north * y + twist * x * y, east + twist * y, north + twist * x, twist


@routine
def _meet_ground(grid: Grid, i: int, j: int, origin: Vector, direction: Vector, enter: float, end: float) -> float:
    """Along a ray, the clearance over bilinear ground is quadratic; this is its first root within the cell."""
    start = advanced(origin, direction, enter)
    height, east, north, twist = ground_at(grid, i, j, start)
    clearance = start[2] - height
    if clearance <= 0:
        return enter
    descent = east * direction[0] + north * direction[1] - direction[2]
    discriminant = descent * descent + 4 * twist * direction[0] * direction[1] * clearance
    if discriminant < 0:
        return math.inf
    distance = enter + 2 * clearance / (descent + math.sqrt(discriminant))
    return distance if enter <= distance <= end else math.inf


@routine
def _turned(direction: Vector, cos: float, sin: float) -> Vector:
    return cos * direction[0] - sin * direction[1], sin * direction[0] + cos * direction[1], direction[2]


@routine
def local_point(solid: np.void, point: Vector) -> Vector:
    """A point in a solid's axes, from the middle of its underside."""
    offset = point[0] - solid["east_m"], point[1] - solid["north_m"], point[2] - solid["base_m"]
    return _turned(offset, solid["cos_yaw"], -solid["sin_yaw"])


@routine
def _tapers(solid: np.void) -> tuple[float, float, float]:
    """A frustum's height, and how much its half length and half width shrink with each metre of it."""
    height = np.float64(solid["top_m"]) - solid["base_m"]
    taper_x = (solid["half_length_m"] - solid["top_half_length_m"]) / height
    return height, taper_x, (solid["half_width_m"] - solid["top_half_width_m"]) / height


@routine
def _on_unit_sphere(solid: np.void, local: Vector) -> Vector:
    """Scale a vector in an ellipsoid's axes by the inverse of its radii."""
    half_height = 0.5 * (solid["top_m"] - solid["base_m"])
    return local[0] / solid["half_length_m"], local[1] / solid["half_width_m"], local[2] / half_height


@routine
def _meet_solid(solid: np.void, origin: Vector, direction: Vector, nearest: float) -> float:
    start, heading = local_point(solid, origin), _turned(direction, solid["cos_yaw"], -solid["sin_yaw"])
    if solid["shape"] == Shape.FRUSTUM:
        return _meet_frustum(solid, start, heading)

    start, heading = advanced(_on_unit_sphere(solid, start), (0.0, 0.0, 1.0), -1.0), _on_unit_sphere(solid, heading)
    speed, approach = dot(heading, heading), -dot(start, heading)
    discriminant = approach * approach - speed * (dot(start, start) - 1)
    if discriminant > 0:
        for side in (-1.0, 1.0):
            distance = (approach + side * math.sqrt(discriminant)) / speed
            if 0 < distance < nearest and not _is_gap(solid, advanced(origin, direction, distance)):
                return distance
    return math.inf


@routine
def _is_gap(solid: np.void, point: Vector) -> bool:
    return solid["material"] == Material.OPEN_FOLIAGE and noise(point, 0.55) + noise(point, 0.17) < -0.1


@routine
def _meet_frustum(solid: np.void, start: Vector, heading: Vector) -> float:
    height, taper_x, taper_y = _tapers(solid)
    enter, leave = _clip(0.0, math.inf, -start[2], -heading[2])
    enter, leave = _clip(enter, leave, start[2] - height, heading[2])
    for side in (-1.0, 1.0):
        end_wall, side_wall = (side, 0.0, taper_x), (0.0, side, taper_y)
        enter, leave = _clip(enter, leave, dot(end_wall, start) - solid["half_length_m"], dot(end_wall, heading))
        enter, leave = _clip(enter, leave, dot(side_wall, start) - solid["half_width_m"], dot(side_wall, heading))
    return enter if enter < leave else math.inf


@routine
def solid_normal(solid: np.void, local: Vector) -> tuple[Vector, int]:
    """The outward east-north-up normal at a point of a solid, and the local axis that its face looks along."""
    if solid["shape"] == Shape.ELLIPSOID:
        normal, axis = _on_unit_sphere(solid, advanced(_on_unit_sphere(solid, local), (0.0, 0.0, 1.0), -1.0)), 2
    else:
        height, taper_x, taper_y = _tapers(solid)
        beyond_x = abs(local[0]) + taper_x * local[2] - solid["half_length_m"]
        beyond_y = abs(local[1]) + taper_y * local[2] - solid["half_width_m"]
        if abs(local[2] - height / 2) - height / 2 > max(beyond_x, beyond_y):
            normal, axis = (0.0, 0.0, local[2] - height / 2), 2
        elif beyond_x > beyond_y:
            normal, axis = (math.copysign(1.0, local[0]), 0.0, taper_x), 0
        else:
            normal, axis = (0.0, math.copysign(1.0, local[1]), taper_y), 1
    return unit(_turned(normal, solid["cos_yaw"], solid["sin_yaw"])), axis
