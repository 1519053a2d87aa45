"""Trains the network, alone or with other processes, and saves its weights beside the baked scene."""

import time
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, Literal

from nerfstudio.engine.optimizers import Optimizers
from torch import distributed
from tyro.conf import Suppress

from crossview_ns import team
from crossview_ns.options import require_between
from crossview_ns.pipeline import CrossViewPipeline, CrossViewPipelineConfig
from geosplat.host.config import SplatTrainerConfig
from geosplat.host.trainer import SplatTrainer
from geosplat.progress import say

WEIGHTS_FILE = "weights.safetensors"
ONE_SCENE_STEPS = 60
MANY_SCENES_STEPS = 3000
_VIEWER_BAKE_INTERVAL_S = 10.0


@dataclass
class CrossViewTrainerConfig(SplatTrainerConfig):
    """How the network is trained, logged and saved."""

    _target: type = field(default_factory=lambda: CrossViewTrainer)
    pipeline: CrossViewPipelineConfig = field(default_factory=CrossViewPipelineConfig)
    """The scenes and the network."""
    max_num_iterations: int | None = None  # type: ignore[assignment]
    """Steps in all, counting those of a resumed run. By default 60 on one scene, and 3000 on many."""

    steps_per_photo: Suppress[int] = 0
    mixed_precision: Suppress[bool] = False
    use_grad_scaler: Suppress[bool] = False
    processes: Suppress[tuple[int, int]] = (1, 1)
    """Devices on each machine, and machines. nerfstudio is told of one each, so that it leaves the launch to us."""

    def check_devices(self) -> None:
        team.check(self.machine)

    def save_config(self) -> None:
        for options in (self.pipeline.model.splatter, self.pipeline.model.losses, self.pipeline.examples):
            options.check()
        if self.max_num_iterations is not None:
            require_between("max_num_iterations", self.max_num_iterations, 1, 1e9)
        machine = self.machine
        if machine.machine_rank > 0:
            # Machines may share a disk, where the first one writes the run.
            self.set_timestamp()
            self.timestamp += f"-machine{machine.machine_rank}"
        super().save_config()
        self.processes = (machine.num_devices, machine.num_machines)
        machine.num_devices = machine.num_machines = 1


class CrossViewTrainer(SplatTrainer):
    config: CrossViewTrainerConfig
    pipeline: CrossViewPipeline
    _baked_at = 0.0

    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        if self.local_rank == 0 and self.config.machine.machine_rank == 0:
            return super().setup(test_mode)
        self.pipeline = self.config.pipeline.setup(device=self.device, test_mode=test_mode)
        self.optimizers = self.setup_optimizers()
        self._load_checkpoint()

    def setup_optimizers(self) -> Optimizers:
        if self.config.max_num_iterations is None:
            many = self.pipeline.datamanager.train_dataparser_outputs.metadata.get("training_scenes")
            self.config.max_num_iterations = MANY_SCENES_STEPS if many else ONE_SCENE_STEPS
        self.pipeline.start_learning(self.config.machine.seed)
        optimisers = super().setup_optimizers()
        self.pipeline.bake()
        return optimisers

    def train(self) -> None:
        devices, machines = self.config.processes
        if devices * machines == 1:
            return super().train()
        say(f"Training in {devices * machines} processes.")
        machine = replace(self.config.machine, num_devices=devices, num_machines=machines)
        with team.gathered(machine, partial(_follow, self.config)):
            if machine.machine_rank > 0:
                return self.follow()
            self.pipeline.share_learning()
            super().train()

    def follow(self) -> None:
        """Take every step with the first process, which alone logs, scores and saves."""
        self.pipeline.share_learning()
        for step in count(self._start_step):
            if not team.goes_on(False, self.device):
                return
            super().train_iteration(step)

    def train_iteration(self, step: int) -> Any:
        if distributed.is_initialized():
            team.goes_on(True, self.device)
        return super().train_iteration(step)

    def _run_steps(self, signals: list[int]) -> None:
        super()._run_steps(signals)
        if distributed.is_initialized():
            team.goes_on(False, self.device)

    def _serve_viewer(self, step: int) -> None:
        watched = getattr(self.viewer_state, "render_statemachines", None)
        if watched and time.monotonic() - self._baked_at > _VIEWER_BAKE_INTERVAL_S:
            with self.train_lock:
                self.pipeline.bake()
            self._baked_at = time.monotonic()
        super()._serve_viewer(step)

    def save_checkpoint(self, step: int) -> None:
        from crossview_ns.network.weights import save_weights

        with self.train_lock:
            self.pipeline.bake()
        super().save_checkpoint(step)
        splatter = self.pipeline.splatter
        save_weights(splatter.network, splatter.encoder_source, self.base_dir / WEIGHTS_FILE)

    def _after_train(self) -> None:
        say(f"The network's weights, for `crossview splat --weights`: {self.base_dir / WEIGHTS_FILE}")
        super()._after_train()


def _follow(config: CrossViewTrainerConfig, device: int) -> None:
    trainer = CrossViewTrainer(config, local_rank=device)
    trainer.setup()
    trainer.follow()
