"""Which pixels show the sky: by a segmenter, or from their colour, smoothness and direction."""

from collections.abc import Callable, Mapping, Sequence

import cv2
import numpy as np
import torch
from jaxtyping import Bool, UInt8
from PIL import Image
from scipy.ndimage import gaussian_filter

from crossview_ns.priors.shots import Shot, resized_mask
from geosplat.errors import ModelUnavailableError
from geosplat.pretrained import find_model

SkySegmenter = Callable[[UInt8[np.ndarray, "h w 3"]], Bool[np.ndarray, "h w"]]

_LOWEST_SLOPE = -0.02
_SMOOTH_LEVELS = 16.0
"""The greatest range of levels in 3 x 3 pixels of sky, in a photo of 512 pixels."""


def load_sky_segmenter(name: str, device: torch.device | str = "cpu") -> SkySegmenter:
    """A transformers semantic segmenter with a class named "sky", such as SegFormer on ADE20K or Cityscapes."""
    from transformers import AutoImageProcessor, AutoModelForSemanticSegmentation

    model = find_model(name)
    labels = [int(key) for key, label in model.config.get("id2label", {}).items() if label.strip().lower() == "sky"]
    if not labels:
        raise ModelUnavailableError(
            f'{name} has no class named "sky". Choose a semantic segmenter trained on ADE20K or Cityscapes.'
        )
    model.mention_licence()
    network = model.load_network(AutoModelForSemanticSegmentation, device)
    processor = model.load_processor(AutoImageProcessor)

    @torch.inference_mode()
    def segment(rgb: np.ndarray) -> np.ndarray:
        logits = network(**processor(images=Image.fromarray(rgb), return_tensors="pt").to(device)).logits
        others = logits.index_fill(1, torch.tensor(labels, device=logits.device), -torch.inf)
        margin = (logits[:, labels].amax(dim=1) - others.amax(dim=1))[0].numpy(force=True)
        return cv2.resize(margin, rgb.shape[1::-1]) > 0

    return segment


def skies_of(
    shots: Sequence[Shot], known: Mapping[str, np.ndarray], segmenter: SkySegmenter | None
) -> list[Bool[np.ndarray, "_h _w"]]:
    def sky(shot: Shot) -> np.ndarray:
        if shot.view.name in known:
            return resized_mask(known[shot.view.name], (shot.view.camera.width, shot.view.camera.height))
        return segmenter(shot.view.rgb) if segmenter else find_sky(shot)

    return [sky(shot) for shot in shots]


def find_sky(shot: Shot) -> Bool[np.ndarray, "h w"]:
    """Smooth regions above the horizon, bright and not warm in colour, that nothing solid hangs over."""
    rgb, window = shot.view.rgb, np.ones((3, 3), np.uint8)
    above = (shot.slope > _LOWEST_SLOPE) & shot.view.usable
    red, green, blue = (channel.astype(np.int16) for channel in cv2.split(rgb))
    # Clouds are about as blue as the sky between them, so in that channel the sky is smooth in any weather.
    roughness = cv2.morphologyEx(blue, cv2.MORPH_GRADIENT, window)
    tolerance = _SMOOTH_LEVELS * np.sqrt(max(512 / max(rgb.shape), 1))
    plausible = above & (blue > red - 14) & (blue > green - 10) & (blue > 0.55 * np.percentile(blue[::4, ::4], 99))
    smooth = cv2.morphologyEx((plausible & (roughness < tolerance)).view(np.uint8), cv2.MORPH_OPEN, window)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(smooth, connectivity=4)
    top = np.argmax(shot.view.usable, axis=0)
    columns = np.arange(len(top))
    opening = np.bincount(labels[np.minimum(top + 1, len(rgb) - 1), columns], minlength=count)
    area = stats[:, cv2.CC_STAT_AREA]
    seeds = (opening > 0) & (area > 0.002 * above.size)
    seeds[0] = False
    if not seeds.any():
        return np.zeros_like(above)
    # A pale wall may reach the top too, but the sky is the brightest thing in blue.
    brightness = np.bincount(labels.ravel(), blue.ravel(), count) / np.maximum(area, 1)
    seeds &= brightness > 0.8 * brightness[seeds].max()
    sky = seeds[labels]
    return _grown(rgb, sky, plausible)


def _grown(rgb: np.ndarray, sky: np.ndarray, plausible: np.ndarray) -> np.ndarray:
    """Add the pixels of the sky's colours that are joined to it: the edges of clouds, and gaps between things."""
    red, green, blue = (channel.astype(np.int32) for channel in cv2.split(rgb))
    bins = (blue // 8 * 32 + np.clip((blue - red) // 4 + 8, 0, 31)) * 32 + np.clip((blue - green) // 3 + 8, 0, 31)
    edge = cv2.dilate(sky.view(np.uint8), np.ones((7, 7), np.uint8)) > 0
    inside, outside = (
        gaussian_filter(np.bincount(bins[mask], minlength=32**3).reshape(32, 32, 32).astype(np.float32), 0.7).ravel()
        for mask in (sky, ~edge)
    )
    likely = cv2.blur((inside / (inside + outside + 1e-3))[bins], (3, 3)) > 0.5
    count, labels = cv2.connectedComponents((sky | (likely & plausible)).view(np.uint8), connectivity=4)
    joined = np.bincount(labels[sky], minlength=count) > 0
    # Whatever does not stand on the ground, such as a dark cloud, is sky too.
    _, solids = cv2.connectedComponents((~joined[labels]).view(np.uint8), connectivity=8)
    standing = np.zeros(solids.max() + 1, bool)
    standing[solids[-1]] = True
    for side in (solids[0], solids[:, 0], solids[:, -1]):
        standing[side] |= np.bincount(solids.ravel())[side] > 0.01 * solids.size
    standing[0] = False
    return ~standing[solids]
