"""Optimiser and learning-rate configs for a method's `optimizers` table."""

from dataclasses import dataclass, field

from nerfstudio.engine.optimizers import AdamOptimizerConfig, OptimizerConfig
from nerfstudio.engine.schedulers import Scheduler, SchedulerConfig
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from tyro.conf import Suppress

from geosplat.rows import RowAdam


@dataclass
class FusedAdamConfig(AdamOptimizerConfig):
    """Adam, in one pass over each parameter."""

    eps: float = 1e-15
    """Added to the gradient's magnitude before dividing by it. A single Gaussian's gradient is tiny."""
    fused: bool = True
    """Whether to use PyTorch's fused kernel."""


@dataclass
class RowAdamConfig(OptimizerConfig):
    """Adam on only the Gaussians that a step has used."""

    _target: type = RowAdam
    max_norm: Suppress[None] = None


@dataclass
class DecaySchedulerConfig(SchedulerConfig):
    """Exponential decay. nerfstudio's own leaves NumPy numbers in checkpoints, which PyTorch then refuses to load."""

    _target: type = field(default_factory=lambda: DecayScheduler)
    final_ratio: float = 0.01
    """The last learning rate, as a fraction of the first."""
    max_steps: int | None = None
    """Steps over which the rate falls; by default, the whole run."""


class DecayScheduler(Scheduler):
    config: DecaySchedulerConfig

    def get_scheduler(self, optimizer: Optimizer, lr_init: float) -> LambdaLR:
        ratio, steps = self.config.final_ratio, self.config.max_steps
        assert steps is not None, "the trainer fills in the run's length"
        return LambdaLR(optimizer, lambda step: ratio ** min(step / max(steps, 1), 1.0))
