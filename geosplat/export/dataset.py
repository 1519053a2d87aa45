"""The posed photos and the dense cloud, as a nerfstudio dataset that any splat method can start from."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from plyfile import PlyData, PlyElement

from geosplat.capture import View
from geosplat.errors import InputError
from geosplat.export.colours import plain_colours
from geosplat.export.options import ExportOptions
from geosplat.export.reconstruction import Reconstruction
from geosplat.export.splat_frame import SplatFrame
from geosplat.files import written_whole

_CLOUD = "dense_pc.ply"
_SPLITS = ("train", "val", "test")


def write(reconstruction: Reconstruction, path: Path, options: ExportOptions) -> str:
    cameras, scene = reconstruction.cameras, reconstruction.scene
    if not cameras or any(camera.orthographic for camera in cameras):
        kind = "orthographic ones, as satellite views are" if cameras else "none"
        raise InputError(f"A dataset needs photos with perspective cameras, and this scene has {kind}. Export a laz.")
    frame = SplatFrame(reconstruction.frame)
    # nerfstudio wants a mask for every photo, or for none.
    if scene:
        masked = any(scene.mask_path(view) for view in scene.views)
    else:
        masked = any(view.mask is not None for view in reconstruction.views)

    frames: list[dict[str, Any]] = []
    names: dict[str, list[str]] = {split: [] for split in _SPLITS}
    with written_whole(path) as draft:
        for view, stem, splits in _views(reconstruction):
            entry = {"file_path": f"images/{stem}.png", **({"mask_path": f"masks/{stem}.png"} if masked else {})}
            for name, pixels in zip(entry.values(), (view.rgb, view.usable * np.uint8(255)), strict=False):
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(draft / name, compress_level=1)
            frames.append(entry | _camera_fields(view, frame))
            for split in splits:
                names[split].append(entry["file_path"])
        _write_cloud(reconstruction, frame, draft / _CLOUD)

        record = frame.record(reconstruction.map_credits())
        held_out = names["val"] or names["test"]
        transforms = {
            "geosplat": record,
            **({"enu_origin": record["enu_origin"]} if record["enu_origin"] else {}),
            "camera_model": "OPENCV",
            "ply_file_path": _CLOUD,
            # nerfstudio's parser needs every list, and without any it would hold out each tenth photo.
            **{f"{split}_filenames": names[split] or held_out or names["train"] for split in _SPLITS},
            "frames": frames,
        }
        (draft / "transforms.json").write_text(json.dumps(transforms, indent=1), encoding="utf-8")
    scoring = "" if held_out else " No photo is held out, so nerfstudio will score the training views."
    return f"{len(frames)} photos and {len(reconstruction.gaussians):,} points {frame.describe()}{scoring}"


def _views(reconstruction: Reconstruction) -> Iterator[tuple[View, str, tuple[str, ...]]]:
    """Each view, a stem that no other has, and its splits."""
    if scene := reconstruction.scene:
        for prepared in scene.views:
            yield scene.load(prepared), f"{'' if prepared.trains else 'held_out/'}{prepared.name}", prepared.splits
    else:
        for index, view in enumerate(reconstruction.views):
            yield view, f"{index:04d}_{Path(view.name).stem}", ("train",)


def _camera_fields(view: View, frame: SplatFrame) -> dict[str, Any]:
    camera, pose = view.camera, np.eye(4)
    # nerfstudio's cameras have y up and look along -z.
    pose[:3, :3] = frame.frame.rotation.T @ camera.world_from_camera[:3, :3] * (1, -1, -1)
    pose[:3, 3] = frame.points(camera.position)
    lens = {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy}
    return {
        "w": camera.width,
        "h": camera.height,
        **{name: float(value) for name, value in lens.items()},
        "transform_matrix": pose.tolist(),
    }


def _write_cloud(reconstruction: Reconstruction, frame: SplatFrame, path: Path) -> None:
    gaussians = reconstruction.gaussians
    columns = [
        *frame.points(gaussians.means.numpy()).T,
        *plain_colours(gaussians, reconstruction.cameras).T,
        reconstruction.origins.numpy(),
    ]
    vertices = np.rec.fromarrays(columns, formats="f4,f4,f4,u1,u1,u1,u1", names="x,y,z,red,green,blue,origin")
    PlyData([PlyElement.describe(vertices, "vertex")], byte_order="<").write(str(path))
