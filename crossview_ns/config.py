"""The `crossview-splatter` methods, as nerfstudio discovers them."""

from dataclasses import dataclass, field
from typing import Any

from nerfstudio.engine.optimizers import OptimizerConfig
from nerfstudio.engine.schedulers import Scheduler
from nerfstudio.plugins.types import MethodSpecification
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from crossview_ns.model import CrossViewModelConfig
from crossview_ns.muon import Muon
from crossview_ns.options import ExampleOptions, LossWeights, SplatterOptions
from crossview_ns.pipeline import CrossViewPipelineConfig
from crossview_ns.trainer import CrossViewTrainerConfig
from dataparsers.crossview import CrossviewDataParserConfig
from geosplat.host.datamanager import SplatDataManagerConfig
from geosplat.host.optimisers import DecaySchedulerConfig, FusedAdamConfig


@dataclass
class RampSchedulerConfig(DecaySchedulerConfig):
    """A short linear rise, which attention layers need, and then a linear fall."""

    _target: type = field(default_factory=lambda: RampScheduler)
    rise_share: float = 0.05
    """The share of the steps over which the rate rises."""


class RampScheduler(Scheduler):
    config: RampSchedulerConfig

    def get_scheduler(self, optimizer: Optimizer, lr_init: float) -> LambdaLR:
        steps, last = self.config.max_steps, self.config.final_ratio
        assert steps is not None, "the trainer fills in the run's length"
        rise = 1 + self.config.rise_share * steps
        return LambdaLR(optimizer, lambda step: min((step + 1) / rise, max(1 - step / steps, last)))


@dataclass
class MuonConfig(OptimizerConfig):
    """Orthogonalised momentum for the hidden layers, and Adam for the rest."""

    _target: type = Muon


def _muon(rate: float) -> dict[str, Any]:
    return {"optimizer": MuonConfig(lr=rate, eps=1e-8, max_norm=0.5), "scheduler": RampSchedulerConfig()}


def _adam(rate: float) -> dict[str, Any]:
    return {"optimizer": FusedAdamConfig(lr=rate, eps=1e-8, max_norm=0.5), "scheduler": RampSchedulerConfig()}


def _pipeline(model: CrossViewModelConfig, examples: ExampleOptions) -> CrossViewPipelineConfig:
    datamanager = SplatDataManagerConfig(dataparser=CrossviewDataParserConfig())
    return CrossViewPipelineConfig(datamanager=datamanager, model=model, examples=examples)


crossview_splatter = MethodSpecification(
    description="Cross-View Splatter: a splat from street photos and a map tile, with a network that trains on a CPU.",
    config=CrossViewTrainerConfig(
        method_name="crossview-splatter",
        pipeline=_pipeline(CrossViewModelConfig(), ExampleOptions()),
        optimizers={"backbone": _muon(1e-3), "new_layers": _muon(1e-3)},
    ),
)

crossview_splatter_vggt = MethodSpecification(
    description="Cross-View Splatter at the paper's size, starting from VGGT-1B or AnySplat. It needs a large GPU.",
    config=CrossViewTrainerConfig(
        method_name="crossview-splatter-vggt",
        pipeline=_pipeline(
            CrossViewModelConfig(
                splatter=SplatterOptions(weights="facebook/VGGT-1B"),
                losses=LossWeights(perceptual_crop_px=518),
                gradient_checkpointing=True,
                sh_degree=3,
            ),
            ExampleOptions(photo_side_px=518, tile_side_px=518, cached=16),
        ),
        optimizers={"backbone": _adam(1e-5), "new_layers": _adam(1e-4)},
    ),
)
