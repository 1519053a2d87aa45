"""Joins the network to its scenes while training, and keeps the model's baked Gaussians up to date."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn

from crossview_ns.model import CrossViewModel, CrossViewModelConfig
from crossview_ns.options import ExampleOptions
from geosplat.errors import InputError
from geosplat.host.pipeline import SplatPipeline, SplatPipelineConfig
from geosplat.progress import say


@dataclass
class CrossViewPipelineConfig(SplatPipelineConfig):
    """The scenes and the network."""

    _target: type = field(default_factory=lambda: CrossViewPipeline)
    model: CrossViewModelConfig = field(default_factory=CrossViewModelConfig)
    """The network and its losses."""
    examples: ExampleOptions = field(default_factory=ExampleOptions)
    """How scenes are cut into training examples."""


class CrossViewPipeline(SplatPipeline):
    config: CrossViewPipelineConfig
    model: CrossViewModel

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._stale = False

    def start_learning(self, seed: int) -> None:
        """Load the network, and choose between adapting to the one scene and learning from the many."""
        from crossview_ns.budget import require_memory_to_splat, require_memory_to_train
        from crossview_ns.examples import Examples, ManyScenes, OneScene
        from crossview_ns.learner import Learner
        from crossview_ns.splatter import Splatter

        metadata, options = self.datamanager.train_dataparser_outputs.metadata, self.config.model
        if "street_scene" not in metadata:
            raise InputError("Cross-View Splatter needs photos placed on a map. Use its own parser, crossview-data.")
        self.splatter = splatter = Splatter(options.splatter, self.device)
        require_memory_to_splat(metadata["street_scene"].capture, options.splatter, self.device)
        require_memory_to_train(splatter.network, self.device)
        self.model.network = splatter.network
        splatter.network.aggregator.checkpointing = options.gradient_checkpointing
        scene = splatter.aligned(metadata["street_scene"])
        examples: Examples
        if scenes := metadata["training_scenes"]:
            examples = ManyScenes(splatter, self.config.examples, scenes, seed)
        else:
            examples = OneScene(splatter, self.config.examples, scene)
            if examples.count == 1:
                say("All photos were taken from one spot, so training can fit them but cannot learn their depth.")
        # A tuple keeps the learner, which holds the network again, out of checkpoints.
        self._learner: tuple[nn.Module] = (Learner(examples, options.losses, seed),)
        self._shown = splatter.encode(splatter.priors(scene))
        self._stale = True

    def share_learning(self) -> None:
        """Average gradients over the process group from now on. Every process starts from the first one's weights."""
        devices = [self.device] if self.device.type == "cuda" else None
        # Which heads get a gradient depends on each scene's tile and labels.
        self._learner = (nn.parallel.DistributedDataParallel(*self._learner, devices, find_unused_parameters=True),)

    def get_train_loss_dict(self, step: int) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        self._stale = True
        shared = distributed.is_initialized()
        draw = step * distributed.get_world_size() + distributed.get_rank() if shared else step
        return {}, self._learner[0](draw), {}

    @torch.no_grad()
    def bake(self) -> None:
        """Give the model the network's present prediction of the run's scene."""
        if self._stale:
            self.model.bake(self.splatter.predict(self._shown))
            self._stale = False

    def get_eval_image_metrics_and_images(self, step: int) -> Any:
        self.bake()
        return super().get_eval_image_metrics_and_images(step)

    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        self.bake()
        return super().get_average_eval_image_metrics(step, output_path, get_std)
