"""From a photo and its lens to an upright, undistorted image of the working size, and the camera that takes it."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image

from dataparsers.survey import Photo
from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.lens import Lens
from geosplat.photos import check_whole, fitted, read_header, read_mask, read_photo, same_shape
from geosplat.scene_folder import Original

_REMAP_ROWS = 256


@dataclass(frozen=True, eq=False)
class WorkingImage:
    """The plan for one image. Making it reads headers only, so that most faults show before any decoding."""

    photo: Photo
    original: Original
    unturned: Camera
    """The ideal camera at the working size, in the world frame, before the image is turned upright."""

    @classmethod
    def plan(cls, photo: Photo, max_size_px: int) -> "WorkingImage":
        check_whole(photo.path)
        original = _match_lens_to_photo(photo)
        lens = original.lens
        full_size = lens.width, lens.height
        if photo.mask_path and not same_shape(mask_size := read_header(photo.mask_path).stored_size, full_size):
            raise InputError(
                f"{photo.mask_path} is {mask_size[0]} x {mask_size[1]} pixels, but the camera of {photo.path.name} is "
                f"{lens.width} x {lens.height}. Make the mask again in that shape."
            )
        try:
            camera = lens.ideal_camera(photo.world_from_camera)
        except ValueError as error:
            raise InputError(
                f"{photo.path} cannot be undistorted: {error}. Check its camera model and coefficients."
            ) from error
        return cls(photo, original, camera.resized(*fitted(full_size, max_size_px)))

    @property
    def camera(self) -> Camera:
        """The camera of the finished image, in the world frame."""
        camera = self.unturned
        for _ in range(self.original.quarter_turns):
            camera = _turned_anticlockwise(camera)
        return camera

    def pixels(self) -> tuple[UInt8[np.ndarray, "height width 3"], Bool[np.ndarray, "height width"] | None]:
        """The image, and its mask unless every pixel is usable."""
        lens, camera = self.original.lens, self.unturned
        size = camera.width, camera.height
        # Either way a JPEG is decoded at twice the working size or more.
        decoded_size, margin = (fitted((lens.width, lens.height), 2 * max(size)), 1) if lens.distorts else (size, 2)
        rgb, mask = read_photo(self.photo.path, decoded_size, self.original.exif_applied, margin)
        if self.photo.mask_path:
            given = read_mask(self.photo.mask_path, decoded_size)
            mask = given if mask is None else mask & given
        if lens.distorts:
            rgb, mask = _undistorted(rgb, mask, lens.resized(*decoded_size), camera)
        if mask is not None and not mask.any():
            raise InputError(
                f"{self.photo.mask_path or self.photo.path} hides the whole photo. Black or transparent pixels are "
                "ignored: invert the mask, or leave the photo out."
            )
        turns = self.original.quarter_turns
        return np.rot90(rgb, turns), None if mask is None or mask.all() else np.rot90(mask, turns)


def _match_lens_to_photo(photo: Photo) -> Original:
    """Where the lens has the photo's shape only with the EXIF turn taken the other way, the shape decides."""
    header, lens = read_header(photo.path), photo.lens
    for exif_applied in (photo.exif_applied, not photo.exif_applied):
        if same_shape(size := header.size(exif_applied), (lens.width, lens.height)):
            turns = 0 if exif_applied else header.quarter_turns_to_upright
            return Original(photo.path, lens.resized(*size), exif_applied, turns)
    raise InputError(
        f"{photo.path} is {header.stored_size[0]} x {header.stored_size[1]} pixels, but its camera is {lens.width} x "
        f"{lens.height}, which is another shape. Use the uncropped, unturned photo, or correct the camera."
    )


def _turned_anticlockwise(camera: Camera) -> Camera:
    """The camera of `np.rot90(image)`."""
    pose = camera.world_from_camera[:, [1, 0, 2, 3]] * (1, -1, 1, 1)
    return replace(
        camera,
        width=camera.height,
        height=camera.width,
        fx=camera.fy,
        fy=camera.fx,
        cx=camera.cy,
        cy=camera.width - camera.cx,
        world_from_camera=pose,
    )


def _undistorted(
    rgb: np.ndarray, mask: np.ndarray | None, lens: Lens, camera: Camera
) -> tuple[np.ndarray, np.ndarray | None]:
    """Remapping does not filter, so remap onto a grid as fine as the source, and then reduce."""
    size = camera.width, camera.height
    fineness = float(np.clip(lens.fx / camera.fx, 1, 4))
    fine = camera.resized(round(camera.width * fineness), round(camera.height * fineness))
    source = np.empty((fine.height, fine.width, 2), np.float32)
    ray_x = ((np.arange(fine.width) + 0.5 - fine.cx) / fine.fx).astype(np.float32)
    ray_y = ((np.arange(fine.height) + 0.5 - fine.cy) / fine.fy).astype(np.float32)
    for top in range(0, fine.height, _REMAP_ROWS):
        rays = np.stack(np.meshgrid(ray_x, ray_y[top : top + _REMAP_ROWS]), axis=-1)
        # OpenCV puts the first pixel's centre at zero.
        source[top : top + _REMAP_ROWS] = lens.pixels_from_rays(rays) - 0.5

    def resampled(pixels: np.ndarray, interpolation: int, reduction: Image.Resampling) -> np.ndarray:
        remapped = cv2.remap(pixels, source[..., 0], source[..., 1], interpolation, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(Image.fromarray(remapped).resize(size, reduction))

    if mask is not None:
        mask = resampled(mask * np.uint8(255), cv2.INTER_LINEAR, Image.Resampling.BILINEAR) == 255
    return resampled(rgb, cv2.INTER_CUBIC, Image.Resampling.LANCZOS), mask
