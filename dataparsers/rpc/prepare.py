"""From a folder of satellite images to a scene folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dataparsers.framing import choose_frame
from dataparsers.prepare import check_image_size
from dataparsers.rpc.area import box_corners
from dataparsers.rpc.files import raster_files
from dataparsers.rpc.image import SatelliteImage
from dataparsers.rpc.site import Site
from dataparsers.rpc.tone import Darkroom
from dataparsers.rpc.view import SatelliteView
from dataparsers.survey import HELD_OUT, TRAINING, splits_from_indices
from geosplat.errors import InputError
from geosplat.lens import Lens
from geosplat.progress import say, stage
from geosplat.scene_folder import LeftOut, Original, Points, PreparedView, ViewWithPixels, write_scene

MAX_IMAGES = 200
_TOLERABLE_ERROR_PX = 0.25


@dataclass(frozen=True, eq=False)
class SatelliteScene:
    """All that is known before the working images are made."""

    site: Site
    training: tuple[SatelliteView, ...]
    held_out: tuple[SatelliteView, ...]
    left_out: tuple[LeftOut, ...]

    @classmethod
    def plan(
        cls,
        data: Path,
        max_size_px: int,
        train_indices: Sequence[int] | None = None,
        area: Sequence[float] | None = None,
        crs: str | None = None,
        bands: Sequence[int] | None = None,
    ) -> "SatelliteScene":
        check_image_size(max_size_px)
        if bands is not None and len(bands) not in (1, 3):
            raise InputError(f"--bands is {list(bands)}. Give one band for grey, or three for red, green and blue.")
        if crs is not None and area is None:
            raise InputError("--crs only says what the numbers of --area mean. Add --area, or remove --crs.")
        box = None if area is None else box_corners(area, crs)
        images, left_out = _open_images(data, bands)
        paths = [image.path for image in images]
        splits = splits_from_indices(paths, range(len(paths)) if train_indices is None else train_indices)
        training = [image for image in images if splits[image.path] == TRAINING]
        if len(training) < 2:
            raise InputError(
                f"{training[0].path} is the only image to train on, and heights need two or more. Add an image of the "
                f"same place from another direction{'' if len(images) == 1 else ' to --train-indices'}."
            )
        if not all(image.in_colour for image in training):
            training, images = ([replace(image, in_colour=False) for image in group] for group in (training, images))
        with stage("Aligning the satellite images"):
            site = Site.find(training, [image for image in images if splits[image.path] != TRAINING], box)

        def views(group: Sequence[SatelliteImage]) -> tuple[SatelliteView, ...]:
            points = site.alignment.points_enu
            return tuple(SatelliteView.plan(image, site.area, points, max_size_px) for image in group)

        return cls(site, views(site.alignment.images), views(site.held_out), (*left_out, *site.left_out))

    def write(self, folder: Path) -> None:
        """Say what was found, and write `folder` whole or not at all."""
        cameras = [view.camera for view in self.training]
        frame, account = choose_frame(cameras, self.site.alignment.points_enu, self.site.area.origin)
        found = (*self._findings(), account)
        for line in (*found, *(f"Left out {entry.path}: {entry.reason}." for entry in self.left_out)):
            say(line)

        def views(darkroom: Darkroom) -> Iterator[ViewWithPixels]:
            for group, splits in ((self.training, TRAINING), (self.held_out, HELD_OUT)):
                for view, name in zip(group, _names(group), strict=True):
                    rgb, valid = darkroom.develop(view)
                    prepared = PreparedView(name, frame.camera_in_scene(view.camera), splits, _original(view))
                    yield prepared, rgb, None if valid.all() else valid

        with stage("Resampling the satellite images"):
            darkroom = Darkroom(self.training)
            points_enu, colours = self._coloured_points(darkroom)
            points = Points(frame.scene_from_world(points_enu), colours)
            write_scene(folder, frame, views(darkroom), points, found, self.left_out)

    def _coloured_points(self, darkroom: Darkroom) -> tuple[np.ndarray, np.ndarray]:
        """The tie points that a training view shows."""
        points_enu = self.site.alignment.points_enu
        colours, painted = np.zeros((len(points_enu), 3), np.uint8), np.zeros(len(points_enu), bool)
        for view in self.training:
            pixels, depth = view.camera.project(points_enu)
            if len(new := np.flatnonzero(view.camera.contains(pixels, depth) & ~painted)):
                (rgb, valid), (columns, rows) = darkroom.develop(view), pixels[new].astype(int).T
                colours[new], painted[new] = rgb[rows, columns], valid[rows, columns]
        return points_enu[painted], colours[painted]

    def _findings(self) -> Iterator[str]:
        area, alignment, views = self.site.area, self.site.alignment, (*self.training, *self.held_out)
        east_m, north_m = np.ptp(area.outline, axis=0)
        yield f"Satellite images: {len(self.training)} to train on and {len(self.held_out)} held out."
        yield (
            f"Area: {east_m:,.0f} m east by {north_m:,.0f} m north, with ground from {area.heights_m[0]:,.0f} to "
            f"{area.heights_m[1]:,.0f} m above the ellipsoid."
        )
        yield (
            f"Pointing: shifts of up to {np.linalg.norm(alignment.shifts_px, axis=1).max():.2f} px took the median "
            f"error of {len(alignment.points_enu):,} tie points from {alignment.error_before_px:.2f} to "
            f"{alignment.error_after_px:.2f} px."
        )
        for view in views:
            camera, image = view.camera, view.image
            yield (
                f"{image.path.name}: {camera.width} x {camera.height} pixels of {1 / camera.fx:.2f} m, "
                f"{np.degrees(np.arccos(-camera.forward[2])):.1f}° from vertical, bands {list(image.bands)} as "
                f"{'red, green and blue' if image.in_colour else 'grey'}; camera error at most "
                f"{view.largest_error_px:.3f} px within {view.relief_m:.0f} m of the terrain."
            )
        if any(len(view.image.bands) > 1 and not view.image.in_colour for view in self.training):
            yield "For colour, train on multi-band images only, and name red, green and blue with --bands if need be."
        reduction = min(np.sqrt(abs(np.linalg.det(view.source_per_pixel))) for view in self.training)
        if reduction > 1.5:
            yield f"The images are reduced {reduction:.1f} times. For full detail, choose a smaller --area."
        if max(view.largest_error_px for view in views) > _TOLERABLE_ERROR_PX:
            yield "That camera error will blur tall things near the edges. A smaller --area lowers it."


def _open_images(data: Path, bands: Sequence[int] | None) -> tuple[list[SatelliteImage], list[LeftOut]]:
    remedy = "Point --data at a folder of two or more TIFF, JPEG 2000 or NITF images with RPCs, in tags or beside them"
    if not data.is_dir():
        raise InputError(f"{data} {'is not a folder' if data.exists() else 'does not exist'}. {remedy}.")
    paths = raster_files(data.absolute())
    if len(paths) > MAX_IMAGES:
        raise InputError(f"{data} has {len(paths):,} rasters, and the limit is {MAX_IMAGES}. Keep those of one site.")
    opened = {path: SatelliteImage.open(path, bands) for path in paths}
    if not any(opened.values()):
        raise InputError(f"{data} holds no image with an RPC. {remedy}; for aerial photos, use aerial-data.")
    left_out = [LeftOut(path, "it has no RPC") for path, image in opened.items() if not image]
    return [image for image in opened.values() if image], left_out


def _names(views: Sequence[SatelliteView]) -> list[str]:
    """The files' stems, all numbered if two are alike."""
    stems = [view.image.path.stem for view in views]
    distinct = len({stem.casefold() for stem in stems}) == len(stems)
    return stems if distinct else [f"{stem}_{number}" for number, stem in enumerate(stems)]


def _original(view: SatelliteView) -> Original:
    """No lens describes an RPC, so this one gives only the file's size and resolution."""
    image = view.image
    fx, fy = (np.linalg.norm(view.source_per_pixel, axis=1) * view.camera.fx).tolist()
    lens = Lens(image.width, image.height, fx, fy, image.width / 2, image.height / 2, "orthographic")
    return Original(image.path, lens)
