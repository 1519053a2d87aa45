"""The rational polynomial camera."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import geodetic_from_enu

_TERMS = "1 x y z xy xz yz xx yy zz xyz xxx xyy xzz xxy yyy yzz xxz yyz zzz"
"""In the order of RPC00B, where x is longitude, y latitude and z height."""
_POWERS = np.array([[term.count(axis) for axis in "xyz"] for term in _TERMS.split()])
_NEWTON_STEPS = 6


@dataclass(frozen=True, eq=False)
class Rpc:
    """Maps (longitude, latitude, ellipsoidal height) to pixel coordinates that start at the image's corner."""

    ground_offset: Float[np.ndarray, "3"]
    ground_scale: Float[np.ndarray, "3"]
    pixel_offset: Float[np.ndarray, "2"]
    pixel_scale: Float[np.ndarray, "2"]
    coefficients: Float[np.ndarray, "4 20"]
    """The numerators of column and row, and then their denominators."""

    @property
    def heights_m(self) -> tuple[float, float]:
        """The range for which the model was fitted. The ground lies somewhere in it."""
        middle, reach = float(self.ground_offset[2]), abs(float(self.ground_scale[2]))
        return middle - reach, middle + reach

    def shifted(self, shift_px: Float[np.ndarray, "2"]) -> "Rpc":
        return replace(self, pixel_offset=self.pixel_offset + shift_px)

    def project(self, geodetic: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 2"]:
        offsets = geodetic - self.ground_offset
        offsets[..., 0] -= 360 * np.rint(offsets[..., 0] / 360)
        return self._pixels(offsets / self.ground_scale)

    def locate(self, pixels: Float[np.ndarray, "n 2"], height_m: float) -> Float[np.ndarray, "n 3"]:
        """The geodetic points that these pixels show at this height. Raises LinAlgError if the model is singular."""
        ground = np.zeros((len(pixels), 3))
        ground[:, 2] = (height_m - self.ground_offset[2]) / self.ground_scale[2]
        for _ in range(_NEWTON_STEPS):
            here = self._pixels(ground)
            slopes = np.stack([self._pixels(ground + step) - here for step in 1e-6 * np.eye(3)[:2]], axis=-1) / 1e-6
            ground[:, :2] += np.linalg.solve(slopes, (pixels - here)[..., None])[..., 0]
        return ground * self.ground_scale + self.ground_offset

    def project_enu(self, points: Float[np.ndarray, "*n 3"], origin: EnuOrigin) -> Float[np.ndarray, "*n 2"]:
        return self.project(geodetic_from_enu(points, origin))

    def jacobian_enu(self, points: Float[np.ndarray, "*n 3"], origin: EnuOrigin) -> Float[np.ndarray, "*n 2 3"]:
        """Pixels per metre east, north and up."""
        pixels = self.project_enu(points[..., None, :] + np.eye(4, 3), origin)
        return np.swapaxes(pixels[..., :3, :] - pixels[..., 3:, :], -1, -2)

    def line_of_sight(self, point: Float[np.ndarray, "3"], origin: EnuOrigin) -> Float[np.ndarray, "3"]:
        """The unit vector from the satellite to a point, both in east-north-up."""
        direction = np.cross(*self.jacobian_enu(point, origin))
        return direction / -np.copysign(np.linalg.norm(direction), direction[2])

    def _pixels(self, ground: np.ndarray) -> np.ndarray:
        powers = np.stack([np.ones_like(ground), ground, ground * ground, ground * ground * ground], axis=-1)
        terms = powers[..., 0, _POWERS[:, 0]] * powers[..., 1, _POWERS[:, 1]] * powers[..., 2, _POWERS[:, 2]]
        sums = terms @ self.coefficients.T
        return sums[..., :2] / sums[..., 2:] * self.pixel_scale + self.pixel_offset
