"""One training step's losses, as a module that DistributedDataParallel can wrap."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from crossview_ns.examples import Examples
from crossview_ns.losses import losses
from crossview_ns.network.model import Images
from crossview_ns.options import LossWeights
from geosplat.errors import ModelUnavailableError
from geosplat.metrics import lpips_network
from geosplat.progress import say

_DROPOUT = 0.25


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
        random = np.random.default_rng([self.seed, number, position + 1])
        scene = example.scene
        photos, tile = with_dropout(scene.photos, random), scene.tile and with_dropout(scene.tile, random)
        prediction = self.examples.splatter.predict(replace(scene, photos=photos, tile=tile))
        return losses(prediction, example.labels, self.weights, random, *self._lpips)


def with_dropout(images: Images, random: np.random.Generator) -> Images:
    """Without some of the encoder's features. They are the same on every pass, and would be learned by heart."""
    kept = torch.from_numpy(random.random(images.patches.shape, np.float32) >= _DROPOUT).to(images.patches.device)
    return replace(images, patches=images.patches * kept / (1 - _DROPOUT))


def _frozen_lpips(examples: Examples) -> list[nn.Module]:
    """In a list, which keeps it from being taken for a part of the module."""
    try:
        return [lpips_network().to(examples.splatter.device).requires_grad_(False)]
    except ModelUnavailableError as error:
        say(f"Training without the perceptual loss. {error}")
        return []
