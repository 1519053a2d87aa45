"""One training step's losses, as a module that DistributedDataParallel can wrap."""

import numpy as np
from torch import Tensor, nn

from crossview_ns.examples import Examples
from crossview_ns.losses import losses
from crossview_ns.options import LossWeights
from geosplat.errors import ModelUnavailableError
from geosplat.metrics import lpips_network
from geosplat.progress import say


class Learner(nn.Module):
    def __init__(self, examples: Examples, weights: LossWeights, seed: int) -> None:
        super().__init__()
        weights.check()
        self.examples, self.weights, self.seed = examples, weights, seed
        self.network = examples.splatter.network
        self._lpips = _frozen_lpips(examples) if weights.perceptual > 0 else []

    def forward(self, draw: int) -> dict[str, Tensor]:
        """The losses of the `draw`-th example. Every pass takes each example once, in an order of its own."""
        number, position = divmod(draw, self.examples.count)
        order = np.random.default_rng([self.seed, number]).permutation(self.examples.count)
        example = self.examples.get(int(order[position]))
        prediction = self.examples.splatter.predict(example.scene)
        random = np.random.default_rng([self.seed, number, position + 1])
        return losses(prediction, example.labels, self.weights, random, *self._lpips)


def _frozen_lpips(examples: Examples) -> list[nn.Module]:
    """In a list, which keeps it from being taken for a part of the module."""
    try:
        return [lpips_network().to(examples.splatter.device).requires_grad_(False)]
    except ModelUnavailableError as error:
        say(f"Training without the perceptual loss. {error}")
        return []
