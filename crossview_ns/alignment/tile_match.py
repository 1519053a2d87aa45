"""How well the street in a station's photos matches the tile, for each change of pose."""

import cv2
import numpy as np
from jaxtyping import Float

from crossview_ns.alignment.lattice import TURN_STEP, Lattice, square_of_offsets
from crossview_ns.priors.lanes import ground_view
from crossview_ns.priors.shots import sample
from crossview_ns.priors.station import Station
from crossview_ns.priors.terrain import Terrain

_SUPERSAMPLING = 3
_DARKEST = 0.04
_REACH_HEIGHTS = 9.0
_BAND_M = (0.2, 0.6)
_FULL_CONTRAST = 0.05


def tile_correlation(station: Station, terrain: Terrain, lattice: Lattice) -> Float[np.ndarray, " changes"]:
    """The correlation of detail at each change."""
    step_m, reach_m = lattice.step_m, _REACH_HEIGHTS * station.height_m
    radius = int(reach_m / step_m)
    fine = square_of_offsets(_SUPERSAMPLING * radius + 1, step_m / _SUPERSAMPLING)
    rgb, seen = ground_view(station, fine, 518)
    size = (2 * radius + 1,) * 2
    rgb, share = (cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in (rgb, seen.astype(np.float32)))
    # The farther the ground, the more it is blurred, and the likelier hidden.
    distance = np.linalg.norm(square_of_offsets(radius, step_m), axis=-1) / reach_m
    weight = ((share > 0.99) * np.maximum(1 - distance**2, 0) ** 2).astype(np.float32)
    if not weight.any():
        return np.zeros(len(lattice.changes))
    own = _detail(rgb, share > 0.99, step_m) * weight[..., None]

    pixels = terrain.pixels(square_of_offsets(radius + lattice.steps, step_m) + station.position[:2])
    imaged = sample(np.pad(terrain.imaged, 1).view(np.uint8), pixels + 1) > 0
    tile = _detail(sample(terrain.rgb, pixels), imaged, step_m)
    power, own_power = (tile**2).sum(axis=-1), (own**2).sum(axis=-1)[weight > 0] @ (1 / weight[weight > 0])
    scores = []
    for turn in lattice.turn_steps * np.degrees(TURN_STEP):
        matrix = cv2.getRotationMatrix2D((radius, radius), -turn, 1)
        product = cv2.matchTemplate(tile, cv2.warpAffine(own, matrix, size), cv2.TM_CCORR)
        norm = cv2.matchTemplate(power, cv2.warpAffine(weight, matrix, size), cv2.TM_CCORR)
        scores.append(
            product / np.sqrt((np.maximum(norm, 0) + 0.02 * weight.sum()) * (own_power + 0.02 * weight.sum()))
        )
    return np.ravel(scores)


def _detail(rgb: np.ndarray, valid: np.ndarray, pixel_m: float) -> np.ndarray:
    """Local contrast in brightness and hue, limited so that no shadow outvotes the rest."""
    red, green, blue = cv2.split(np.log(rgb + np.float32(_DARKEST)))
    channels = np.dstack([(red + green + blue) / 3, (red - green) * 2, ((red + green) / 2 - blue) * 2])
    mask = valid.astype(np.float32)[..., None]

    def mean(sigma_m: float) -> np.ndarray:
        total = cv2.GaussianBlur(np.dstack([channels * mask, mask]), (0, 0), sigma_m / pixel_m)
        return total[..., :3] / (total[..., 3:] + 1e-6)

    return np.tanh((mean(_BAND_M[0]) - mean(_BAND_M[1])) / _FULL_CONTRAST) * mask
