"""Fitting a capture's map layers to its reconstruction: in place, in height and in colour."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Bool, Float

from geosplat.camera import Camera
from geosplat.capture import Capture
from geosplat.geo.plane import Plane
from geosplat.maps.alignment import align, moved
from geosplat.maps.footprint import footprint_grid
from geosplat.maps.layers import Heights, Imagery, MapGrid
from geosplat.maps.levelling import fading_correction, fit_colours, fit_ground
from geosplat.maps.warp import Weighted, blurred, unweighted, weighted

MAX_SHIFT_M = 15.0
_DRAWING_SIDE_PX = 768
_MATCHING_SIDE_PX = 384
_LEVELLING_SIDE_PX = 512
_FEWEST_SHARED_PX = 16
_GROUND_TOLERANCE_M = 1.0
_SMOOTHING_PX = 1.5
_BLACK = 0.2
"""Added before colours are divided, so that shadows do not give wild ratios."""
_MOST_LOG_RATIO = 0.5

DrawFromAbove = Callable[[Camera], tuple[Float[np.ndarray, "h w 3"], Bool[np.ndarray, "h w"], Float[np.ndarray, "h w"]]]
"""For an orthographic scene-frame camera: colours from 0 to 1, where photos saw the ground, and depth."""


@dataclass(frozen=True, eq=False)
class MapSurface:
    """The layers as one picture, placed where the reconstruction says they belong."""

    camera: Camera
    """Orthographic, in the scene frame, looking straight down from above everything."""
    rgb: Float[np.ndarray, "height width 3"] | None
    """From 0 to 1, in the photos' colours. None without a basemap."""
    rgb_valid: Bool[np.ndarray, "height width"]
    depth: Float[np.ndarray, "height width"] | None
    """Along `camera`, NaN where the DEM has no value. None without a DEM."""
    accounts: tuple[str, ...]
    """What was corrected and what was not, one sentence each."""


@dataclass(frozen=True, eq=False)
class _Picture:
    """Values on the pixels of a top-down east-north-up camera."""

    camera: Camera
    image: Weighted

    def on(self, camera: Camera) -> Weighted:
        """Resampled for another such camera."""
        image, own_from_other = self.image, np.linalg.solve(_ground_from_pixel(self.camera), _ground_from_pixel(camera))
        image = blurred(image, np.full(2, self.camera.fx / camera.fx))
        return moved(image, own_from_other, (camera.width, camera.height))

    def corrected(self, true_from_stated: Float[np.ndarray, "3 3"]) -> "_Picture":
        """Moved by a similarity of the ground. Only the camera changes, so no sharpness is lost."""
        zoom = float(np.hypot(*true_from_stated[0, :2]))
        pose = self.camera.world_from_camera.copy()
        pose[:2, :2] = true_from_stated[:2, :2] @ pose[:2, :2] / zoom
        pose[:2, 3] = true_from_stated[:2] @ (*pose[:2, 3], 1)
        camera = replace(self.camera, fx=self.camera.fx / zoom, fy=self.camera.fy / zoom, world_from_camera=pose)
        return replace(self, camera=camera)


def register_layers(capture: Capture, ground: Plane, draw_from_above: DrawFromAbove) -> MapSurface | None:
    """None if the capture has no layers. `draw_from_above` is called once, for at most 768 pixels a side."""
    imagery, heights, frame = capture.maps.imagery, capture.maps.heights, capture.frame
    leading = imagery or heights
    if leading is None:
        return None
    cameras = [view.camera for view in capture.views]
    area = footprint_grid(cameras, frame, ground, 0.05, MAX_SHIFT_M, _DRAWING_SIDE_PX)
    area = area.coarsened(max(leading.grid.pixel_m / 3, min(leading.resolution_m / 3, 0.5)))
    top_m = _clear_height_m(capture, area)
    rgb, seen, depth = draw_from_above(frame.camera_in_scene(area.camera(top_m)))
    photos = _Picture(area.camera(top_m), weighted(rgb, seen))
    relief = _Picture(photos.camera, weighted(top_m - depth[..., None] / frame.scale, seen & np.isfinite(depth)))

    basemap = dem = None
    if imagery:
        basemap = _Picture(imagery.grid.camera(top_m), weighted(imagery.rgb / np.float32(255), imagery.valid))
    if heights:
        dem = _Picture(heights.grid.camera(top_m), weighted(heights.up_m[..., None], heights.valid))
    # Most of the offset is the error of the photos' GPS, so one correction serves both layers.
    ours, theirs = (photos, basemap) if basemap else (relief, dem)
    assert theirs is not None
    correction, account = _find_correction(ours, theirs, leading, area, top_m)
    accounts = [account]
    true_from_stated = np.eye(3) if correction is None else correction
    camera = theirs.corrected(true_from_stated).camera

    colours, colours_valid, map_depth = None, np.zeros((camera.height, camera.width), bool), None
    if basemap:
        colours, colours_valid, account = _match_colours(
            basemap.corrected(true_from_stated), photos, paired=correction is not None
        )
        accounts.append(account)
    if dem:
        up_m, account = _match_heights(dem.corrected(true_from_stated), relief, camera)
        accounts.append(account)
        top_m = max(top_m, float(np.max(up_m, initial=top_m, where=np.isfinite(up_m))) + 1)
        pose = camera.world_from_camera.copy()
        pose[2, 3] = top_m
        camera, map_depth = replace(camera, world_from_camera=pose), (top_m - up_m) * frame.scale
    return MapSurface(frame.camera_in_scene(camera), colours, colours_valid, map_depth, tuple(accounts))


def _ground_from_pixel(camera: Camera) -> Float[np.ndarray, "3 3"]:
    """From OpenCV's pixel coordinates to east and north."""
    first, right, below = camera.unproject(np.array([[0.5, 0.5], [1.5, 0.5], [0.5, 1.5]]), np.zeros(3))[:, :2]
    return np.vstack([np.column_stack([right - first, below - first, first]), [0, 0, 1]])


def _clear_height_m(capture: Capture, area: MapGrid) -> float:
    """Above the reconstruction, yet near enough for depths in float32, which a satellite's height is not."""
    cameras_m = max(capture.frame.world_from_scene(view.camera.position)[2] for view in capture.views) - area.up_m
    side_m = max(area.width, area.height) * area.pixel_m
    return area.up_m + float(np.clip(2 * cameras_m, 0.5 * side_m, 4 * side_m))


def _reduced(camera: Camera, side_px: int) -> Camera:
    factor = min(side_px / max(camera.width, camera.height), 1)
    return camera.resized(max(round(camera.width * factor), 1), max(round(camera.height * factor), 1))


def _one_band(image: Weighted) -> Weighted:
    values, valid = unweighted(image)
    return weighted(values.mean(axis=2, keepdims=True), valid)


def _find_correction(
    ours: _Picture, theirs: _Picture, layer: Imagery | Heights, area: MapGrid, top_m: float
) -> tuple[Float[np.ndarray, "3 3"] | None, str]:
    """The similarity that takes the layer to the reconstruction, if the evidence is clear."""
    name = "basemap" if isinstance(layer, Imagery) else "DEM"
    side_m = max(area.width, area.height) * area.pixel_m
    camera = area.coarsened(max(layer.resolution_m, layer.grid.pixel_m, side_m / _MATCHING_SIDE_PX)).camera(top_m)
    scene, stated = (_one_band(picture.on(camera)) for picture in (ours, theirs))
    found = align(scene, stated, MAX_SHIFT_M * camera.fx)
    if found is None:
        return None, f"The {name} was not moved: no offset within {MAX_SHIFT_M:.0f} m clearly matches the photos."
    ground_from_pixel = _ground_from_pixel(camera)
    correction = ground_from_pixel @ np.linalg.inv(ground_from_pixel @ found.layer_from_scene)
    middle = ground_from_pixel @ (*np.argwhere(scene[..., 1]).mean(axis=0)[::-1], 1)
    east_m, north_m, _ = middle - np.linalg.solve(correction, middle)
    account = f"The {name} was moved {east_m:+.2f} m east and {north_m:+.2f} m north"
    if not np.allclose(correction[:2, :2], np.eye(2)):
        turn_deg, zoom = np.degrees(np.arctan2(correction[1, 0], correction[0, 0])), np.hypot(*correction[0, :2])
        account += f", turned {turn_deg:+.2f}° anticlockwise and scaled by {zoom:.4f}"
    return correction, f"{account} (correlation with the photos: {found.correlation:.2f})."


def _match_colours(basemap: _Picture, photos: _Picture, paired: bool) -> tuple[np.ndarray, np.ndarray, str]:
    rgb, valid = unweighted(basemap.image)
    coarse = _reduced(basemap.camera, _LEVELLING_SIDE_PX)
    (ours, seen), (theirs, covered) = (unweighted(picture.on(coarse)) for picture in (photos, basemap))
    shared = seen & covered
    if shared.sum() < _FEWEST_SHARED_PX:
        return rgb, valid, "The basemap's colours were kept: it shares too little ground with the photos."
    # Detail never agrees exactly, and a regression on it would lose contrast.
    smooth = cv2.GaussianBlur(weighted(np.dstack([theirs, ours]), shared), (0, 0), _SMOOTHING_PX)[shared]
    transform = fit_colours(smooth[:, :3] / smooth[:, 6:], smooth[:, 3:6] / smooth[:, 6:], paired)
    matched = np.maximum(cv2.transform(theirs, transform), 0)
    # Exposure and vignetting multiply. A larger ratio than they explain is a change on the ground, and stays there.
    ratio = np.log((np.maximum(ours, 0) + _BLACK) / (matched + _BLACK)).clip(-_MOST_LOG_RATIO, _MOST_LOG_RATIO)
    gain = np.exp(fading_correction(weighted(ratio, shared), seen, _SMOOTHING_PX * (1 if paired else 4)))
    rgb = (cv2.transform(rgb, transform) + _BLACK) * cv2.resize(gain, valid.shape[::-1]) - _BLACK
    before, after = (
        255 * np.abs(ours - guess)[shared].mean() for guess in (theirs, (matched + _BLACK) * gain - _BLACK)
    )
    account = (
        f"The basemap's colours were matched to the photos': they differed by {before:.1f} levels, now {after:.1f}."
    )
    return np.clip(rgb, 0, 1) * valid[..., None], valid, account


def _match_heights(dem: _Picture, relief: _Picture, camera: Camera) -> tuple[np.ndarray, str]:
    """East-north-up heights on the pixels of `camera`."""
    up_m, valid = unweighted(dem.on(camera))
    up_m = np.where(valid, up_m[..., 0], np.nan)
    coarse = _reduced(camera, _LEVELLING_SIDE_PX)
    (ours, seen), (theirs, covered) = (unweighted(picture.on(coarse)) for picture in (relief, dem))
    shared = seen & covered
    if shared.sum() < _FEWEST_SHARED_PX:
        return np.full_like(up_m, np.nan), (
            "The DEM was not used: it shares too little ground with the photos to reconcile their height datums."
        )
    offset_m, on_ground = fit_ground((ours - theirs)[..., 0], shared, max(_GROUND_TOLERANCE_M, 0.5 / coarse.fx))
    correction = fading_correction(weighted(ours - theirs - offset_m, on_ground), seen, 2 * _SMOOTHING_PX)
    account = (
        f"The DEM was {'raised' if offset_m > 0 else 'lowered'} {abs(offset_m):.2f} m, and agrees with "
        f"{on_ground.sum() / shared.sum():.0%} of the surface that the photos show."
    )
    return up_m + offset_m + cv2.resize(correction, valid.shape[::-1]), account
