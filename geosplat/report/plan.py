"""The scene from above: footprints, how many photos cover each place, and what it rests on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from geosplat.camera import Camera
from geosplat.gaussians import Gaussians
from geosplat.metrics import to_8_bits
from geosplat.overview import Key, Subject, coloured_by_origin
from geosplat.render import render
from geosplat.render.rendering import Rendering
from geosplat.report.contents import Run
from geosplat.report.pictures import EMPTY_RGB, PICTURE_PX, data_url

COVERAGE_KEYS = (
    Key("None", (190, 195, 203)),
    Key("1 photo", (250, 205, 60)),
    Key("2", (130, 205, 110)),
    Key("3", (35, 160, 145)),
    Key("4", (45, 110, 160)),
    Key("5 or more", (60, 55, 130)),
)
MOST_CAMERAS = 1000
_MOST_FOOTPRINTS = 60
_MOST_PROJECTIONS = 4_000_000
"""Of coverage cells into cameras. More cameras get larger cells."""
_MARGIN = 1.25


@dataclass(frozen=True)
class Station:
    """A camera on the plan, in its pixels."""

    name: str
    x: float
    y: float
    footprint: str = ""
    """The points of an SVG polygon."""


@dataclass(frozen=True)
class Plan:
    """Three square pictures of one area, with the scene's y axis up."""

    colour_url: str
    coverage_url: str
    origin_url: str
    training: list[Station]
    held_out: list[Station]
    bar_length: float
    """Of the scale bar, in world units."""
    bar_px: float
    pixel_size: float
    """The length that a training photo's pixel typically spans, in world units."""

    @classmethod
    def of(cls, run: Run) -> "Plan":
        positions = np.array([camera.position for camera in run.cameras])
        subject = Subject.of(run.gaussians, run.origins, positions)
        above = _camera_above(subject, run.cameras)
        colour = _draw(run.gaussians, above)
        origin = _draw(coloured_by_origin(run.gaussians, run.origins), above)

        affordable_cells = _MOST_PROJECTIONS / len(run.cameras)
        cell_px = next((side for side in (2, 4, 8) if (PICTURE_PX / side) ** 2 <= affordable_cells), 16)
        every = (slice(cell_px // 2, None, cell_px),) * 2
        surface = above.unproject(above.pixel_centres(cell_px) + cell_px // 2, colour.depth[every].numpy(force=True))
        palette = np.array([key.rgb for key in COVERAGE_KEYS], np.uint8)
        coverage = palette[photo_counts(surface, run.cameras).clip(max=len(palette) - 1)]
        coverage[colour.alpha[every].numpy(force=True) < 0.5] = EMPTY_RGB

        def station(name: str, camera: Camera, outlined: bool) -> Station:
            corners = above.project(footprint(camera, subject.centre[2], 4 * PICTURE_PX / above.fx))[0]
            outline = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners) if outlined else ""
            # An orthographic camera's position means nothing along its axis.
            x, y = corners.mean(axis=0) if camera.orthographic else above.project(camera.position)[0]
            return Station(name, round(float(x), 1), round(float(y), 1), outline)

        training = list(zip(run.names, run.cameras, strict=True))[:: math.ceil(len(run.cameras) / MOST_CAMERAS)]
        stride = math.ceil(len(training) / _MOST_FOOTPRINTS)
        unseen = [view for view in run.scene.views if not view.trains][:MOST_CAMERAS] if run.scene else []
        px_per_unit = above.fx * run.frame.scale
        bar_length = _round_down(PICTURE_PX / 4 / px_per_unit)
        return cls(
            data_url(to_8_bits(colour.rgb)),
            data_url(coverage, lossless=True),
            data_url(to_8_bits(origin.rgb)),
            [station(*pair, index % stride == 0) for index, pair in enumerate(training)],
            [station(view.original.path.name, view.camera, False) for view in unseen],
            bar_length,
            bar_length * px_per_unit,
            _typical_pixel_size(subject, [camera for _, camera in training[::stride]]) / run.frame.scale,
        )


def photo_counts(points: Float[np.ndarray, "*n 3"], cameras: Sequence[Camera]) -> Int[np.ndarray, "*n"]:
    """In how many cameras' pictures each point lies, hidden or not. Counting stops at the legend's last entry."""
    counts, flat = np.zeros(points.shape[:-1], np.int64), points.reshape(-1, 3)
    undecided = np.arange(len(flat))
    for camera in cameras:
        counts.flat[undecided] += camera.contains(*camera.project(flat[undecided]))
        undecided = undecided[counts.flat[undecided] < len(COVERAGE_KEYS) - 1]
    return counts


def footprint(camera: Camera, ground_z: float, reach: float) -> Float[np.ndarray, "n 3"]:
    """Where the edge of a camera's picture meets level ground. Rays that pass over it end at `reach`."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (camera.width, camera.height)
    pixels = np.linspace(corners, np.roll(corners, -1, axis=0), 4, endpoint=False, axis=1).reshape(-1, 2)
    starts, rays = camera.unproject(pixels, np.zeros(len(pixels))), camera.directions(pixels)
    lengths = np.abs(starts[:, 2] - ground_z) / np.maximum(-rays[:, 2], 1e-9)
    lengths = np.minimum(lengths, reach / np.maximum(np.hypot(rays[:, 0], rays[:, 1]), 1e-9))
    return starts + lengths[:, None] * rays


def _camera_above(subject: Subject, cameras: Sequence[Camera]) -> Camera:
    """It takes in the subject and the cameras, and hangs below any sky."""
    places = np.array([camera.position[:2] for camera in cameras if not camera.orthographic]).reshape(-1, 2)
    places = np.vstack([np.percentile(subject.points[:, :2], (0.5, 99.5), axis=0), places])
    side = _MARGIN * max(np.ptp(places, axis=0).max(), subject.radius)
    target = np.append((places.min(axis=0) + places.max(axis=0)) / 2, subject.points[:, 2].max())
    position = target + np.array([0, 0, side / 2])
    size = {"width": PICTURE_PX, "height": PICTURE_PX}
    return Camera.looking_at(target, position, **size, focal_px=PICTURE_PX / side, up=(0, 1, 0), orthographic=True)


def _draw(gaussians: Gaussians, camera: Camera) -> Rendering:
    return render(gaussians, camera, background=gaussians.means.new_tensor(EMPTY_RGB) / 255, sh_degree=0)


def _typical_pixel_size(subject: Subject, cameras: Sequence[Camera]) -> float:
    sizes = []
    for camera in cameras:
        pixels, depth = camera.project(subject.points)
        sizes.append(camera.pixel_size(depth[camera.contains(pixels, depth)]))
    return float(np.median(np.concatenate(sizes))) if any(map(len, sizes)) else math.nan


def _round_down(length: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(length))
    return power * max(step for step in (1, 2, 5) if step == 1 or step * power <= length)
