"""From a posed photo or panorama to its working views, each with its mask and labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from dataparsers.metadata.calibration import centred_lens
from dataparsers.street.labels import LabelFiles, nearest
from dataparsers.street.panorama import Panorama, covered, read_sphere
from dataparsers.survey import Photo
from dataparsers.working_image import WorkingImage
from geosplat.camera import Camera
from geosplat.capture import View
from geosplat.errors import InputError
from geosplat.lens import Lens
from geosplat.photos import fitted, read_header, read_mask, read_photo
from geosplat.scene_folder import Original
from geosplat.street_folder import Bearing, Shot
from geosplat.street_scene import ViewLabels

_TURNS_DEG = (0, 90, 180, 270)
_LEAST_COVERED = 0.1
"""A view that shows less than this share of its pixels, in a partial panorama, is not cut."""


@dataclass(frozen=True, eq=False)
class Picture:
    """A photo or panorama in east-north-up metres."""

    path: Path
    lens: Lens | None
    """For the photo as a viewer shows it. None for a panorama."""
    enu_from_camera: Float[np.ndarray, "4 4"]
    camera_height_m: float
    trains: bool
    square: bool = False
    """Whether to keep only its central square."""

    @property
    def position(self) -> Float[np.ndarray, "3"]:
        return self.enu_from_camera[:3, 3]

    @classmethod
    def of(cls, shot: Shot, position: Float[np.ndarray, "3"]) -> "Picture":
        lens = None
        if not shot.is_panorama:
            size = read_header(shot.path).size(exif_applied=True)
            lens = centred_lens(size, size[0] / 2 / float(np.tan(np.radians(shot.hfov_deg / 2))))
        return cls(shot.path, lens, shot.bearing.pose_at(position), shot.camera_height_m, shot.trains)


@dataclass(frozen=True, eq=False)
class Cut:
    """A working view in east-north-up metres. Its name is what is to follow its picture's."""

    view: View
    labels: ViewLabels
    original: Original


def cut_views(picture: Picture, files: LabelFiles, max_size_px: int) -> list[Cut]:
    if picture.lens is None:
        return list(_cut_panorama(picture, files, max_size_px))
    return [_cut_photo(picture, picture.lens, files, max_size_px)]


def _cut_photo(picture: Picture, lens: Lens, files: LabelFiles, max_size_px: int) -> Cut:
    if picture.square:
        max_size_px = round(max_size_px * max(lens.width, lens.height) / min(lens.width, lens.height))
    photo = Photo(picture.path, lens, picture.enu_from_camera, mask_path=files.mask, exif_applied=True)
    image = WorkingImage.plan(photo, max_size_px)
    camera, (rgb, mask) = image.camera, image.pixels()
    window: tuple[slice, slice] = np.s_[:, :]
    if picture.square:
        side = min(camera.width, camera.height)
        left, top = (camera.width - side) // 2, (camera.height - side) // 2
        window = np.s_[top : top + side, left : left + side]
        camera = replace(camera, width=side, height=side, cx=camera.cx - left, cy=camera.cy - top)

    def resample(layer: np.ndarray) -> np.ndarray:
        return np.rot90(nearest(layer, image.unturned.width, image.unturned.height), image.original.quarter_turns)[
            window
        ]

    view = View("", camera, np.array(rgb[window]), None if mask is None else np.array(mask[window]))
    return Cut(view, _labels(*files.read((lens.width, lens.height)), resample), image.original)


def _cut_panorama(picture: Picture, files: LabelFiles, max_size_px: int) -> Iterator[Cut]:
    """Level 90° views, the first along the panorama's heading."""
    width, height = read_header(picture.path).size(exif_applied=True)
    if (crop := read_sphere(picture.path).crop) is None:
        if width < 2 * height - 2:
            raise InputError(
                f"{picture.path} is {width} x {height} pixels, too tall for an equirectangular panorama. Stitch it "
                "again at 2:1, or give the photo's real hfov."
            )
        band = min(2 * height / width, 1.0)
        crop = 0.0, (1 - band) / 2, 1.0, band
    panorama = Panorama(picture.enu_from_camera[:3, :3], crop)
    side = max(min(max_size_px, round(width / crop[2] / 4)), 1)
    # Between the sharpness that a view has at its middle (π sides to the circle) and at its edges (2π).
    size = fitted((width, height), round(4 * side * crop[2] * max(1, height / width)))
    rgb, mask = read_photo(picture.path, size, exif_applied=True)
    if files.mask:
        mask = read_mask(files.mask, size) & (True if mask is None else mask)
    ranges_m, sky = files.read((width, height))
    heading_deg = Bearing.of(panorama.enu_from_camera).heading_deg
    lens = centred_lens((side, side), side / 2)

    def cut(turn_deg: int) -> Cut:
        camera = lens.ideal_camera(Bearing(heading_deg + turn_deg).pose_at(picture.position))
        shares = panorama.shares(camera)

        def resample(layer: np.ndarray) -> np.ndarray:
            return panorama.sample(layer, shares, smooth=False)

        usable = covered(shares) & (True if mask is None else resample(mask.astype(np.uint8)) > 0)
        colours = panorama.sample(rgb, shares, smooth=True) * covered(shares)[..., None]
        labels = _labels(ranges_m, sky, resample)
        if labels.depth is not None:
            labels = replace(labels, depth=np.where(usable, labels.depth * _cosines(camera), np.float32("nan")))
        view = View(f"_{turn_deg:03d}", camera, colours, None if usable.all() else usable)
        return Cut(view, labels, Original(picture.path, lens, exif_applied=True))

    cuts = [found for found in map(cut, _TURNS_DEG) if found.view.usable.mean() >= _LEAST_COVERED]
    if not cuts:
        raise InputError(f"{picture.path} shows too little round the horizon. Check its mask, or leave it out.")
    yield from cuts


def _labels(
    depth_m: np.ndarray | None, sky: np.ndarray | None, resample: Callable[[np.ndarray], np.ndarray]
) -> ViewLabels:
    depth_m = None if depth_m is None else np.array(resample(depth_m))
    sky = None if sky is None else resample(sky.astype(np.uint8)) > 0
    if depth_m is not None and sky is not None:
        depth_m[sky] = np.nan
    return ViewLabels(depth_m, sky)


def _cosines(camera: Camera) -> Float[np.ndarray, "height width"]:
    return (camera.directions(camera.pixel_centres()) @ camera.forward).astype(np.float32)
