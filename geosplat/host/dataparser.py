"""The base of our dataparsers: prepare the input once into a scene folder, then serve nerfstudio from that.

nerfstudio imports this module while it discovers plugins, so it must not import data managers or method configs.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from appdirs import user_cache_dir
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.data.scene_box import SceneBox
from tyro.conf import Suppress

from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.host.cameras import SWAP_OPENCV_OPENGL
from geosplat.scene_folder import FORMAT_VERSION, PreparedScene, read_scene


@dataclass
class PreparedDataParserConfig(DataParserConfig):
    """Options that all our parsers share."""

    _target: type = field(default_factory=lambda: PreparedDataParser)
    scene_dir: Suppress[Path | None] = None
    """Where the prepared scene is, or is to go. Our trainer sets it; otherwise a per-user cache is used."""
    device_type: Suppress[str] = "cpu"
    """The device that will train, which decides the default working size. Our trainer sets it."""


class PreparedDataParser(DataParser):
    """Serves a scene folder. Subclasses say how to make one; without that, it must already exist."""

    config: PreparedDataParserConfig

    def input_files(self) -> Iterable[Path]:
        """Every file that `prepare` reads. It keys the cache, so it must be cheap."""
        return ()

    def prepare(self, folder: Path) -> None:
        """Create `folder` from `config.data`, with `write_scene`."""
        raise InputError(f"There is no prepared scene at {folder}. Name a parser, such as aerial-data, to make one.")

    @cached_property
    def scene(self) -> PreparedScene:
        folder = self.config.scene_dir or self._cache_folder()
        if not folder.exists():
            try:
                self.prepare(folder)
            except OSError as error:
                # Another worker may have finished the same scene first.
                if not folder.exists():
                    raise InputError(
                        f"Cannot prepare the scene in {folder}: {error}. Check the free space and the permissions."
                    ) from error
        return read_scene(folder)

    def _cache_folder(self) -> Path:
        options = {option.name: getattr(self.config, option.name) for option in fields(self.config)}
        options["data"] = self.config.data.resolve()
        files = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in self.input_files()]
        key = hashlib.sha256(ascii((FORMAT_VERSION, options, files)).encode()).hexdigest()
        return Path(user_cache_dir("geosplat")) / "scenes" / key[:24]

    def _generate_dataparser_outputs(self, split: str = "train", **kwargs: Any) -> DataparserOutputs:
        scene, frame = self.scene, self.scene.frame
        views = scene.split(split)
        masks = [path for view in views if (path := scene.mask_path(view))]
        metadata: dict[str, Any] = {"scene": scene}
        if len(scene.points.xyz):
            metadata["points3D_xyz"] = torch.tensor(scene.points.xyz, dtype=torch.float32)
            metadata["points3D_rgb"] = torch.tensor(scene.points.rgb)
        return _Float64Outputs(
            image_filenames=[_ImagePath(scene.image_path(view)) for view in views],
            cameras=to_nerfstudio([view.camera for view in views]),
            scene_box=SceneBox(aabb=torch.tensor([[-1.0, -1.0, -1.0], [1.0, 1.0, 1.0]])),
            mask_filenames=masks or None,
            metadata=metadata,
            dataparser_transform=torch.tensor(np.column_stack([frame.rotation, -frame.rotation @ frame.centre_world])),
            dataparser_scale=frame.scale,
        )


def to_nerfstudio(cameras: Sequence[Camera]) -> Cameras:
    """A batch of nerfstudio cameras, whose axes are OpenGL's. It may be empty."""

    def column(values: list, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.tensor(values, dtype=dtype).reshape(-1, 1)

    poses = np.array([camera.world_from_camera[:3] for camera in cameras]).reshape(-1, 3, 4) @ SWAP_OPENCV_OPENGL
    kinds = [CameraType.ORTHOPHOTO if camera.orthographic else CameraType.PERSPECTIVE for camera in cameras]
    return Cameras(
        camera_to_worlds=torch.tensor(poses, dtype=torch.float32),
        fx=column([camera.fx for camera in cameras]),
        fy=column([camera.fy for camera in cameras]),
        cx=column([camera.cx for camera in cameras]),
        cy=column([camera.cy for camera in cameras]),
        width=column([camera.width for camera in cameras], torch.int64),
        height=column([camera.height for camera in cameras], torch.int64),
        camera_type=column([kind.value for kind in kinds], torch.int64),
    )


class _Float64Outputs(DataparserOutputs):
    """Outputs whose transform is float64, since float32 would move a map coordinate by up to half a metre."""

    def transform_poses_to_original_space(
        self, poses: torch.Tensor, camera_convention: Literal["opengl", "opencv"] = "opencv"
    ) -> torch.Tensor:
        return super().transform_poses_to_original_space(poses.double(), camera_convention)


class _ImagePath(type(Path())):  # type: ignore[misc]
    """`ns-render dataset` names each render relative to the images' common path, which for one image is itself."""

    def relative_to(self, other: Path, *args: Any, **kwargs: Any) -> Path:
        return Path(self.name) if self == other else Path(self).relative_to(other, *args, **kwargs)
