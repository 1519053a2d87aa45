"""Equirectangular panoramas: what their Photo Sphere tags say, and where perspective views lie in them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from dataparsers.metadata.tags import parse_numbers
from geosplat.camera import Camera
from geosplat.photos import opened

_PROPERTY = re.compile(rb"""GPano:(\w+)\s*(?:=\s*["']|>)([^"'<]+)""")
_POSE = {"heading": "PoseHeadingDegrees", "pitch": "PosePitchDegrees", "roll": "PoseRollDegrees"}
_CROP = (
    "CroppedAreaLeftPixels",
    "CroppedAreaTopPixels",
    "CroppedAreaImageWidthPixels",
    "CroppedAreaImageHeightPixels",
    "FullPanoWidthPixels",
    "FullPanoHeightPixels",
)


@dataclass(frozen=True)
class Sphere:
    """A file's Photo Sphere (GPano) tags."""

    is_declared: bool
    pose_deg: Mapping[str, float]
    """The heading, pitch and roll of the whole sphere's middle, as far as they are stated."""
    crop: tuple[float, float, float, float] | None
    """The picture's left, top, width and height, as shares of the whole sphere's."""


def read_sphere(path: Path) -> Sphere:
    with opened(path) as image:
        packet = image.info.get("xmp") or b""
    found = _PROPERTY.findall(packet.encode() if isinstance(packet, str) else packet)
    tags = {name.decode(): text.decode(errors="replace").strip() for name, text in found if text.strip()}
    numbers = {name: values[0] for name, text in tags.items() if len(values := parse_numbers(text)) == 1}
    crop = None
    if numbers.keys() >= set(_CROP) and min(numbers[name] for name in _CROP[2:]) > 0:
        left, top, width, height, full_width, full_height = (numbers[name] for name in _CROP)
        crop = left / full_width, top / full_height, width / full_width, height / full_height
    pose_deg = {angle: numbers[name] for angle, name in _POSE.items() if name in numbers}
    return Sphere(tags.get("ProjectionType", "").lower() == "equirectangular", pose_deg, crop)


@dataclass(frozen=True, eq=False)
class Panorama:
    """How a picture lies on the sphere."""

    enu_from_camera: Float[np.ndarray, "3 3"]
    """For a camera that looks at the whole sphere's middle."""
    crop: tuple[float, float, float, float]

    def shares(self, camera: Camera) -> Float[np.ndarray, "height width 2"]:
        """Where an east-north-up camera's pixels lie in the picture, from 0 to 1 across and down."""
        x, y, z = np.moveaxis(camera.directions(camera.pixel_centres()) @ self.enu_from_camera, -1, 0)
        left, top, width, height = self.crop
        across = (np.arctan2(x, z) / (2 * np.pi) + 0.5 - left) % 1 / width
        return np.dstack([across, (np.arcsin(np.clip(y, -1, 1)) / np.pi + 0.5 - top) / height])

    def sample(self, picture: np.ndarray, shares: Float[np.ndarray, "height width 2"], smooth: bool) -> np.ndarray:
        """The picture's values at these places: interpolated, or the nearest."""
        # Only a full circle joins up, and only from side to side.
        padded = cv2.copyMakeBorder(picture, 0, 0, 2, 2, cv2.BORDER_WRAP if self.crop[2] >= 1 else cv2.BORDER_REPLICATE)
        pixels = (shares * picture.shape[1::-1] + (1.5, -0.5)).astype(np.float32)
        interpolation = cv2.INTER_CUBIC if smooth else cv2.INTER_NEAREST
        return cv2.remap(padded, pixels[..., 0], pixels[..., 1], interpolation, borderMode=cv2.BORDER_REPLICATE)


def covered(shares: Float[np.ndarray, "height width 2"]) -> np.ndarray:
    return ((shares >= 0) & (shares <= 1)).all(axis=-1)
