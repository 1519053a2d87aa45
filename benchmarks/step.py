"""The time of one whole training step, beside OpenSplat's on the same scene.

The training pixels, laid on the ground plane and thinned evenly to 200,000 points, start the Gaussians. A step is
render, L1 + D-SSIM, backward and Adam, without densification: the difference between a 65-step and a 5-step run.
"""

import contextlib
import copy
import io
import json
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import tyro
from plyfile import PlyData, PlyElement

from benchmarks.commands import run
from benchmarks.plain_3dgs import gaussians_at
from geoprop_ns.config import geoprop_gs
from geoprop_ns.model import GeoPropModel, GeoPropModelConfig
from geosplat.capture import Capture
from geosplat.depth.relief import Relief
from geosplat.scene_folder import Points, PreparedScene

POINTS = 200_000
SHORT, LONG = 5, 65


def ground_points(capture: Capture) -> Points:
    relief = Relief.of(capture)
    depths = [relief.frame(view.camera).depth(np.zeros(view.rgb.shape[:2])) for view in capture.views]
    xyz = [view.camera.unproject(view.camera.pixel_centres(), z) for view, z in zip(capture.views, depths, strict=True)]
    xyz, rgb = (np.vstack([x.reshape(-1, 3) for x in part]) for part in (xyz, [view.rgb for view in capture.views]))
    kept = np.linspace(0, len(xyz) - 1, POINTS).astype(int)
    return Points(xyz[kept], rgb[kept])


class FromPoints(GeoPropModel):
    def initialise(self, capture: Capture) -> None:
        gaussians = gaussians_at(ground_points(capture), self.config.sh_degree)
        # This unit turns the method's rate for positions into 3DGS's.
        self.splat.start_from(gaussians, torch.zeros(len(gaussians), dtype=torch.uint8), 1.6e-4 / 0.09, reach=0)
        self.exposures = self.exposures.new_ones(len(capture.views))


@dataclass
class FromPointsConfig(GeoPropModelConfig):
    _target: type = field(default_factory=lambda: FromPoints)


def train(data: Path, steps: int, sh_degree: int, scratch: Path) -> tuple[float, PreparedScene]:
    """The seconds that the method's own trainer takes, and the scene that it prepared."""
    config = copy.deepcopy(geoprop_gs.config)
    config.data, config.output_dir, config.max_num_iterations = data, Path(tempfile.mkdtemp(dir=scratch)), steps
    config.pipeline.model = FromPointsConfig(sh_degree=sh_degree, sh_degree_interval=0)
    with contextlib.redirect_stdout(io.StringIO()):
        trainer = config.setup()
        trainer.setup()
        start = time.perf_counter()
        trainer.train()
    return time.perf_counter() - start, trainer.pipeline.datamanager.train_dataparser_outputs.metadata["scene"]


def write_for_opensplat(scene: PreparedScene, folder: Path) -> None:
    points, frames = ground_points(scene.capture()), []
    for view in scene.split("train"):
        camera = view.camera
        frames.append(
            {"file_path": str(scene.image_path(view)), "w": camera.width, "h": camera.height}
            | {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy}
            | {"transform_matrix": (camera.world_from_camera * [1, -1, -1, 1]).tolist()}
        )
    index = {"camera_model": "OPENCV", "ply_file_path": "points.ply", "frames": frames}
    (folder / "transforms.json").write_text(json.dumps(index), encoding="utf-8")
    columns = [*points.xyz.astype(np.float32).T, *points.rgb.T]
    vertices = np.rec.fromarrays(columns, names="x,y,z,red,green,blue")
    PlyData([PlyElement.describe(vertices, "vertex")]).write(folder / "points.ply")


def main(data: Path, /, opensplat: Path | None = None, rounds: int = 3) -> None:
    """
    Args:
        data: A nadir scene; the figures in the docs are for brighton_beach.
        opensplat: An OpenSplat binary, to run in turn with ours.
        rounds: How often each is timed. The median counts.
    """
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_for_opensplat(train(data, 1, 0, scratch)[1], scratch)
        trainers = {
            "Ours": lambda steps: train(data, steps, 0, scratch)[0],
            "Ours, training harmonics to degree 3": lambda steps: train(data, steps, 3, scratch)[0],
        }
        if opensplat:
            options = [scratch, "--cpu", "--num-downscales", 0, "-o", scratch / "splat.ply", "-n"]
            trainers["OpenSplat"] = lambda steps: run(opensplat.resolve(), *options, steps).seconds
        times = [[(timed(LONG) - timed(SHORT)) / (LONG - SHORT) for timed in trainers.values()] for _ in range(rounds)]
    for label, column in zip(trainers, 1000 * np.array(times).T, strict=True):
        print(f"{label}: {np.median(column):.1f} ms a step ({column.min():.1f} to {column.max():.1f})")


if __name__ == "__main__":
    tyro.cli(main)
