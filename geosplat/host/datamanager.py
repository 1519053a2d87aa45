"""Whole photos for training and evaluation, from our parsers or nerfstudio's."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NoReturn, cast

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanager, FullImageDatamanagerConfig
from nerfstudio.data.datasets.base_dataset import InputDataset
from tyro.conf import Suppress

from geosplat.capture import Capture, View
from geosplat.errors import InputError
from geosplat.geo.frame import SceneFrame
from geosplat.host.cameras import camera_from_nerfstudio
from geosplat.host.viewer import PropertiesUnlisted
from geosplat.metrics import to_8_bits
from geosplat.scene_folder import PreparedScene

NO_HELD_OUT_VIEWS = (
    "This run has no held-out views: every photo was used for training. To score a scene, train it with a split. "
    "To render its own views, use `ns-render dataset --split train` or `ns-render interpolate --pose-source train`."
)


@dataclass
class SplatDataManagerConfig(FullImageDatamanagerConfig):
    """Derives from the stock config because `ns-render dataset` accepts no other."""

    _target: type = field(default_factory=lambda: SplatDataManager)
    cache_images_type: Literal["uint8", "float32"] = "uint8"
    """How photos are kept in memory: 3 or 12 bytes a pixel."""
    run_dir: Suppress[Path | None] = None
    """The run's folder. Our trainer sets it."""

    # These would have no effect, so the command line does not offer them.
    masks_on_gpu: Suppress[bool] = False
    images_on_gpu: Suppress[bool] = False
    eval_num_images_to_sample_from: Suppress[int] = -1
    eval_num_times_to_repeat_images: Suppress[int] = -1
    eval_image_indices: Suppress[tuple[int, ...] | None] = None
    max_thread_workers: Suppress[int | None] = None
    train_cameras_sampling_strategy: Suppress[Literal["random"]] = "random"
    fps_reset_every: Suppress[int] = 100


class SplatDataManager(PropertiesUnlisted, FullImageDatamanager):
    """Serves each training photo once per pass, in an order that depends only on the seed and the step."""

    config: SplatDataManagerConfig

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._pass: tuple[int, np.ndarray] | None = None
        self._evaluations = 0

    def get_datapath(self) -> Path:
        """Where the viewer saves camera paths: in the run, not in the user's data."""
        return self.config.run_dir or super().get_datapath()

    def create_eval_dataset(self) -> InputDataset:
        dataset = super().create_eval_dataset()
        if len(dataset) == 0:
            dataset.cameras = cast(Cameras, _NoCameras())
        return dataset

    def _load_images(
        self, split: Literal["train", "eval"], cache_images_device: Literal["cpu", "gpu"]
    ) -> list[dict[str, Any]]:
        # "gpu" means our own device. The alternative pins memory, which needs CUDA.
        on_cpu = torch.device(self.device).type == "cpu"
        batches = super()._load_images(split, "gpu" if on_cpu else cache_images_device)
        cameras = (self.train_dataset if split == "train" else self.eval_dataset).cameras
        if cameras.distortion_params is not None:
            # The base class has undistorted these, fisheyes included, without telling their cameras.
            cameras.camera_type = cameras.camera_type.masked_fill(
                (cameras.distortion_params != 0).any(dim=-1, keepdim=True), CameraType.PERSPECTIVE.value
            )
            cameras.distortion_params = None
        return batches

    @cached_property
    def _training_pairs(self) -> list[tuple[Cameras, dict[str, Any]]]:
        """Cameras are sliced once, as that is slow, and stay on the CPU, where they are read."""
        pairs = []
        for index, batch in enumerate(self.cached_train):
            camera = self.train_dataset.cameras[index : index + 1]
            camera.metadata = {**(camera.metadata or {}), "cam_idx": index}
            pairs.append((camera, batch))
        return pairs

    def next_train(self, step: int) -> tuple[Cameras, dict[str, Any]]:
        count = len(self._training_pairs)
        number, position = divmod(step, count)
        if self._pass is None or self._pass[0] != number:
            self._pass = (
                number,
                np.random.default_rng([self.config.train_cameras_sampling_seed, number]).permutation(count),
            )
        camera, batch = self._training_pairs[self._pass[1][position]]
        return camera, dict(batch)

    def next_eval_image(self, step: int) -> tuple[Cameras, dict[str, Any]]:
        """The held-out views in turn. Drawing one at random would disturb the generator that training may use."""
        index = self._evaluations % len(self.cached_eval)
        self._evaluations += 1
        return self.eval_dataset.cameras[index : index + 1], dict(self.cached_eval[index])

    @property
    def scene(self) -> PreparedScene | None:
        """None under nerfstudio's own parsers."""
        return self.train_dataparser_outputs.metadata.get("scene")

    def scene_frame(self) -> SceneFrame:
        if self.scene:
            return self.scene.frame
        outputs = self.train_dataparser_outputs
        transform = outputs.dataparser_transform.double().numpy()
        rotation, translation = transform[:3, :3], transform[:3, 3]
        return SceneFrame(centre_world=-rotation.T @ translation, rotation=rotation, scale=outputs.dataparser_scale)

    def photo_names(self, split: Literal["train", "eval"]) -> list[str]:
        """The file names that the user knows a split's photos by."""
        paths = (self.train_dataset if split == "train" else self.eval_dataset).image_filenames
        scene = self.scene
        originals = {str(scene.image_path(view)): view.original.path for view in scene.views} if scene else {}
        return [originals.get(str(path), path).name for path in paths]

    def view(self, index: int) -> View:
        """One of the views of `capture()`."""
        if self.scene:
            return self.scene.load(self.scene.split("train")[index])
        return _view(self.train_dataset.image_filenames[index].name, *self._training_pairs[index])

    def capture(self) -> Capture:
        """The training views, in the order of their `cam_idx`."""
        if self.scene:
            return self.scene.capture()
        points = self.train_dataparser_outputs.metadata.get("points3D_xyz", torch.zeros(0, 3))
        views = tuple(map(self.view, range(len(self.train_dataset))))
        return Capture(views, points.double().numpy(), self.scene_frame())


def _view(name: str, camera: Cameras, batch: dict[str, Any]) -> View:
    image = batch["image"]
    pixels = image.numpy(force=True) if image.dtype == torch.uint8 else to_8_bits(image)
    mask = batch["mask"][..., 0].numpy(force=True) if "mask" in batch else None
    if pixels.shape[2] == 4:
        opaque = pixels[..., 3] > 127
        mask = opaque if mask is None else mask & opaque
    return View(name, camera_from_nerfstudio(camera), np.ascontiguousarray(pixels[..., :3]), mask)


class _NoCameras:
    """The cameras of an empty split. `ns-render` calls one of these methods shortly before it would crash."""

    def __len__(self) -> int:
        return 0

    def _refuse(self, *_: Any) -> NoReturn:
        raise InputError(NO_HELD_OUT_VIEWS)

    to = get_intrinsics_matrices = _refuse
