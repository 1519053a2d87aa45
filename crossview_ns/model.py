"""Cross-View Splatter as a nerfstudio model: the baked Gaussians of one scene, all that later commands need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import torch
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor, nn
from tyro.conf import Suppress

from crossview_ns.options import LossWeights, SplatterOptions
from crossview_ns.parts import BRANCHES
from geosplat.camera import Camera
from geosplat.capture import Capture
from geosplat.gaussians import Gaussians
from geosplat.host.model import SplatModel, SplatModelConfig
from geosplat.render import render

if TYPE_CHECKING:
    from crossview_ns.network.model import CrossViewNetwork
    from crossview_ns.prediction import Prediction


@dataclass
class CrossViewModelConfig(SplatModelConfig):
    """Options of Cross-View Splatter."""

    _target: type = field(default_factory=lambda: CrossViewModel)
    splatter: SplatterOptions = field(default_factory=SplatterOptions)
    """The network and its priors."""
    losses: LossWeights = field(default_factory=LossWeights)
    """The weight of each loss."""
    gradient_checkpointing: bool = False
    """Whether to save memory by computing each attention block twice."""
    sh_degree: Literal[0, 1, 2, 3] = 0
    """Highest degree of spherical harmonics to keep. The small network predicts degree 0, and the paper's size 3."""

    sh_degree_interval: Suppress[int] = 0
    ssim_weight: Suppress[float] = 0.0


class CrossViewModel(SplatModel):
    config: CrossViewModelConfig
    network: "CrossViewNetwork | None"
    """Only while training. Viewing, scoring and exporting never build it."""

    def populate_modules(self) -> None:
        super().populate_modules()
        self.network = None
        self.baked = nn.Module()
        harmonics = (self.config.sh_degree + 1) ** 2 - 1
        shapes = {"means": (3,), "scales": (3,), "quats": (4,), "opacities": (1,), "features_dc": (3,)}
        for name, shape in (shapes | {"features_rest": (harmonics, 3)}).items():
            self.baked.register_buffer(name, torch.zeros(0, *shape))
        self.labels = nn.Module()
        for name in ("origins", "parts"):
            self.labels.register_buffer(name, torch.zeros(0, dtype=torch.uint8))

    def initialise(self, capture: Capture) -> None:
        """Nothing to do: the Gaussians come from the network, by `bake`."""

    def bake(self, prediction: "Prediction") -> None:
        attributes = prediction.assembly.combined.attributes()
        rest, harmonics = attributes["features_rest"], self.baked.get_buffer("features_rest").shape[1]
        attributes["features_rest"] = nn.functional.pad(rest, (0, 0, 0, harmonics - rest.shape[1]))
        for name, attribute in attributes.items():
            setattr(self.baked, name, attribute.detach().contiguous())
        self.labels.origins, self.labels.parts = prediction.assembly.origins, prediction.parts

    def gaussians(self) -> Gaussians:
        return Gaussians(**dict(self.baked.named_buffers()))

    def origins(self) -> Tensor:
        return self.labels.get_buffer("origins")

    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        assert self.network is not None
        groups: dict[str, list[nn.Parameter]] = {"backbone": [], "new_layers": []}
        for name, parameter in self.network.named_parameters():
            groups["backbone" if self.network.is_backbone(name) else "new_layers"].append(parameter)
        return groups

    def load_state_dict(self, state: Mapping[str, Tensor], **_: Any) -> None:  # type: ignore[override]
        if self.network is None:
            state = {key: tensor for key, tensor in state.items() if not key.startswith("network.")}
        super().load_state_dict(state)

    def view_outputs(self, camera: Camera, crop: OrientedBox | None = None) -> dict[str, Tensor]:
        """Adds each branch alone, before the same backdrop. The viewer has switches for that instead."""
        outputs = super().view_outputs(camera, crop)
        if self.in_viewer:
            return outputs
        gaussians, parts = self.gaussians(), self.labels.get_buffer("parts")
        inside = True if crop is None else crop.within(gaussians.means)
        for name, hidden in BRANCHES.items():
            alone = render(gaussians[(parts != hidden) & inside], camera, background=self._view_background())
            outputs[f"rgb_{name}"] = alone.rgb.clamp(0, 1)
        return outputs

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        """The plain names score the combined Gaussians."""
        scores, images = super().get_image_metrics_and_images(outputs, batch)
        for name in BRANCHES:
            alone, pictures = super().get_image_metrics_and_images({"rgb": outputs[f"rgb_{name}"]}, batch)
            scores |= {f"{name}_{metric}": value for metric, value in alone.items()}
            images[name] = pictures["img"]
        return scores, images
