"""Reconstructions whose truth is known, made without training."""

from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import ExifTags, Image

from dataparsers.prepare import prepare_scene
from dataparsers.survey import HELD_OUT, TRAINING, Photo, Survey
from geosplat.camera import Camera
from geosplat.export import Reconstruction
from geosplat.gaussians import SH_DC, Gaussians, Origin
from geosplat.geo.frame import EnuOrigin, SceneFrame
from geosplat.lens import Lens
from geosplat.scene_folder import Points, read_scene
from geosplat.synthetic import Town, photograph, survey

PHOTO_SIZE = (576, 432)
WORKING_SIZE_PX = 192
ORIGIN = EnuOrigin(46.8425, -91.9942, 160.0, "ellipsoid")
_RADIAL = -0.08
_ORIENTATIONS = (6, 1, 8, 1)
"""The EXIF tag of each photo. The last is held out."""


def blobs(means, sigmas, rgb, opacity=0.6) -> Gaussians:
    """Gaussians along the axes; all but `means` is broadcast."""

    def table(values, columns):
        return torch.tensor(np.broadcast_to(values, (len(means), columns)), dtype=torch.float32)

    return Gaussians(
        table(means, 3),
        table(np.log(sigmas), 3),
        table((1, 0, 0, 0), 4),
        table(opacity, 1).logit(),
        table((np.asarray(rgb) - 0.5) / SH_DC, 3),
        torch.zeros(len(means), 0, 3),
    )


def lattice(side: float, step: float, height: float = 0.0) -> np.ndarray:
    """A level square of points about zero."""
    x, y = np.meshgrid(*[np.arange(step / 2, side, step) - side / 2] * 2)
    return np.column_stack([x.ravel(), y.ravel(), np.full(x.size, height)])


def assembled(frame: SceneFrame, *parts: tuple[Gaussians, Origin], **photos) -> Reconstruction:
    origins = torch.cat([torch.full((len(gaussians),), origin, dtype=torch.uint8) for gaussians, origin in parts])
    return Reconstruction(Gaussians.concatenate([gaussians for gaussians, _ in parts]), origins, frame, **photos)


def random_splat(frame: SceneFrame, count: int = 400, degree: int = 3) -> Reconstruction:
    """Long, turned Gaussians whose colour depends strongly on direction."""
    rng = np.random.default_rng(0)
    shapes = (3,), (3,), (4,), (1,), (3,), ((degree + 1) ** 2 - 1, 3)
    means, scales, quats, opacities, dc, rest = (torch.tensor(rng.normal(size=(count, *s))).float() for s in shapes)
    return assembled(
        frame, (Gaussians(0.3 * means, 0.5 * scales - 3.5, quats, opacities, 0.7 * dc, 0.2 * rest), Origin.MEASURED)
    )


def surveyed_town(town: Town, folder: Path) -> Reconstruction:
    """Distorted, turned photos, and a Gaussian at the true depth of each working pixel.

    Those that only one photo frames count as inferred. Invented ones lie beside the site, and far off as a sky does.
    """
    flight = survey(town, size=PHOTO_SIZE, training=3, held_out=1)
    photos = [
        _photo(town, camera, folder / f"photo {index}.png", orientation, index < 3)
        for index, (camera, orientation) in enumerate(
            zip((*flight.training, *flight.held_out), _ORIENTATIONS, strict=True)
        )
    ]
    ground = Points(lattice(100, 20), np.zeros((25, 3), np.uint8))
    prepare_scene(Survey(tuple(photos), ground, town.origin), folder / "scene", WORKING_SIZE_PX)
    scene = read_scene(folder / "scene")
    frame, views = scene.frame, scene.split("train")
    parts = []
    for view in views:
        camera, pose = view.camera, view.camera.world_from_camera.copy()
        pose[:3, 3] = frame.world_from_scene(camera.position)
        truth = photograph(town, Camera(camera.width, camera.height, camera.fx, camera.fy, camera.cx, camera.cy, pose))
        depth = truth.depth.ravel() * frame.scale
        points = camera.unproject(camera.pixel_centres().reshape(-1, 2), depth)
        gaussians = blobs(points, 0.5 * camera.pixel_size(depth)[:, None], truth.rgb.reshape(-1, 3) / 255)
        shared = torch.tensor(sum(other.camera.contains(*other.camera.project(points)) for other in views) > 1)
        parts += [(gaussians[shared], Origin.MEASURED), (gaussians[~shared], Origin.ONE_PHOTO)]
    magenta = (1.0, 0.0, 1.0)
    parts.append((blobs(frame.scene_from_world(lattice(400, 4, -15)), 2.5 * frame.scale, magenta), Origin.INVENTED))
    for origin, height in ((Origin.INVENTED, 40.0), (Origin.ONE_PHOTO, 41.0)):
        parts.append((blobs(lattice(60, 4, height), 2.5, magenta), origin))
    return assembled(frame, *parts, scene=scene)


def _photo(town: Town, camera: Camera, path: Path, orientation: int, trains: bool) -> Photo:
    """OpenCV distorts it. The held-out photo is pure red, so that any use of it shows."""
    margin = 40
    wide = Camera(
        camera.width + 2 * margin,
        camera.height + 2 * margin,
        camera.fx,
        camera.fy,
        camera.cx + margin,
        camera.cy + margin,
        camera.world_from_camera,
    )
    rgb = np.full((camera.height, camera.width, 3), (255, 0, 0), np.uint8)
    if trains:
        ideal = cv2.undistortPoints(
            camera.pixel_centres().reshape(-1, 1, 2), camera.intrinsics, np.array([_RADIAL, 0, 0, 0]), P=wide.intrinsics
        )
        source = ideal.reshape(camera.height, camera.width, 2).astype(np.float32) - 0.5
        rgb = cv2.remap(photograph(town, wide).rgb, source, None, cv2.INTER_CUBIC)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(rgb).save(path, exif=exif)
    lens = Lens(camera.width, camera.height, camera.fx, camera.fy, camera.cx, camera.cy, radial=(_RADIAL,))
    return Photo(path, lens, camera.world_from_camera, TRAINING if trains else HELD_OUT)
