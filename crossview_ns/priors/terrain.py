"""The surface under and around the photos, from their heights above the street and from a DSM if there is one."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Bool, Float

from crossview_ns.priors.shots import sample
from geosplat.camera import Camera
from geosplat.capture import Capture
from geosplat.filling import pull_push
from geosplat.maps.alignment import moved
from geosplat.maps.layers import MapGrid
from geosplat.maps.warp import unweighted, weighted

_CAMERA_ABOVE_M = 400.0
_BARE_SIDE_M = 256.0
_STREET_TOLERANCE_M = 1.6
"""Kerbs, cars and a DSM's rounding to whole metres stay within this of the street."""
_STREET_SMOOTHING_M = 6.0
_CANOPY_M = 12.0
"""Raised things narrower than this, such as a tree over the camera, are not taken for the street."""


@dataclass(frozen=True, eq=False)
class Terrain:
    """Maps in the picture of one orthographic camera, in metres about the scene's centre."""

    camera: Camera
    street: Float[np.ndarray, "h w"]
    """The smooth level of the streets, continued under buildings."""
    top: Float[np.ndarray, "h w"]
    """The topmost surface. It equals `street` on the streets and where it is not `measured`."""
    measured: Bool[np.ndarray, "h w"]
    rgb: Float[np.ndarray, "h w 3"]
    """From 0 to 1, and zero where not `imaged`."""
    imaged: Bool[np.ndarray, "h w"]

    @property
    def pixel_m(self) -> float:
        return 1 / self.camera.fx

    @property
    def relief(self) -> Float[np.ndarray, "h w"]:
        return self.top - self.street

    def narrowed(self, by_m: float) -> "Terrain":
        """With everything raised set back from its edges."""
        side, relief = 2 * round(by_m / self.pixel_m) + 1, self.relief
        raised = cv2.erode(np.maximum(relief, 0), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)))
        return replace(self, top=self.street + np.minimum(relief, 0) + raised)

    def pixels(self, east_north: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 2"]:
        camera = self.camera
        zoom = np.array([camera.fx, -camera.fy], np.float32)
        return east_north * zoom + (np.array([camera.cx, camera.cy]) - camera.position[:2] * zoom).astype(np.float32)

    def east_north(self) -> Float[np.ndarray, "h w 2"]:
        return self.camera.unproject(self.camera.pixel_centres(), np.zeros(self.top.shape))[..., :2].astype(np.float32)


def terrain_of(capture: Capture, feet: Float[np.ndarray, "stations 3"], longest_side_px: int) -> Terrain:
    """`feet` are the points of the street under the cameras, in metres about the scene's centre."""
    imagery, heights = capture.maps.imagery, capture.maps.heights
    centre = capture.frame.centre_world
    if layer := imagery or heights:
        grid = layer.grid.coarsened(max(layer.grid.width, layer.grid.height) * layer.grid.pixel_m / longest_side_px)
        camera = grid.camera(centre[2] + feet[:, 2].max() + _CAMERA_ABOVE_M)
        camera = replace(capture.frame, scale=1.0).camera_in_scene(camera)
    else:
        middle, side_px = feet.mean(axis=0), 128
        zoom = side_px / (_BARE_SIDE_M + np.ptp(feet[:, :2], axis=0).max())
        above = middle + np.array([0, 0, _CAMERA_ABOVE_M])
        camera = Camera.looking_at(
            middle, above, width=side_px, height=side_px, focal_px=zoom, up=(0, 1, 0), orthographic=True
        )
    shape = (camera.height, camera.width)
    flat, nowhere = np.zeros(shape, np.float32), np.zeros(shape, bool)
    terrain = Terrain(camera, flat, flat, nowhere, np.zeros((*shape, 3), np.float32), nowhere)
    if imagery:
        rgb, imaged = _resampled(imagery.rgb / np.float32(255), imagery.valid, imagery.grid, grid)
        terrain = replace(terrain, rgb=rgb, imaged=imaged)
    if heights:
        surface, measured = _resampled(heights.up_m[..., None] - centre[2], heights.valid, heights.grid, grid)
        if measured.any():
            return _with_surface(terrain, surface[..., 0], measured, feet)
    street = _through(terrain, feet[:, :2], feet[:, 2])
    return replace(terrain, street=street, top=street)


def _resampled(values: np.ndarray, valid: np.ndarray, source: MapGrid, target: MapGrid) -> tuple[np.ndarray, ...]:
    image, ratio = weighted(values, valid), target.pixel_m / source.pixel_m
    if ratio > 1.2:
        image = cv2.GaussianBlur(image, (0, 0), 0.45 * np.sqrt(ratio**2 - 1))
    corner = np.array([target.west_m - source.west_m, source.north_m - target.north_m]) / source.pixel_m
    matrix = np.column_stack([np.eye(2) * ratio, corner + (ratio - 1) / 2])
    return unweighted(moved(image, matrix, (target.width, target.height)))


def _through(terrain: Terrain, places: np.ndarray, values: np.ndarray) -> Float[np.ndarray, "h w"]:
    """A smooth surface through a few values, which is level around each of them."""
    east_north, total, weights = terrain.east_north(), np.float32(0), np.float32(0)
    for place, value in zip(places.astype(np.float32), values.astype(np.float32), strict=True):
        offset = east_north - place
        weight = 1 / (offset[..., 0] ** 2 + offset[..., 1] ** 2 + 1e-2)
        total, weights = total + weight * value, weights + weight
    return np.asarray(total / weights)


def _with_surface(terrain: Terrain, surface: np.ndarray, measured: np.ndarray, feet: np.ndarray) -> Terrain:
    """Trust the cameras for the level of the street, since a DSM may be in another datum, and the DSM for the rest."""
    surface = pull_push(surface[..., None], measured)[..., 0]
    under = terrain.pixels(feet[None, :, :2])
    side = 2 * round(_CANOPY_M / 2 / terrain.pixel_m) + 1
    lowest = cv2.morphologyEx(surface, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
    levels = sample(lowest, under)[0]
    street = _through(terrain, feet[:, :2], levels)
    for _ in range(5):
        level = measured & (np.abs(surface - street) < _STREET_TOLERANCE_M)
        if level.any():
            street = _smoothed(surface, level, _STREET_SMOOTHING_M / terrain.pixel_m)
    # A fine DSM keeps its cars and hedges.
    noise = np.median(np.abs(surface - street)[level]) if level.any() else np.inf
    tolerance = np.clip(8 * noise, _STREET_TOLERANCE_M / 3, _STREET_TOLERANCE_M)
    relief = np.where(measured & (np.abs(surface - street) > tolerance), surface - street, 0)
    street = street + _through(terrain, feet[:, :2], feet[:, 2] - sample(street, under)[0])
    relief = _sharpened(relief.astype(np.float32))
    return replace(terrain, street=street, top=street + relief, measured=measured)


def _smoothed(values: np.ndarray, known: np.ndarray, sigma_px: float) -> np.ndarray:
    step = max(int(sigma_px / 3), 1)
    size = [max(length // step, 1) for length in values.shape[::-1]]
    total = cv2.resize(weighted(values[..., None], known), size, interpolation=cv2.INTER_AREA)
    total = cv2.GaussianBlur(total, (0, 0), sigma_px / step)
    filled = pull_push(total[..., :1] / np.maximum(total[..., 1:], 1e-6), np.minimum(total[..., 1] * 10, 1))
    return cv2.resize(filled[..., 0], values.shape[::-1], interpolation=cv2.INTER_LINEAR)


def _sharpened(relief: np.ndarray) -> np.ndarray:
    """Turn the ramps that resampling leaves at the edge of a roof back into steps."""
    window = np.ones((3, 3), np.uint8)
    for _ in range(2):
        low, high = cv2.erode(relief, window), cv2.dilate(relief, window)
        relief = np.where(high - low > 4, np.where(relief - low < high - relief, low, high), relief)
    return relief
