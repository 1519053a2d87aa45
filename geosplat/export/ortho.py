"""The true orthophoto: each point of the top surface, in the colour of the photo that saw it most nearly from above.

Photos are visited one at a time and the map's blocks wait on disk, so memory holds one photo and one block.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from rasterio.windows import Window

from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.export import selection
from geosplat.export.colours import plain_colours
from geosplat.export.options import ExportOptions
from geosplat.export.raster import NO_ORIGIN, RasterGrid, map_written
from geosplat.export.reconstruction import Reconstruction
from geosplat.export.sight import Sight, Thumbnail, inwardness
from geosplat.export.site import plan_map
from geosplat.export.source_photos import SourcePhoto, original_of, sampled
from geosplat.export.top_surface import SurfaceBlock, TopSurface
from geosplat.gaussians import Origin
from geosplat.progress import say

# A photo's score at a point is the logarithm of its weight. Steep scores keep the blend between two photos narrow,
# since a wide one would show every error of height as a double image.
_SCORE_PER_RADIAN = 80.0
_SCORE_PER_LOG_DETAIL = 10.0
_BORDER_SCORE, _BORDER_SHARE = 30.0, 0.1
_HIDDEN_SCORE = 200.0
_NEGLIGIBLE_SCORE = 5.0
_UNSEEN_SCORE = -1e4
_MOSTLY = 0.8


@dataclass(frozen=True, eq=False)
class _Block:
    """A part of the map, whose pixels are in files."""

    window: Window
    folder: Path
    scene_from_pixel: Float[np.ndarray, "4 3"]
    """Multiplies (column, row, height, 1). Within a block, a projection is as good as linear."""
    corners: Float[np.ndarray, "8 3"]

    @classmethod
    def store(cls, surface: SurfaceBlock, grid: RasterGrid, scratch: Path) -> "_Block":
        window = surface.window
        low, high = float(np.nanmin(surface.heights)), float(np.nanmax(surface.heights))
        least_relief = grid.resolution
        box = np.array(list(product((0, window.width), (0, window.height), (low, high + least_relief), (1,))))
        x, y = grid.transform * (box[:, 0] + window.col_off, box[:, 1] + window.row_off)
        corners = grid.map_frame.scene_from_map(np.column_stack([x, y, box[:, 2]]))
        block = cls(
            window,
            scratch / f"{window.row_off}-{window.col_off}",
            np.linalg.lstsq(box, corners, rcond=None)[0],
            corners,
        )
        block.folder.mkdir()
        block.save(heights=surface.heights, origins=surface.origins, rgb=surface.rgb.astype(np.float32))
        block.save(scores=np.full(surface.heights.shape, _UNSEEN_SCORE, np.float32))
        return block

    def save(self, **layers: np.ndarray) -> None:
        for name, layer in layers.items():
            np.save(self.folder / name, layer)

    def load(self, *names: str) -> Iterator[np.ndarray]:
        return (np.load(self.folder / f"{name}.npy") for name in names)

    def may_show_in(self, camera: Camera) -> bool:
        pixels, depth = camera.project(self.corners)
        if (depth <= 0).any():
            return bool((depth > 0).any())
        return bool((pixels.max(axis=0) > 0).all() and (pixels.min(axis=0) < (camera.width, camera.height)).all())

    def in_camera(self, heights: Float[np.ndarray, "rows columns"], camera: Camera) -> list[np.ndarray]:
        """The x, y and z of each pixel's point, in a camera's axes."""
        matrix = np.column_stack([self.scene_from_pixel, (0, 0, 0, 1)]) @ camera.camera_from_world[:3].T
        rows, columns = np.ogrid[0.5 : heights.shape[0], 0.5 : heights.shape[1]]
        return [(heights * np.array([c]) + columns * a + (rows * b + d)).astype(np.float32) for a, b, c, d in matrix.T]


def write(reconstruction: Reconstruction, path: Path, options: ExportOptions) -> str:
    cameras = reconstruction.cameras
    if not cameras:
        raise InputError("An orthophoto takes its colours from the photos, and this scene has none. Export a dsm.")
    grid, site = plan_map(
        reconstruction if options.include_inferred else selection.without_harmonics(reconstruction), options
    )
    with (
        map_written(path, grid, "colours", site, options.include_inferred) as raster,
        tempfile.TemporaryDirectory(prefix=".writing-", dir=path.parent) as scratch,
    ):
        rgb = plain_colours(site.gaussians, cameras) if options.include_inferred else None
        blocks = [_Block.store(surface, grid, Path(scratch)) for surface in TopSurface(site, grid, rgb).blocks()]
        _paint_all(site, grid, blocks, Path(scratch))
        for block in blocks:
            raster.write(block.window, *_finished(block, options.include_inferred))
    return raster.describe()


def _paint_all(site: Reconstruction, grid: RasterGrid, blocks: Sequence[_Block], scratch: Path) -> None:
    seen = selection.without_harmonics(site).only(site.origins <= Origin.ONE_PHOTO)
    thumbnails, lost = [], []
    for index in range(len(site.cameras)):
        view = site.view(index)
        sight = Sight.of(view, seen)
        np.save(scratch / f"sight-{index}", (sight.depth, sight.measured))
        thumbnails.append(Thumbnail.of(view, sight))
    for index, thumbnail in enumerate(thumbnails):
        view = site.view(index)
        sight = Sight(view.camera, *np.load(scratch / f"sight-{index}.npy"))
        zoom = _zoom(sight, grid.resolution * site.frame.scale)
        photo = SourcePhoto.working(view, zoom)
        if original := original_of(site, index):
            try:
                photo = SourcePhoto.original(view, original, zoom)
            except InputError:
                lost.append(original.path)
        gain = thumbnail.gain(thumbnails)
        for block in blocks:
            if block.may_show_in(view.camera):
                _paint(block, photo, sight, gain)
        if (index + 1) % 20 == 0:
            say(f"  {index + 1} of {len(thumbnails)} photos")
    if lost:
        say(
            f"{len(lost)} of the {len(thumbnails)} original photos, such as {lost[0]}, are missing or have changed. "
            "Their working images stand in, with less detail."
        )


def _zoom(sight: Sight, map_pixel_size: float) -> float:
    """The detail, relative to the working image's, that fills the map's pixels without aliasing."""
    depths = sight.depth[np.isfinite(sight.depth)]
    return (
        1.3 * float(sight.camera.pixel_size(np.median(depths, keepdims=True))[0]) / map_pixel_size
        if len(depths)
        else 1.0
    )


def _paint(block: _Block, photo: SourcePhoto, sight: Sight, gain: Float[np.ndarray, "h w 3"]) -> None:
    camera = sight.camera
    heights, origins, scores = block.load("heights", "origins", "scores")
    x, y, depth = block.in_camera(np.nan_to_num(heights), camera)
    ahead = np.maximum(depth, np.float32(1e-6))
    divisor = 1.0 if camera.orthographic else ahead
    pixels = cv2.merge(
        [x / divisor * float(camera.fx) + float(camera.cx), y / divisor * float(camera.fy) + float(camera.cy)]
    )
    down_x, down_y, down_z = (-camera.world_from_camera[2, :3]).tolist()
    cosine = (
        down_z
        if camera.orthographic
        else (x * down_x + y * down_y + depth * down_z) / np.sqrt(x * x + y * y + ahead * ahead)
    )
    own = (
        -_SCORE_PER_RADIAN * np.arccos(np.clip(cosine, -1, 1))
        - _SCORE_PER_LOG_DETAIL * np.log(camera.pixel_size(ahead))
        - _BORDER_SCORE * np.maximum(1 - inwardness(camera, pixels) / _BORDER_SHARE, 0)
    )
    # Inferred depths disagree, above all in trees, so they only make a photo the last resort. Measured ones bar it.
    hiddenness = sight.hiddenness(pixels, depth)
    own -= np.where(hiddenness > 1, _HIDDEN_SCORE, np.float32(0))
    certain = (origins == Origin.MEASURED) & (sampled(sight.measured, pixels, cv2.INTER_NEAREST) > _MOSTLY)
    shows = np.where(certain, hiddenness <= 1, ~np.isnan(hiddenness))
    counts = shows & (origins <= Origin.ONE_PHOTO) & (own > scores - _NEGLIGIBLE_SCORE)
    left, top, width, height = cv2.boundingRect(counts.view(np.uint8))
    if width == 0:
        return
    part = np.s_[top : top + height, left : left + width]
    counts, own = counts[part], own[part]
    pixels = np.where(counts[..., None], pixels[part], 0)
    in_gain = pixels * np.float32(gain.shape[1] / camera.width)
    colours = photo.colours(pixels) * sampled(gain, in_gain, cv2.INTER_LINEAR)
    scores[part] = np.where(counts, np.logaddexp(scores[part], own), scores[part])
    share = np.exp(np.where(counts, own - scores[part], -np.inf))
    (rgb,) = block.load("rgb")
    rgb[part] += share[..., None] * (colours - rgb[part])
    block.save(scores=scores, rgb=rgb)


def _finished(
    block: _Block, include_inferred: bool
) -> tuple[UInt8[np.ndarray, "rows columns 4"], UInt8[np.ndarray, "rows columns"]]:
    """Colours with alpha, and origins. Where no photo saw the surface, the colour is that of its Gaussians."""
    origins, scores, rgb = block.load("origins", "scores", "rgb")
    origins[(origins <= Origin.ONE_PHOTO) & (scores == _UNSEEN_SCORE)] = (
        Origin.INVENTED if include_inferred else NO_ORIGIN
    )
    opaque = origins != NO_ORIGIN
    levels = np.rint(rgb.clip(0, 255)).astype(np.uint8)
    return np.dstack([levels * opaque[..., None], opaque * np.uint8(255)]), origins
