"""How well a misplaced, tinted basemap is fitted to the photos, and how long that takes.

The training photos, projected on the ground plane, stand in for a reconstruction. The error of position is against
the fit of the clean map. PSNR is over the held-out pixels that no training photo saw and that the map covers.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import tyro

from dataparsers.aerial import AerialDataParserConfig
from geosplat.camera import Camera
from geosplat.capture import Capture, View
from geosplat.geo.plane import Plane, dominant_plane
from geosplat.maps.layers import Imagery, MapLayers
from geosplat.maps.registration import MapSurface, register_layers


def on_ground(camera: Camera, ground: Plane) -> tuple[np.ndarray, np.ndarray]:
    pixels = camera.pixel_centres()
    near, far = (ground.height_of(camera.unproject(pixels, np.full(pixels.shape[:2], depth))) for depth in (0.0, 1.0))
    depth = near / (near - far)
    return camera.unproject(pixels, depth), depth


def sample(image: np.ndarray, camera: Camera, points: np.ndarray) -> np.ndarray:
    return cv2.remap(image.astype(np.float32), (camera.project(points)[0] - 0.5).astype(np.float32), None, 1)


def draw(capture: Capture, ground: Plane, camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    points, depth = on_ground(camera, ground)
    total = sum(sample(np.dstack([view.rgb / 255, view.usable]), view.camera, points) for view in capture.views)
    return total[..., :3] / np.maximum(total[..., 3:], 1e-6), total[..., 3] > 0.5, depth


def register(capture: Capture, ground: Plane, imagery: Imagery) -> tuple[MapSurface, float]:
    """The surface, and the CPU time without the drawing's."""
    start = time.process_time()

    def draw_untimed(camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        nonlocal start
        before = time.process_time()
        drawing = draw(capture, ground, camera)
        start += time.process_time() - before
        return drawing

    surface = register_layers(replace(capture, maps=MapLayers(imagery)), ground, draw_untimed)
    return surface, time.process_time() - start


def blind_psnr(surface: MapSurface, capture: Capture, ground: Plane, held_out: list[View]) -> float:
    errors = []
    for view in held_out:
        seen = draw(capture, ground, view.camera)[1]
        rgba = sample(np.dstack([surface.rgb, surface.rgb_valid]), surface.camera, on_ground(view.camera, ground)[0])
        errors.append((rgba[..., :3] - view.rgb / 255)[~seen & (rgba[..., 3] > 0.99)])
    return float(-10 * np.log10(np.mean(np.concatenate(errors) ** 2)))


def main(data: Path, /) -> None:
    """`data` holds aerial/NAME and basemaps/NAME.tif."""
    for basemap in sorted((data / "basemaps").glob("*.tif")):
        with tempfile.TemporaryDirectory() as folder:
            options = {"data": data / "aerial" / basemap.stem, "scene_dir": Path(folder) / "scene"}
            scene = AerialDataParserConfig(basemap=str(basemap), **options).setup().scene
            capture, held_out = scene.capture(), [scene.load(view) for view in scene.split("test")]
        positions = np.array([view.camera.position for view in capture.views])
        ground, _ = dominant_plane(capture.points, positions, 0.5 * capture.frame.scale)
        clean = capture.maps.imagery
        tinted = np.clip(255 * (clean.rgb / 255) ** 1.15 * (1.1, 0.9, 0.75) + 8, 0, 255).astype(np.uint8)
        reference = register(capture, ground, clean)[0].camera.position
        for shift_m in (0, 3, 10):
            grid = replace(
                clean.grid, west_m=clean.grid.west_m + 0.8 * shift_m, north_m=clean.grid.north_m - 0.6 * shift_m
            )
            surface, seconds = register(capture, ground, replace(clean, grid=grid, rgb=tinted) if shift_m else clean)
            error_m = np.linalg.norm(surface.camera.position - reference) / capture.frame.scale
            print(
                f"{basemap.stem}, {f'{shift_m} m off and tinted' if shift_m else 'clean'}: error {error_m:.3f} m, "
                f"{blind_psnr(surface, capture, ground, held_out):.2f} dB, {seconds:.2f} CPU-s"
            )


if __name__ == "__main__":
    tyro.cli(main)
