"""Bringing a map's colours and heights to those of a reconstruction, where both show the same ground."""

import cv2
import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from geosplat.filling import pull_push
from geosplat.maps.warp import Weighted, unweighted, weighted

_MOST_SAMPLES = 20_000
_MOST_GAIN = 2.5
_RIDGE = 0.01
"""How firmly colours that the photos lack keep a plain gain per channel, as a share of the channels' variance."""
_FADE = 0.25
"""A correction falls to 1/e at this distance from the seen area, as a share of the area's width."""


def fit_colours(
    layer: Float[np.ndarray, "n 3"], photos: Float[np.ndarray, "n 3"], paired: bool
) -> Float[np.ndarray, "3 4"]:
    """The affine transform to the photos' colours. Unless samples are `paired`, it only matches their medians.

    The result does not depend on any gain or offset that the layer's channels have been given.
    """
    layer, photos = (samples[:: len(samples) // _MOST_SAMPLES + 1].astype(np.float64) for samples in (layer, photos))
    if not paired:
        gain = np.median(photos, axis=0) / np.maximum(np.median(layer, axis=0), 1e-3)
        return np.eye(3, 4) * np.clip(gain, 1 / _MOST_GAIN, _MOST_GAIN)[:, None]
    # Least squares would start in the grip of any vivid thing that only the map shows, so start from quartiles.
    (low, middle, high), quartiles = (np.percentile(samples, [25, 50, 75], axis=0) for samples in (layer, photos))
    mixing = np.diag(np.clip((quartiles[2] - quartiles[0]) / (high - low + 1e-6), 1 / _MOST_GAIN, _MOST_GAIN))
    offset = quartiles[1] - mixing @ middle
    for _ in range(10):
        error = np.linalg.norm(layer @ mixing.T + offset - photos, axis=1)
        trust = 1 / (1 + (error / (3 * np.median(error) + 1e-6)) ** 2) ** 2
        moments = np.cov(np.hstack([layer, photos]).T, aweights=trust) + 1e-8 * np.eye(6)
        variances = np.diag(moments)
        plain = np.diag(np.clip(np.sqrt(variances[3:] / variances[:3]), 1 / _MOST_GAIN, _MOST_GAIN))
        ridge = _RIDGE * np.diag(variances[:3])
        mixing = np.linalg.solve(moments[:3, :3] + ridge, moments[:3, 3:] + ridge @ plain).T
        offset = np.average(photos - layer @ mixing.T, axis=0, weights=trust)
    return np.column_stack([mixing, offset])


def fit_ground(
    gap_m: Float[np.ndarray, "h w"], known: Bool[np.ndarray, "h w"], tolerance_m: float
) -> tuple[float, Bool[np.ndarray, "h w"]]:
    """How far a reconstruction's ground lies above a DEM, and the pixels that show that ground.

    What stands on the ground lies above a bare-earth model, so the lowest common gap is the datum's, even in a town
    that is mostly roofs. The fit then allows a tilt, which GPS leaves in a small reconstruction.
    """
    pixels, gaps = np.argwhere(known), gap_m[known].astype(np.float64)
    design = np.column_stack([np.ones(len(gaps)), pixels - pixels.mean(axis=0)])
    stride = len(gaps) // _MOST_SAMPLES + 1
    rows, samples = design[::stride], gaps[::stride]
    plane = np.array([_lowest_mode(samples, tolerance_m), 0.0, 0.0])
    for width in np.repeat([3.0, 2.0, 1.5], 6) * tolerance_m:
        trusted = rows.T * np.maximum(1 - ((samples - rows @ plane) / width) ** 2, 0) ** 2
        plane += np.linalg.lstsq(trusted @ rows, trusted @ (samples - rows @ plane), rcond=None)[0]
    ground = np.zeros_like(known)
    ground[known] = np.abs(gaps - design @ plane) < tolerance_m
    return float(plane[0]), ground


def fading_correction(difference: Weighted, seen: Bool[np.ndarray, "h w"], sigma_px: float) -> np.ndarray:
    """A smooth image that follows `difference` where that is known, and falls to zero away from what was `seen`."""
    values, known = unweighted(difference)
    total = cv2.GaussianBlur(weighted(values, known), (0, 0), sigma_px, borderType=cv2.BORDER_CONSTANT)
    spread = pull_push(total[..., :-1] / np.maximum(total[..., -1:], 1e-6), known.astype(np.float32))
    distance_px = cv2.distanceTransform((~seen).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    return spread * np.exp(-distance_px / (_FADE * float(np.sqrt(seen.sum()))))[..., None]


def _lowest_mode(values: Float[np.ndarray, "n"], width: float) -> float:
    low, high = np.percentile(values, [1, 99]) + np.array([-width, width])
    counts, edges = np.histogram(values, int(min(4 * (high - low) / width, 10_000)), (low, high))
    density = gaussian_filter1d(counts.astype(float), 2, mode="constant")
    first = np.argmax((density == maximum_filter1d(density, 9)) & (density > 0.3 * density.max()))
    return float(edges[first : first + 2].mean())
