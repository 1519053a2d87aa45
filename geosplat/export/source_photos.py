"""The pixels behind a training view: its original photo where that can be had, and else its working image."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from geosplat.camera import Camera
from geosplat.capture import View
from geosplat.errors import InputError
from geosplat.export.reconstruction import Reconstruction
from geosplat.lens import Lens
from geosplat.photos import fitted, read_header, read_photo, same_shape
from geosplat.scene_folder import Original

_LONGEST_SIDE_PX = 32_000
"""OpenCV remaps no larger image."""
_LEAST_LIKENESS = 0.8


@dataclass(frozen=True, eq=False)
class SourcePhoto:
    camera: Camera
    """The working camera, in whose pixel coordinates the photo is addressed."""
    rgb: UInt8[np.ndarray, "height width 3"]
    lens: Lens | None = None
    """That of `rgb`, unless it is a working image."""
    quarter_turns: int = 0

    @classmethod
    def working(cls, view: View, zoom: float) -> "SourcePhoto":
        """`zoom` is the detail wanted, relative to the working image's."""
        size = view.camera.width, view.camera.height
        return cls(
            view.camera, cv2.resize(view.rgb, fitted(size, round(zoom * max(size))), interpolation=cv2.INTER_AREA)
        )

    @classmethod
    def original(cls, view: View, original: Original, zoom: float) -> "SourcePhoto":
        """Raises `InputError` if the file is gone, or is no longer the photo that was trained on."""
        lens = original.lens
        full_size = lens.width, lens.height
        if same_shape(read_header(original.path).size(original.exif_applied), full_size):
            long_side_px = max(full_size) * zoom / _fineness(view.camera, original)
            size = fitted(full_size, min(round(long_side_px), _LONGEST_SIDE_PX))
            rgb = read_photo(original.path, size, original.exif_applied)[0]
            photo = cls(view.camera, rgb, lens.resized(*size), original.quarter_turns)
            if photo._looks_like(view):
                return photo
        raise InputError(f"{original.path} is no longer the photo that was trained on.")

    def colours(self, pixels: Float[np.ndarray, "rows columns 2"]) -> UInt8[np.ndarray, "rows columns 3"]:
        camera = self.camera
        if self.lens is None:
            source = pixels * np.float32(self.rgb.shape[1::-1] / np.array([camera.width, camera.height]))
        else:
            x, y = (pixels[..., 0] - camera.cx) / camera.fx, (pixels[..., 1] - camera.cy) / camera.fy
            for _ in range(self.quarter_turns):
                x, y = -y, x
            source = self.lens.pixels_from_rays(np.stack([x, y], axis=-1))
        return sampled(self.rgb, source, cv2.INTER_CUBIC)

    def _looks_like(self, view: View) -> bool:
        """Cameras reuse file names, so a memory card's path may since have come to hold another flight."""
        own, working = self.colours(view.camera.pixel_centres(2)), view.rgb[::2, ::2]
        a, b = (cv2.blur(image * view.usable[::2, ::2, None], (5, 5)).astype(float).ravel() for image in (own, working))
        return bool(np.abs(a - b).mean() < 3 or np.corrcoef(a, b)[0, 1] > _LEAST_LIKENESS)


def sampled(image: np.ndarray, pixels: Float[np.ndarray, "rows columns 2"], interpolation: int) -> np.ndarray:
    """An image at pixel coordinates that start at its corner."""
    # OpenCV puts the first pixel's centre at zero.
    x, y = ((pixels[..., axis] - 0.5).astype(np.float32, copy=False) for axis in (0, 1))
    return cv2.remap(image, x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)


def original_of(reconstruction: Reconstruction, index: int) -> Original | None:
    """A training view's photo. Satellite images have none that a lens describes."""
    original = reconstruction.scene.split("train")[index].original if reconstruction.scene else None
    return original if original and original.lens.projection != "orthographic" else None


def fineness(reconstruction: Reconstruction, index: int) -> float:
    """How many of a training view's source pixels lie along one of its working pixels."""
    original = original_of(reconstruction, index)
    return _fineness(reconstruction.cameras[index], original) if original and original.path.is_file() else 1.0


def _fineness(camera: Camera, original: Original) -> float:
    return float(np.sqrt(original.lens.fx * original.lens.fy / (camera.fx * camera.fy)))
