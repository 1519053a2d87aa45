"""The report's raster pictures."""

import base64
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from geosplat.capture import View
from geosplat.gaussians import Gaussians
from geosplat.render import render

PICTURE_PX = 512
EMPTY_RGB = (228, 231, 235)
"""Where the model has nothing."""
DEPTH_COLOURS = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_TURBO)[::-1, 0, ::-1]
"""From near to far."""


def fitted(width: int, height: int) -> tuple[int, int]:
    """A picture's size in the report. None is enlarged."""
    zoom = min(1.0, PICTURE_PX / max(width, height))
    return max(1, round(width * zoom)), max(1, round(height * zoom))


def data_url(rgb: UInt8[np.ndarray, "height width 3"], lossless: bool = False) -> str:
    small = cv2.resize(rgb, fitted(rgb.shape[1], rgb.shape[0]), interpolation=cv2.INTER_AREA)
    kind, options = ("png", []) if lossless else ("jpeg", [cv2.IMWRITE_JPEG_QUALITY, 85])
    encoded = cv2.imencode(f".{kind}", cv2.cvtColor(small, cv2.COLOR_RGB2BGR), options)[1]
    return f"data:image/{kind};base64,{base64.b64encode(encoded.tobytes()).decode()}"


@dataclass(frozen=True)
class DepthMap:
    """A training photo, and the model's depth from its camera."""

    photo_url: str
    depth_url: str
    limits: tuple[float, float] | None
    """The depths at the ends of the colour scale, in world units. None if the camera sees nothing."""

    @classmethod
    def of(cls, view: View, gaussians: Gaussians, scale: float) -> "DepthMap":
        rendering = render(gaussians, view.camera.resized(*fitted(view.camera.width, view.camera.height)), sh_degree=0)
        drawn = rendering.alpha.numpy(force=True) > 0.5
        colours, limits = np.full((*drawn.shape, 3), EMPTY_RGB, np.uint8), None
        if drawn.any():
            depth = rendering.depth.numpy(force=True)[drawn] / scale
            near, far = np.percentile(depth[:: len(depth) // 10_000 + 1], (1, 99))
            colours[drawn], limits = _depth_colours(depth, near, far), (float(near), float(far))
        return cls(data_url(view.rgb), data_url(colours), limits)


def _depth_colours(depth: Float[np.ndarray, "n"], near: float, far: float) -> UInt8[np.ndarray, "n 3"]:
    """Even in inverse depth, so that a horizon does not take the whole scale."""
    share = (1 / near - 1 / depth) / max(1 / near - 1 / far, 1e-6 / near)
    return DEPTH_COLOURS[(255 * share.clip(0, 1)).astype(np.uint8)]
