"""Scalar arithmetic and procedural noise for the ray caster's kernels."""

import math

import numpy as np

from geosplat.parallel import routine

Vector = tuple[float, float, float]
"""A point, a direction or a colour. Unlike an array, a tuple costs a kernel no allocation."""


@routine
def vector(values: np.ndarray) -> Vector:
    # Numba's `float` alone would leave single precision as it is.
    return float(np.float64(values[0])), float(np.float64(values[1])), float(np.float64(values[2]))


@routine
def scaled(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@routine
def advanced(start: Vector, direction: Vector, amount: float) -> Vector:
    return start[0] + direction[0] * amount, start[1] + direction[1] * amount, start[2] + direction[2] * amount


@routine
def mix(a: Vector, b: Vector, share_of_b: float) -> Vector:
    return advanced(scaled(a, 1 - share_of_b), b, share_of_b)


@routine
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@routine
def unit(a: Vector) -> Vector:
    return scaled(a, 1 / math.sqrt(dot(a, a)))


@routine
def ramp(value: float, start: float, end: float) -> float:
    """0 at `start` and before it, 1 at `end` and beyond, and smooth between."""
    share = min(max((value - start) / (end - start), 0.0), 1.0)
    return share * share * (3 - 2 * share)


@routine
def fraction(value: float) -> float:
    return value - math.floor(value)


@routine
def interval(edges: np.ndarray, value: float) -> int:
    """The index of the interval between ascending `edges` that holds `value`, or of the nearest one."""
    low, count = np.int64(0), len(edges) - 1
    while count > 1:
        half = count >> 1
        low += half * (edges[low + half] <= value)
        count -= half
    return int(low)


@routine
def _lattice_value(i: int, j: int, k: int) -> float:
    bits = (i * 0x2545F4914F6CDD1D) ^ (j * 0x1B03738712FAD5C9) ^ (k * 0x5851F42D4C957F2D)
    return ((bits ^ (bits >> 29)) * 0x369DEA0F31A53F85) * 2.0**-63


@routine
def cell_random(x: float, y: float, z: float) -> float:
    """A value in [-1, 1] that is constant over each unit cube and unrelated to its neighbours'."""
    return _lattice_value(math.floor(x), math.floor(y), math.floor(z))


@routine
def _layer_noise(i: int, j: int, k: int, x: float, y: float) -> float:
    south = _lattice_value(i, j, k) * (1 - x) + _lattice_value(i + 1, j, k) * x
    north = _lattice_value(i, j + 1, k) * (1 - x) + _lattice_value(i + 1, j + 1, k) * x
    return south * (1 - y) + north * y


@routine
def noise(point: Vector, wavelength: float) -> float:
    """Smooth value noise in [-1, 1], which never repeats."""
    # An oblique lattice leaves no trace of its axes on level ground or upright walls.
    x = dot(point, (0.00, 0.80, 0.60)) / wavelength
    y = dot(point, (-0.80, 0.36, -0.48)) / wavelength
    z = dot(point, (-0.60, -0.48, 0.64)) / wavelength
    i, j, k = math.floor(x), math.floor(y), math.floor(z)
    x, y, z = ramp(x - i, 0.0, 1.0), ramp(y - j, 0.0, 1.0), ramp(z - k, 0.0, 1.0)
    return _layer_noise(i, j, k, x, y) * (1 - z) + _layer_noise(i, j, k + 1, x, y) * z


@routine
def resolved(size: float, footprint: float) -> float:
    """How much of a detail's contrast survives in a sample of this footprint, from 0 to 1."""
    return ramp(size, 0.6 * footprint, 1.6 * footprint)


@routine
def grain(point: Vector, wavelength: float, footprint: float) -> float:
    """Noise at every scale from `wavelength` down to what the footprint resolves, mostly within [-1, 1]."""
    total, weight = 0.0, 0.6
    while wavelength > max(0.6 * footprint, 0.01):
        total += weight * resolved(wavelength, footprint) * noise(point, wavelength)
        wavelength *= 0.37
        weight *= 0.93
    return total
