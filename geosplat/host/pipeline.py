"""The pipeline that joins a splat model to its photos, in training and in every later command."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from nerfstudio.pipelines.base_pipeline import VanillaPipeline, VanillaPipelineConfig

from geosplat import metrics
from geosplat.errors import InputError, ModelUnavailableError
from geosplat.host import checkpoints
from geosplat.host.datamanager import NO_HELD_OUT_VIEWS, SplatDataManager, SplatDataManagerConfig
from geosplat.host.model import SplatModel, SplatModelConfig
from geosplat.host.viewer_panel import ScenePanel
from geosplat.progress import Stage, recorded, say
from geosplat.render import usable_device
from geosplat.report.contents import HeldOut, pictured
from geosplat.report.journal import READING


@dataclass
class SplatPipelineConfig(VanillaPipelineConfig):
    """The photos and the model."""

    _target: type = field(default_factory=lambda: SplatPipeline)
    datamanager: SplatDataManagerConfig = field(default_factory=SplatDataManagerConfig)
    """How photos are read and served."""
    model: SplatModelConfig = field(default_factory=SplatModelConfig)
    """The method's own options."""


class SplatPipeline(VanillaPipeline):
    datamanager: SplatDataManager
    model: SplatModel

    def __init__(self, config: SplatPipelineConfig, device: torch.device | str, **kwargs: Any) -> None:
        # `ns-eval` and its siblings choose any GPU that they see, even one for which gsplat cannot be built.
        if torch.device(device).type == "cuda" and usable_device("cuda") != "cuda":
            device = "cpu"
        with recorded(Stage(READING)):
            super().__init__(config, str(device), **kwargs)
        self.wants_training_metrics = True
        """The trainer clears this on steps that it does not log."""
        self.latest_held_out: tuple[int | None, list[HeldOut]] = (None, [])
        """The latest training step that scored all held-out views, and the result."""
        self.scene_panel = ScenePanel()

    def get_train_loss_dict(self, step: int) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        camera, batch = self.datamanager.next_train(step)
        outputs = self._model(camera)
        scores = self.model.get_metrics_dict(outputs, batch) if self.wants_training_metrics else {}
        return outputs, self.model.get_loss_dict(outputs, batch, scores), scores

    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        """Mean scores of the held-out views. Training passes its step, and gets no LPIPS."""
        held_out, training = self.datamanager.eval_dataset, self.datamanager.train_dataset
        if len(held_out) == 0:
            raise InputError(NO_HELD_OUT_VIEWS)
        if shared := set(held_out.image_filenames) & set(training.image_filenames):
            say(f"{len(shared)} of these {len(held_out)} views were also trained on, so the scores are too high.")
        if step is not None:
            views = self.score_held_out(range(len(held_out)))
            self.latest_held_out = step, views
            return {name: torch.tensor([view.scores[name] for view in views]).mean().item() for name in views[0].scores}
        self.model.scores_lpips = _has_lpips()
        was_training = self.training
        try:
            scores = super().get_average_eval_image_metrics(step, output_path, get_std)
        finally:
            self.model.scores_lpips = False
            self.train(was_training)
        # One view has no standard deviation, and JSON has no NaN.
        return {name: value for name, value in scores.items() if not (name.endswith("_std") and math.isnan(value))}

    def score_held_out(self, indices: Iterable[int]) -> list[HeldOut]:
        """Render and score these held-out views, keeping the pictures of those that a report shows."""
        manager, views = self.datamanager, []
        names, was_training = manager.photo_names("eval"), self.training
        self.eval()
        try:
            for index in indices:
                batch = dict(manager.cached_eval[index])
                outputs = self.model.get_outputs_for_camera(manager.eval_dataset.cameras[index : index + 1])
                scores, _ = self.model.get_image_metrics_and_images(outputs, batch)
                pair = (self.model._photo(batch), outputs["rgb"]) if index in pictured(len(names)) else None
                pictures = pair and (metrics.to_8_bits(pair[0]), metrics.to_8_bits(pair[1]))
                views.append(HeldOut(names[index], scores, pictures))
        finally:
            self.train(was_training)
        return views

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        super().load_pipeline(checkpoints.without_version(loaded_state), step)


def _has_lpips() -> bool:
    try:
        metrics.lpips_network()
    except ModelUnavailableError as error:
        say(f"Scoring without LPIPS. {error}")
        return False
    return True
