"""Real lenses, and the ideal cameras that stand in for them."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np
from jaxtyping import Float
from numpy.polynomial.polynomial import polyval

from geosplat.camera import Camera

MAX_UNDISTORTED_FOV_DEG = 120.0
"""Wider lenses are cropped to this angle across the long side, since a pinhole stretches its edges without bound."""

Projection = Literal["perspective", "fisheye", "fisheye624", "fov", "division", "eucm", "dual", "orthographic"]


@dataclass(frozen=True)
class Lens:
    """How rays land on a photo. Axes and pixel coordinates are those of `Camera`; coefficients are OpenCV's.

    A ray first meets an ideal image: at radius tan(angle) for "perspective", and at the angle itself for the fisheyes.
    Radial, tangential and thin-prism terms then displace it. "fisheye624" evaluates the last two at the radially
    distorted point, and the others at the ideal one. The projections that have `projection_terms` place the ideal
    image as COLMAP's FOV, DIVISION and EUCM models and OpenSfM's dual model do.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    projection: Projection = "perspective"
    radial: tuple[float, ...] = ()
    """Factors of r², r⁴ and so on."""
    radial_divisor: tuple[float, ...] = ()
    """Likewise, in the denominator of the rational model."""
    tangential: tuple[float, float] = (0.0, 0.0)
    thin_prism: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    projection_terms: tuple[float, ...] = ()
    """Omega for "fov", k for "division", alpha and beta for "eucm", and the transition for "dual"."""

    @property
    def distorts(self) -> bool:
        terms = (*self.radial, *self.radial_divisor, *self.tangential, *self.thin_prism)
        return self.projection not in ("perspective", "orthographic") or any(terms)

    def resized(self, width: int, height: int) -> "Lens":
        """The same lens on another pixel grid."""
        grid = self._as_camera().resized(width, height)
        return replace(self, width=width, height=height, fx=grid.fx, fy=grid.fy, cx=grid.cx, cy=grid.cy)

    def pixels_from_rays(self, rays: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 2"]:
        """Where rays, given as (x / z, y / z), land on the photo."""
        x, y = rays[..., 0], rays[..., 1]
        if self.projection not in ("perspective", "orthographic"):
            shrink = self._ideal_over_perspective(np.maximum(np.hypot(x, y), 1e-12))
            x, y = x * shrink, y * shrink
        r2 = x * x + y * y
        gain = polyval(r2, (1.0, *self.radial)) / polyval(r2, (1.0, *self.radial_divisor))
        u, v = x * gain, y * gain
        if self.projection == "fisheye624":
            x, y, r2 = u, v, u * u + v * v
        (p1, p2), (s1, s2, s3, s4) = self.tangential, self.thin_prism
        u = u + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + s2 * r2)
        v = v + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + r2 * (s3 + s4 * r2)
        return np.stack([u * self.fx + self.cx, v * self.fy + self.cy], axis=-1)

    def ideal_camera(self, world_from_camera: Float[np.ndarray, "4 4"]) -> Camera:
        """The widest camera with this size and principal point, every pixel of which the photo covers.

        Raises ValueError when the distortion leaves no such camera.
        """
        zoom = _least_zoom(self) if self.distorts else 1.0
        return replace(self._as_camera(), fx=self.fx * zoom, fy=self.fy * zoom, world_from_camera=world_from_camera)

    def _ideal_over_perspective(self, radius: np.ndarray) -> np.ndarray:
        if self.projection == "fov":
            omega = max(abs(self.projection_terms[0]), 1e-6)
            return np.arctan(2 * radius * np.tan(omega / 2)) / (omega * radius)
        if self.projection == "division":
            return 2 / (1 + np.sqrt(1 - 4 * self.projection_terms[0] * radius**2))
        if self.projection == "eucm":
            alpha, beta = self.projection_terms
            return 1 / (alpha * np.sqrt(1 + beta * radius**2) + 1 - alpha)
        perspective_share = self.projection_terms[0] if self.projection == "dual" else 0.0
        return perspective_share + (1 - perspective_share) * np.arctan(radius) / radius

    def _as_camera(self) -> Camera:
        orthographic = self.projection == "orthographic"
        return Camera(self.width, self.height, self.fx, self.fy, self.cx, self.cy, np.eye(4), orthographic)


@lru_cache(maxsize=64)
def _least_zoom(lens: Lens) -> float:
    """Search with the forward model alone: calibrations often fold over near the corners, and have no inverse."""
    grid = np.stack(np.meshgrid(np.linspace(0, lens.width, 65), np.linspace(0, lens.height, 65)), axis=-1)
    rays = (grid - (lens.cx, lens.cy)) / (lens.fx, lens.fy)

    def is_covered(zoom: float) -> bool:
        with np.errstate(all="ignore"):
            pixels = lens.pixels_from_rays(rays / zoom)
            inside = (pixels >= -1e-6).all() and (pixels <= (lens.width + 1e-6, lens.height + 1e-6)).all()
            across, down = np.diff(pixels, axis=1)[:-1], np.diff(pixels, axis=0)[:, :-1]
            return bool(inside and (across[..., 0] * down[..., 1] > across[..., 1] * down[..., 0]).all())

    half_extent = max(lens.width / lens.fx, lens.height / lens.fy) / 2
    too_wide = max(half_extent / np.tan(np.radians(MAX_UNDISTORTED_FOV_DEG / 2)), 0.5)
    covered = 4 * max(too_wide, 1.0)
    if not is_covered(covered):
        raise ValueError("its distortion folds the image over, or its principal point lies outside the image")
    for _ in range(24):
        middle = (too_wide + covered) / 2
        too_wide, covered = (too_wide, middle) if is_covered(middle) else (middle, covered)
    return float(covered)
