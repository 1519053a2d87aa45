"""The arrays that the CPU kernels pass to each other."""

from typing import NamedTuple

import numpy as np

from geosplat.camera import Camera

# A splat is a Gaussian on the screen: a row of these columns. With d the offset of a pixel from (X, Y), its whitened
# offset is (u, v) = (P dx + Q dy, R dy) and its alpha 2^(LOG2_OPACITY - u² - v²). Unlike the usual inverse covariance,
# this form keeps its precision for long, thin Gaussians. Alpha is negligible outside a box of blocks. BLOCKS_X and
# BLOCKS_Y hold the bits of an integer: the box's first block times 2¹⁶ plus its last, or NOT_DRAWN.
X, Y, P, Q, R, LOG2_OPACITY, RED, GREEN, BLUE, DEPTH, BLOCKS_X, BLOCKS_Y = range(12)
NOT_DRAWN = -(2**31)
SPLAT_COLUMNS = 12

# The backward pass gives each splat one vector. With g the loss's gradient in the logarithm of alpha at a pixel, it
# holds the sums of g u, g v, g u², g u v, g v² and g, then the gradients of the colour and depth in their own columns.
SUM_U, SUM_V, SUM_UU, SUM_UV, SUM_VV, SUM = range(6)

BLOCK = 4
"""The side in pixels of a block, which fills one vector."""
TILE_BLOCKS = 8
"""The side of a tile in blocks. One thread composites a tile in its first-level cache, and 64 bits mark its blocks."""
TILE = TILE_BLOCKS * BLOCK

# gsplat's conventions.
NEAR = 0.01
FAR = 1e10
SCREEN_BLUR = 0.3
MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4


class Cloud(NamedTuple):
    """`Gaussians`, or their gradients, as C-contiguous float32 arrays."""

    means: np.ndarray
    scales: np.ndarray
    quats: np.ndarray
    opacities: np.ndarray
    features_dc: np.ndarray
    features_rest: np.ndarray


class Image(NamedTuple):
    """A composited picture, or its gradient. `depth` is weighted by alpha."""

    colour: np.ndarray
    depth: np.ndarray
    alpha: np.ndarray


class Bins(NamedTuple):
    """Tile t shows the splats `entries[starts[t]:starts[t + 1]]`, nearest first, named by their low 32 bits."""

    starts: np.ndarray
    entries: np.ndarray


class Lens(NamedTuple):
    """A `Camera` as kernels take it."""

    right: np.ndarray
    down: np.ndarray
    forward: np.ndarray
    position: np.ndarray
    fx: float
    fy: float
    cx: float
    cy: float
    width: float
    height: float
    orthographic: bool

    @classmethod
    def of(cls, camera: Camera) -> "Lens":
        right, down, forward, position = np.array(camera.world_from_camera[:3].T, np.float32, order="C")
        fx, fy, cx, cy, width, height = map(
            float, (camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height)
        )
        return cls(right, down, forward, position, fx, fy, cx, cy, width, height, bool(camera.orthographic))
