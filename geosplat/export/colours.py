"""One plain colour for each Gaussian, for formats that have no harmonics."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy.spatial import KDTree
from scipy.special import factorial

from geosplat.camera import Camera
from geosplat.gaussians import SH_DC, Gaussians

_BATCH = 200_000


def plain_colours(gaussians: Gaussians, cameras: Sequence[Camera]) -> UInt8[np.ndarray, "n 3"]:
    """As the nearest camera sees them. The constant harmonic alone would average in directions that no photo had."""
    colours = 0.5 + SH_DC * gaussians.features_dc.numpy()
    for start in range(0, len(gaussians) if cameras and gaussians.sh_degree else 0, _BATCH):
        batch = gaussians[start : start + _BATCH]
        directions = sight_lines(batch.means.numpy(), cameras)[1]
        directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-12)
        weights = harmonics(directions, batch.sh_degree).astype(np.float32)
        colours[start : start + _BATCH] += (weights[:, None] @ batch.features_rest.numpy())[:, 0]
    return np.rint(255 * colours.clip(0, 1)).astype(np.uint8)


def sight_lines(
    points: Float[np.ndarray, "n 3"], cameras: Sequence[Camera]
) -> tuple[Int[np.ndarray, "n"], Float[np.ndarray, "n 3"]]:
    """Each point's nearest camera, and the vector from that to the point; for an orthographic one, its axis."""
    positions, forward = np.array([(camera.position, camera.forward) for camera in cameras]).swapaxes(0, 1)
    nearest = KDTree(positions).query(points)[1]
    orthographic = np.array([camera.orthographic for camera in cameras])
    return nearest, np.where(orthographic[nearest, None], forward[nearest], points - positions[nearest])


def harmonics(directions: Float[np.ndarray, "n 3"], highest_degree: int) -> Float[np.ndarray, "n harmonics"]:
    """Those after the constant, at unit vectors, in the order and signs of 3DGS."""
    x, y, z = directions.T
    columns = []
    for degree in range(1, highest_degree + 1):
        for order in range(-degree, degree + 1):
            m = abs(order)
            norm = np.sqrt((2 if m else 1) * (2 * degree + 1) * factorial(degree - m) / factorial(degree + m))
            around = (-x - 1j * y) ** m
            upward = np.polynomial.Legendre.basis(degree).deriv(m)(z)
            columns.append(SH_DC * norm * upward * (around.imag if order < 0 else around.real))
    return np.column_stack(columns)
