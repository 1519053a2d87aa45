"""The base of both methods' models: everything that nerfstudio's tools ask of a splat."""

import threading
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Float, UInt8
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackAttributes, TrainingCallbackLocation
from nerfstudio.model_components import renderers
from nerfstudio.models.base_model import ModelConfig
from nerfstudio.models.splatfacto import SplatfactoModel
from torch import Tensor, nn
from tyro.conf import Suppress

from geosplat import metrics
from geosplat.camera import Camera
from geosplat.capture import Capture
from geosplat.errors import InputError
from geosplat.gaussians import SH_DC, Gaussians
from geosplat.host.cameras import camera_from_nerfstudio, camera_from_rays
from geosplat.host.display import Display
from geosplat.host.viewer import PropertiesUnlisted
from geosplat.render import photometric_loss, render


@dataclass
class SplatModelConfig(ModelConfig):
    """Options that every splat model has."""

    _target: type = field(default_factory=lambda: SplatModel)
    sh_degree: Literal[0, 1, 2, 3] = 3
    """Highest degree of the spherical harmonics that let colour vary with direction."""
    sh_degree_interval: int = 1000
    """Steps after which each further degree starts to train; 0 trains them all from the start."""
    ssim_weight: float = 0.2
    """Share of D-SSIM in the photometric loss, from 0 to 1. The rest is L1."""

    # These serve ray-based models only, so the command line does not offer them.
    enable_collider: Suppress[bool] = False
    collider_params: Suppress[dict[str, float] | None] = None
    loss_coefficients: Suppress[dict[str, float]] = field(default_factory=dict)
    eval_num_rays_per_chunk: Suppress[int] = 4096
    prompt: Suppress[str | None] = None


class SplatModel(PropertiesUnlisted, SplatfactoModel):
    """Renders, scores and loads whatever Gaussians a subclass holds.

    It derives from Splatfacto because `ns-export` and the viewer test for that class, and replaces all its behaviour.

    A subclass extends `populate_modules` to register its parameters and buffers. Those registered with no rows take
    their length from `initialise` or from a checkpoint. `means`, `scales` and the other attribute names are read-only
    views for nerfstudio, so parameters belong in a container such as an `nn.ParameterDict`. To do more while training,
    extend `training_outputs`, `get_loss_dict` and `get_training_callbacks`.
    """

    config: SplatModelConfig  # type: ignore[assignment]
    background: Float[Tensor, "3"]
    """The colour behind the Gaussians: the mean of the training photos."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._resizable = {name for name, tensor in self.state_dict().items() if tensor.shape[:1] == (0,)}

    def populate_modules(self) -> None:
        self.step = 0
        self.scores_lpips = False
        self.display = Display()
        self._viewer_backgrounds: dict[threading.Thread, Tensor] = {}
        self.register_buffer("background", torch.full((3,), 0.5))

    @abstractmethod
    def initialise(self, capture: Capture) -> None:
        """Create the Gaussians on `self.device`. Runs once per scene, before the optimisers exist."""

    @abstractmethod
    def gaussians(self) -> Gaussians:
        """The current Gaussians, differentiable in the parameters. Changes no state: the viewer may abort it."""

    @abstractmethod
    def origins(self) -> UInt8[Tensor, "n"]:
        """The `Origin` of each of `gaussians()`."""

    @abstractmethod
    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        """The parameters of each optimiser in the method's config."""

    # Starting and loading

    def start_from(self, capture: Capture) -> None:
        """Set the background and the Gaussians of a new run."""
        total = sum(view.rgb[view.usable].sum(axis=0, dtype=np.float64) for view in capture.views)
        count = sum(int(view.usable.sum()) for view in capture.views)
        if count == 0:
            raise InputError("The masks hide every training pixel. Masks are white where a photo shows the scene.")
        self.background.copy_(torch.as_tensor(total / (255 * count)))
        self.initialise(capture)

    def update_to_step(self, step: int) -> None:
        self.step = step

    def load_state_dict(self, state: Mapping[str, Tensor], **_: Any) -> None:  # type: ignore[override]
        """Load strictly, whatever the caller asks, and in place, so that optimisers keep hold of the parameters."""
        for name, tensor in self.state_dict(keep_vars=True).items():
            if name in self._resizable and name in state:
                tensor.data = tensor.new_empty((len(state[name]), *tensor.shape[1:]))
        try:
            nn.Module.load_state_dict(self, state, strict=True)
        except RuntimeError as error:
            raise InputError(
                f"The checkpoint does not fit this model. Use the method and model options of its run. {error}"
            ) from error

    # Training

    def get_training_callbacks(
        self, training_callback_attributes: TrainingCallbackAttributes
    ) -> list[TrainingCallback]:
        return [TrainingCallback([TrainingCallbackLocation.BEFORE_TRAIN_ITERATION], self.update_to_step)]

    @property
    def training_sh_degree(self) -> int:
        """The highest degree of harmonics that trains at this step."""
        interval = self.config.sh_degree_interval
        return min(self.step // interval, self.config.sh_degree) if interval > 0 else self.config.sh_degree

    def training_outputs(self, camera: Camera, photo_index: int) -> dict[str, Any]:
        """What `get_loss_dict` receives for `capture.views[photo_index]`. "rgb" is compared with the photo."""
        rendering = render(self.gaussians(), camera, background=self.background, sh_degree=self.training_sh_degree)
        return {"rgb": rendering.rgb, "rendering": rendering}

    def get_loss_dict(
        self, outputs: dict[str, Any], batch: dict[str, Any], metrics_dict: dict[str, Any] | None = None
    ) -> dict[str, Tensor]:
        mask = batch["mask"][..., 0].to(self.device) if "mask" in batch else None
        return {"photometric": photometric_loss(outputs["rgb"], self._photo(batch), self.config.ssim_weight, mask)}

    def _photo(self, batch: dict[str, Any]) -> Float[Tensor, "height width 3"]:
        image = batch["image"].to(self.device)
        if image.dtype == torch.uint8:
            image = image.float().div_(255)
        return self.composite_with_background(image, self.background)

    # Scoring

    @torch.no_grad()
    def get_metrics_dict(self, outputs: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        squared_error = nn.functional.mse_loss(outputs["rgb"], self._photo(batch))
        return {"psnr": -10 * squared_error.log10(), "gaussian_count": self.num_points}

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        pair = [self._photo(batch), outputs["rgb"]]
        photo, rendered = map(metrics.to_8_bits, pair)
        scores = {"psnr": metrics.psnr(photo, rendered), "ssim": metrics.ssim(photo, rendered)}
        if self.scores_lpips:
            scores["lpips"] = metrics.lpips(photo, rendered, self.device)
        return scores, {"img": torch.cat(pair, dim=1)}

    # Rendering

    def get_outputs(self, camera: Cameras | RayBundle) -> dict[str, Any]:
        if isinstance(camera, RayBundle):
            return self.get_outputs_for_camera_ray_bundle(camera)
        if self.training and camera.metadata and "cam_idx" in camera.metadata:
            return self.training_outputs(camera_from_nerfstudio(camera), int(camera.metadata["cam_idx"]))
        return self.get_outputs_for_camera(camera)

    @torch.no_grad()
    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        try:
            ideal = camera_from_nerfstudio(camera)
        except InputError:
            if not self.in_viewer:
                raise
            # An error would end the viewer's render thread, so its fisheye and panorama previews stay blank.
            blank: dict[str, Any] = self.get_empty_outputs(
                int(camera.width), int(camera.height), self._view_background()
            )
            return {name: blank[name] for name in ("rgb", "depth", "accumulation")}
        return self.view_outputs(ideal, obb_box)

    @torch.no_grad()
    def get_outputs_for_camera_ray_bundle(self, camera_ray_bundle: RayBundle) -> dict[str, Tensor]:
        """As for a camera, but depth is the distance along each ray, and 0 where the ray meets no surface."""
        camera = camera_from_rays(camera_ray_bundle)
        if camera is None:
            colours = self._texture_colours(camera_ray_bundle)
            return {"rgb": colours, "accumulation": torch.ones_like(colours[..., :1])}
        outputs = self.view_outputs(camera)
        cosine = camera_ray_bundle.directions.to(self.device) @ self.background.new_tensor(camera.forward)
        outputs["depth"] = torch.where(outputs["accumulation"] > 0.5, outputs["depth"] / cosine[..., None], 0.0)
        return {name: image.reshape(*camera_ray_bundle.shape, -1) for name, image in outputs.items()}

    def _texture_colours(self, rays: RayBundle) -> Float[Tensor, "*n 3"]:
        """`ns-export tsdf` textures its mesh by short rays across the surface. Blend the Gaussians at their middles."""
        from scipy.spatial import KDTree

        if rays.fars is None:
            raise InputError("Gaussians are drawn as whole images, not along loose rays. Render from a camera instead.")
        gaussians = self.finite_gaussians()
        middles = (rays.origins + rays.directions * rays.fars / 2).nan_to_num().numpy(force=True)
        neighbours = range(1, min(4, len(gaussians)) + 1)
        nearest = torch.from_numpy(KDTree(gaussians.means.numpy(force=True)).query(middles, neighbours, workers=-1)[1])
        weights = gaussians.opacities.sigmoid().clamp(min=1e-6)[nearest]
        return ((self.colors[nearest] * weights).sum(dim=-2) / weights.sum(dim=-2)).clamp(0, 1)

    def view_outputs(self, camera: Camera, crop: OrientedBox | None = None) -> dict[str, Tensor]:
        """The images, each [height, width, channels], that the viewer and `ns-render` offer."""
        rendering = render(self.shown_gaussians(crop), camera, background=self._view_background())
        # The viewer hides its camera markers behind this depth, so empty pixels must lie far away.
        farthest = rendering.depth.max()
        depth = torch.where(rendering.alpha > 0, rendering.depth, torch.where(farthest > 0, farthest, 10.0))
        return {"rgb": rendering.rgb.clamp(0, 1), "depth": depth[..., None], "accumulation": rendering.alpha[..., None]}

    @property
    def in_viewer(self) -> bool:
        """Whether the calling thread draws the viewer's frames, each of which pays for every output."""
        return threading.current_thread() in self._viewer_backgrounds

    def shown_gaussians(self, crop: OrientedBox | None = None) -> Gaussians:
        """What `view_outputs` draws. The viewer's controls apply in its own threads only, so they change no score."""
        if self.in_viewer:
            return self.display.shown(self, crop)[0]
        gaussians = self.gaussians()
        return gaussians if crop is None else gaussians[crop.within(gaussians.means)]

    def set_background(self, background_color: Float[Tensor, "3"]) -> None:
        """Set the background of the calling thread's renders, so that an open viewer changes no loss or score."""
        self._viewer_backgrounds[threading.current_thread()] = background_color

    def _view_background(self) -> Float[Tensor, "3"]:
        colour = renderers.BACKGROUND_COLOR_OVERRIDE
        if colour is None:
            colour = self._viewer_backgrounds.get(threading.current_thread(), self.background)
        return colour.to(self.background)

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Float[Tensor, "height width 4"]:
        """The render without its background, with straight alpha."""
        alpha = outputs["accumulation"]
        colour = (outputs[output_name] - (1 - alpha) * self._view_background()) / alpha.clamp(min=1e-4)
        return torch.cat([colour, alpha], dim=-1).clamp(0, 1)

    # What `ns-export` and the viewer read

    @torch.no_grad()
    def finite_gaussians(self) -> Gaussians:
        """The Gaussians without those that hold a NaN or infinity, one of which would abort `ns-export`."""
        gaussians = self.gaussians().map(Tensor.detach)
        if all(attribute.sum().isfinite() for attribute in gaussians.attributes().values()):
            return gaussians
        sums = torch.stack([attribute.flatten(1).sum(dim=1) for attribute in gaussians.attributes().values()])
        return gaussians[sums.isfinite().all(dim=0)]

    means = property(lambda self: self.finite_gaussians().means)
    scales = property(lambda self: self.finite_gaussians().scales)
    quats = property(lambda self: self.finite_gaussians().quats)
    opacities = property(lambda self: self.finite_gaussians().opacities)
    features_dc = property(lambda self: self.finite_gaussians().features_dc)
    features_rest = property(lambda self: self.finite_gaussians().features_rest)
    num_points = property(lambda self: len(self.origins()))
    # At degree 0 Splatfacto would put these two through a sigmoid.
    shs_0 = property(lambda self: self.features_dc)
    colors = property(lambda self: 0.5 + SH_DC * self.features_dc)
