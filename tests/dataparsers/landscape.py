"""Textured hills with an exact height everywhere, and a push-broom satellite that photographs them."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import rasterio
from rasterio.rpc import RPC
from rasterio.windows import Window

from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import geodetic_from_enu

ORIGIN = EnuOrigin(-33.4, -70.6, 620.0)
_ORBIT_M = 500e3
_SKEW = 0.08


def height_m(east, north):
    return 0.1 * east + 9 * np.sin(east / 37) * np.cos(north / 45)


@cache
def _texture():
    rng = np.random.default_rng(0)
    layers = [
        cv2.GaussianBlur(rng.normal(size=(1200, 1200)).astype(np.float32), (0, 0), sigma) for sigma in (1.3, 4, 9)
    ]
    return sum(layer / layer.std() for layer in layers) / np.sqrt(3)


def brightness(origins, directions):
    """What rays see, with a mean of 0 and a deviation of 1. The texture has one sample for each metre."""
    points = origins - directions * (origins[..., 2:] / directions[..., 2:])
    points, slopes = points.astype(np.float32), (directions / directions[..., 2:]).astype(np.float32)
    for _ in range(5):
        points += slopes * (height_m(points[..., 0], points[..., 1]) - points[..., 2])[..., None]
    return cv2.remap(_texture(), points[..., 0] + 600, points[..., 1] + 600, cv2.INTER_LANCZOS4)


def seen_by(camera, world_from_scene=lambda points: points):
    pixels = camera.pixel_centres()
    near, far = (world_from_scene(camera.unproject(pixels, np.full(pixels.shape[:2], d))) for d in (0.0, 1.0))
    return brightness(near, far - near)


@dataclass(frozen=True)
class Satellite:
    """Its rays are parallel from row to row, and fan out along each row. Its rows are skewed against its track."""

    lean: tuple[float, float]
    size_px: int = 240
    pixel_m: float = 0.5
    heading_deg: float = 12.0
    centre: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def _axes(self):
        forward = np.array([*self.lean, -1.0]) / np.linalg.norm([*self.lean, 1.0])
        heading = np.radians(self.heading_deg)
        across = np.cross(forward, (np.sin(heading), np.cos(heading), 0))
        across /= np.linalg.norm(across)
        return across, np.cross(forward, across), forward

    def project(self, points):
        across, along, forward = ((points - self.centre) @ axis for axis in self._axes())
        pixels = np.stack([across * _ORBIT_M / (_ORBIT_M + forward) + _SKEW * along, along], axis=-1)
        return pixels / self.pixel_m + self.size_px / 2

    @cache  # noqa: B019
    def photograph(self):
        across, along, forward = self._axes()
        steps = (np.arange(self.size_px) + 0.5 - self.size_px / 2) * self.pixel_m
        x, y = steps[None, :, None], steps[:, None, None]
        offsets = (x - _SKEW * y) * across
        return brightness(offsets + y * along + self.centre, forward + offsets / _ORBIT_M)

    def rpc(self, corner_px=(0, 0), error_px=(0, 0), origin=ORIGIN, reach_m=1500):
        """Its range of heights is wide and off centre, as in real products."""
        points = np.random.default_rng(0).uniform((-reach_m, -reach_m, -100), (reach_m, reach_m, 700), (400, 3))
        ground = geodetic_from_enu(points + self.centre, origin)
        ground[:, 0] = np.unwrap(ground[:, 0], period=360)
        middle, scale = (ground.max(axis=0) + ground.min(axis=0)) / 2, np.ptp(ground, axis=0) / 2
        x, y, z = ((ground - middle) / scale).T
        terms = [x**0, x, y, z, x * y, x * z, y * z, x * x, y * y, z * z, x * y * z, x**3, x * y * y, x * z * z]
        terms += [x * x * y, y**3, y * z * z, x * x * z, y * y * z, z**3]
        columns, rows = np.linalg.lstsq(np.transpose(terms), self.project(points + self.centre) / 1000, None)[0].T
        one, (column, row) = np.eye(20)[0].tolist(), np.add(corner_px, error_px) - 0.5
        middle[0] = (middle[0] + 180) % 360 - 180
        place = {f"{name}_off": value for name, value in zip(("long", "lat", "height"), middle.tolist(), strict=True)}
        place |= {f"{name}_scale": value for name, value in zip(("long", "lat", "height"), scale.tolist(), strict=True)}
        return RPC(
            **place,
            **{"samp_off": column, "samp_scale": 1000, "samp_num_coeff": columns.tolist(), "samp_den_coeff": one},
            **{"line_off": row, "line_scale": 1000, "line_num_coeff": rows.tolist(), "line_den_coeff": one},
        )

    def save(self, path, levels=None, rpc=None, size_px=None, corner_px=(0, 0), descriptions=None, **profile):
        """12-bit levels by default. With `size_px`, the picture is a window in a larger, sparse file."""
        levels = (900 + 150 * self.photograph()[None]).astype(np.uint16) if levels is None else levels
        path.parent.mkdir(parents=True, exist_ok=True)
        size = size_px or self.size_px
        profile = {"driver": "GTiff", "count": len(levels), "dtype": levels.dtype, **profile}
        with rasterio.open(path, "w", width=size, height=size, rpcs=rpc or self.rpc(corner_px), **profile) as dataset:
            dataset.write(levels, window=Window(*corner_px, self.size_px, self.size_px))
            if descriptions:
                dataset.descriptions = descriptions
        return path
