"""GeoProp-GS as a nerfstudio model."""

from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from geoprop_ns.anchored import AnchoredGaussians, colour_regulariser
from geoprop_ns.batches import Batches
from geosplat.camera import Camera
from geosplat.capture import Capture
from geosplat.errors import InputError
from geosplat.gaussians import Gaussians
from geosplat.host.model import SplatModel, SplatModelConfig
from geosplat.render import render

_TRANSLUCENCY_WEIGHT = 0.5


@dataclass
class GeoPropModelConfig(SplatModelConfig):
    """Options of GeoProp-GS."""

    _target: type = field(default_factory=lambda: GeoPropModel)
    sh_degree: Literal[0, 1, 2, 3] = 0
    """Highest degree of the spherical harmonics that let colour vary with direction. A few photos cannot fix them."""
    monocular: Literal["auto", "always", "off"] = "auto"
    """When monocular depth fills what stereo cannot measure. "auto" keeps it where it beats interpolation."""
    depth_model: str | None = None
    """A depth-estimation model, by hub name or folder. By default Depth Anything V2 Small, if it can be had."""
    augment: bool = True
    """Whether to fill what no photo saw (GVA). Map layers are used only then."""
    inpainter: str | None = None
    """flux-kontext, flux-fill, flux2-klein, or a diffusers pipeline by hub name or folder. By default, no weights."""
    anchor_reach_px: float = 3.0
    """The distance in pixels over which a proposal follows its anchor (AGO): inf as in the paper, 0 for no anchors."""


class GeoPropModel(SplatModel):
    config: GeoPropModelConfig
    exposures: Float[Tensor, "photos"]
    """The gain from the scene's colours to each training photo's. Only the loss sees it."""

    def populate_modules(self) -> None:
        super().populate_modules()
        self.splat = AnchoredGaussians(self.config.sh_degree)
        self.register_buffer("exposures", torch.zeros(0))
        self._batches = Batches(self.splat)

    def initialise(self, capture: Capture) -> None:
        # These take a second to import, which only a new run should pay.
        from geoprop_ns.diffusion import load_inpainter
        from geoprop_ns.initialise import initialise
        from geosplat.depth.monocular import DEFAULT_DEPTH_MODEL, load_depth_prior

        config, always = self.config, self.config.monocular == "always"
        if not config.anchor_reach_px >= 0:
            raise InputError(f"--pipeline.model.anchor-reach-px is {config.anchor_reach_px}: give 0 or more.")
        inpainter = load_inpainter(config.inpainter, self.device) if config.augment and config.inpainter else None
        depth_model = config.depth_model or (DEFAULT_DEPTH_MODEL if always else None)
        prior = None if config.monocular == "off" else load_depth_prior(depth_model, self.device)
        start = initialise(
            capture, prior=prior, always_prior=always, augment=config.augment, inpainter=inpainter, device=self.device
        )
        self.splat.start_from(
            start.gaussians, torch.from_numpy(start.origins), start.pixel_size, config.anchor_reach_px
        )
        self.exposures = self.exposures.new_tensor(start.exposures)

    def gaussians(self) -> Gaussians:
        return self.splat()

    def origins(self) -> UInt8[Tensor, "n"]:
        return self.splat.origins

    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        return {name: [parameter] for name, parameter in self.splat.table.items()}

    def training_outputs(self, camera: Camera, photo_index: int) -> dict[str, Any]:
        batch = self._batches.for_photo(photo_index, camera, len(self.exposures))
        gaussians = self.splat(batch, harmonics=self.training_sh_degree > 0)
        rendering = render(gaussians, camera, background=self.background, sh_degree=self.training_sh_degree)
        regulariser = colour_regulariser(gaussians.features_dc, batch)
        return {
            "rgb": rendering.rgb * self.exposures[photo_index],
            "alpha": rendering.alpha,
            "regulariser": regulariser,
        }

    def get_loss_dict(
        self, outputs: dict[str, Any], batch: dict[str, Any], metrics_dict: dict[str, Any] | None = None
    ) -> dict[str, Tensor]:
        losses = super().get_loss_dict(outputs, batch, metrics_dict)
        if "regulariser" in outputs:
            losses["colour_regulariser"] = outputs["regulariser"]
            # Colour alone would let surfaces stay translucent, and a viewer's background would show through them.
            clear = 1 - outputs["alpha"]
            if "mask" in batch:
                clear = clear * batch["mask"][..., 0].to(self.device)
            if batch["image"].shape[2] == 4:
                clear = clear * (batch["image"][..., 3] > 0).to(self.device)
            losses["translucency"] = _TRANSLUCENCY_WEIGHT * clear.square().mean()
        return losses
