"""The few shapes from which everything in the town is made."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike


class Shape(IntEnum):
    FRUSTUM = 0
    """A box whose top may be smaller than its base: a wall, a gabled or hipped roof, a spire, a car's cabin."""
    ELLIPSOID = 1
    PATCH = 2
    """A rectangle painted on the terrain, with no height of its own."""


class Material(IntEnum):
    PLAIN = 0
    HOUSE_FRONT = 1
    SHOP_FRONT = 2
    CHURCH_FRONT = 3
    ROOF_TILES = 4
    CAR_CABIN = 5
    FOLIAGE = 6
    OPEN_FOLIAGE = 7
    """Foliage with gaps that rays pass through."""
    PAVING = 8
    MARKER = 9
    SKY_SHADOW = 10
    """The soft darkening of the ground under something that hides the sky."""


STOREY_M = 3.0
FOOTING_M = 2.0
"""How far walls reach below their ground floor, so that they meet sloping ground."""
SKY_SHADOW_FADE_M = 2.2

SOLID = np.dtype(
    [
        ("shape", np.int16),
        ("material", np.int16),
        ("east_m", np.float32),
        ("north_m", np.float32),
        ("base_m", np.float32),
        ("top_m", np.float32),
        ("cos_yaw", np.float32),
        ("sin_yaw", np.float32),
        ("half_length_m", np.float32),
        ("half_width_m", np.float32),
        ("top_half_length_m", np.float32),
        ("top_half_width_m", np.float32),
        ("colour", np.float32, 3),
    ]
)
"""A solid's length lies along its local x axis, which is turned anticlockwise from east by the yaw. Colour is sRGB."""


def make_solids(
    shape: Shape,
    material: Material,
    base_enu: ArrayLike,
    size_m: ArrayLike,
    colour: ArrayLike,
    yaw_rad: ArrayLike = 0.0,
    top_size_m: ArrayLike | None = None,
) -> np.ndarray:
    """A flat array of `SOLID` records. Arguments broadcast over their leading axes.

    `base_enu` is the middle of the underside, `size_m` is length, width and height, and `top_size_m` is the length and
    width of a frustum's top where they differ from its base's.
    """
    base, size = np.asarray(base_enu), np.asarray(size_m)
    top_size = size if top_size_m is None else np.asarray(top_size_m)
    solids = np.zeros(np.broadcast_shapes(base.shape[:-1], size.shape[:-1]), SOLID)
    solids["shape"], solids["material"], solids["colour"] = shape, material, colour
    solids["east_m"], solids["north_m"], solids["base_m"] = np.moveaxis(base, -1, 0)
    solids["top_m"] = base[..., 2] + size[..., 2]
    solids["cos_yaw"], solids["sin_yaw"] = np.cos(yaw_rad), np.sin(yaw_rad)
    solids["half_length_m"], solids["half_width_m"] = size[..., 0] / 2, size[..., 1] / 2
    solids["top_half_length_m"], solids["top_half_width_m"] = top_size[..., 0] / 2, top_size[..., 1] / 2
    return solids.ravel()
