"""The cross-view scene that needs no weights, and the correction of poses.

With --data, scores a scene folder's held-out views, and with --renders saves them as PNG. Otherwise generates towns
whose training photos are each wrong by 3 m and 10°, and reports the errors left and the views from the true poses.
Everything is run with the DSM and without it. Times are CPU seconds, once kernels are loaded.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro
from PIL import Image

from crossview_ns.alignment import correct_poses
from crossview_ns.priors import assemble, estimate_priors
from dataparsers.street.scene import read_street_scene
from geosplat.capture import Capture
from geosplat.metrics import psnr, to_8_bits
from geosplat.render import render
from geosplat.street_scene import StreetScene
from geosplat.synthetic.street import write_street_scenes


def held_out_psnr(scene: StreetScene, capture: Capture, renders: Path | None = None) -> float:
    gaussians = assemble(estimate_priors(capture, scene.camera_heights_m)).combined
    scores = []
    for view in scene.held_out:
        image = to_8_bits(render(gaussians, view.camera).rgb)
        scores.append(psnr(view.rgb, image))
        if renders:
            renders.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(renders / f"{view.name}.png")
    return float(np.mean(scores))


def real_scene(folder: Path, use_dsm: bool, renders: Path | None) -> None:
    scene = read_street_scene(folder, use_dsm=use_dsm)
    capture, corrections = correct_poses(scene.capture, scene.camera_heights_m)
    print(*corrections, f"PSNR {held_out_psnr(scene, capture, renders):.2f}", sep="\n")
    views = scene.capture.views
    three = replace(scene.capture, views=views[:: max(len(views) // 3, 1)][:3])
    start = time.process_time()
    three, _ = correct_poses(three, scene.camera_heights_m)
    corrected = time.process_time()
    assemble(estimate_priors(three, scene.camera_heights_m))
    print(f"Three photos: poses {corrected - start:.2f} s, priors and assembly {time.process_time() - corrected:.2f} s")


def generated(folders: list[Path], use_dsm: bool) -> None:
    errors, scores, changed = [], [], []
    for folder in folders:
        scene = read_street_scene(folder, use_dsm=use_dsm)
        views = tuple(replace(view, camera=scene.labels_of(view).camera or view.camera) for view in scene.capture.views)
        exact = replace(scene.capture, views=views)
        capture, _ = correct_poses(scene.capture, scene.camera_heights_m)
        for found, true in zip(capture.views, views, strict=True):
            shift = np.linalg.norm((found.camera.position - true.camera.position)[:2]) / capture.frame.scale
            turn = np.angle(complex(*found.camera.forward[:2]) / complex(*true.camera.forward[:2]), deg=True)
            errors.append((shift, abs(turn)))
        changed += [correction.applied for correction in correct_poses(exact, scene.camera_heights_m)[1]]
        scores.append(held_out_psnr(scene, exact))
    position_m, heading_deg = np.median(errors, axis=0)
    print(f"Median error of {len(errors)} photos: {position_m:.2f} m, {heading_deg:.2f}°")
    print(f"True poses that were changed: {sum(changed)}. PSNR from true poses: {np.mean(scores):.2f}")


def main(
    data: Path | None = None, renders: Path | None = None, towns: int = 12, first_seed: int = 900, size: int = 224
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        errors = {"position_error_m": 3.0, "heading_error_deg": 10.0}
        folders = [] if data else list(write_street_scenes(Path(scratch), towns, first_seed, size, 1, **errors))
        for name, use_dsm in (("with_dsm", True), ("without_dsm", False)):
            print(f"{name}:")
            if data:
                real_scene(data, use_dsm, renders and renders / name)
            else:
                generated(folders, use_dsm)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
