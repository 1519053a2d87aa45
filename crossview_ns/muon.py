"""The optimiser that trains the small network from scratch. PyTorch's own Muon is recent, and takes no convolutions."""

from collections.abc import Iterable

import torch
from jaxtyping import Float
from torch import Tensor

from crossview_ns.precision import reduced_precision

_LEAST_SHAPE = (16, 32)
"""Outputs and inputs. Smaller layers read the hints or write the results, and take Adam's steps."""
_MOMENTUM, _SQUARE_MOMENTUM = 0.95, 0.999
_STEP_SIZE = 0.3
"""The root mean square of an orthogonal step, in learning rates: about that of Adam's."""
_QUINTIC = (3.4445, -4.775, 2.0315)
_ITERATIONS = 4


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum (Jordan et al. 2024) for the hidden layers' matrices, and Adam for all else."""

    def __init__(self, params: Iterable[Tensor], lr: float, eps: float = 1e-8) -> None:
        super().__init__(params, {"lr": lr, "eps": eps})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state, gradient = self.state[weight], weight.grad
                is_matrix = len(weight) >= _LEAST_SHAPE[0] and weight[0].numel() >= _LEAST_SHAPE[1]
                if not state:
                    state.update(step=0, exp_avg=torch.zeros_like(weight))
                    state.update({} if is_matrix else {"exp_avg_sq": torch.zeros_like(weight)})
                state["step"] += 1
                mean = state["exp_avg"].lerp_(gradient, 1 - _MOMENTUM)
                if is_matrix:
                    turned = orthogonalised(gradient.lerp(mean, _MOMENTUM).flatten(1))
                    weight.sub_(turned.reshape(weight.shape), alpha=group["lr"] * _STEP_SIZE * max(turned.shape) ** 0.5)
                else:
                    square = state["exp_avg_sq"].lerp_(gradient.square(), 1 - _SQUARE_MOMENTUM)
                    size = (square / (1 - _SQUARE_MOMENTUM ** state["step"])).sqrt_().add_(group["eps"])
                    weight.addcdiv_(mean, size, value=-group["lr"] / (1 - _MOMENTUM ** state["step"]))


def orthogonalised(matrix: Float[Tensor, "rows columns"]) -> Float[Tensor, "rows columns"]:
    """The matrix with all but its faintest singular values brought near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-9)
    with reduced_precision(matrix.device):
        for _ in range(_ITERATIONS):
            gram = matrix @ matrix.T
            polynomial = torch.addmm(gram, gram, gram, beta=_QUINTIC[1], alpha=_QUINTIC[2])
            matrix = torch.addmm(matrix, polynomial, matrix, beta=_QUINTIC[0])
    return matrix
