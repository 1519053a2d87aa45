"""A flight's photos on disk, as a nerfstudio dataset."""

import json
from pathlib import Path

from PIL import Image

from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.files import written_whole
from geosplat.synthetic.flight import Flight
from geosplat.synthetic.photography import photograph
from geosplat.synthetic.town import Town


def write_dataset(town: Town, flight: Flight, folder: Path) -> Path:
    """Photograph a flight into `folder`/images, and return the `transforms.json` written beside them.

    That file comes last, so a folder that has one is complete.
    """
    splits = [
        {f"images/{prefix}_{k:03d}.png": camera for k, camera in enumerate(cameras)}
        for prefix, cameras in (("training", flight.training), ("held_out", flight.held_out))
    ]
    training, held_out = splits
    cameras = training | held_out
    if not training or any(camera.orthographic for camera in cameras.values()):
        raise InputError(f"{folder}: a dataset needs a training camera, and holds only perspective ones.")

    lenses = [_lens(camera) for camera in cameras.values()]
    shared_lens = lenses[0] if all(lens == lenses[0] for lens in lenses) else {}
    origin = town.origin
    transforms = {
        "enu_origin": {
            "latitude": origin.latitude_deg,
            "longitude": origin.longitude_deg,
            "height": origin.height_m,
            "height_datum": origin.height_datum,
        },
        "camera_model": "PINHOLE",
        **shared_lens,
        "train_filenames": list(training),
        **({"val_filenames": list(held_out), "test_filenames": list(held_out)} if held_out else {}),
        "frames": [
            {"file_path": name, "transform_matrix": _opengl_pose(camera), **({} if shared_lens else _lens(camera))}
            for name, camera in cameras.items()
        ],
    }

    path = folder / "transforms.json"
    path.unlink(missing_ok=True)
    for name, camera in cameras.items():
        with written_whole(folder / name) as draft:
            Image.fromarray(photograph(town, camera).rgb).save(draft)
    with written_whole(path) as draft:
        draft.write_text(json.dumps(transforms, indent=1), encoding="utf-8")
    return path


def _lens(camera: Camera) -> dict[str, float]:
    return {
        "w": camera.width,
        "h": camera.height,
        "fl_x": camera.fx,
        "fl_y": camera.fy,
        "cx": camera.cx,
        "cy": camera.cy,
    }


def _opengl_pose(camera: Camera) -> list[list[float]]:
    return (camera.world_from_camera * (1, -1, -1, 1)).tolist()
