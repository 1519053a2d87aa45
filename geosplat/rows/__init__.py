"""Training some rows of a large table, at a cost that follows those rows and not the table."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor


def _flat(tensor: Tensor) -> np.ndarray:
    return tensor.detach().view(-1).numpy()


class _TakeRows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor) -> Tensor:
        context.rows, context.shape = rows, table.shape
        if not table.is_cpu:
            return table.index_select(0, rows)
        from geosplat.parallel import launch
        from geosplat.rows.kernels import take

        taken = table.new_empty(len(rows), *table.shape[1:])
        launch(take, _flat(table), rows.numpy(), table.shape[1:].numel(), _flat(taken))
        return taken

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        indices = context.rows.long()[None]
        return torch.sparse_coo_tensor(indices, gradient.contiguous(), context.shape, check_invariants=False), None


def take_rows(table: Float[Tensor, "n *columns"], rows: Int[Tensor, "m"]) -> Float[Tensor, "m *columns"]:
    """`table[rows]` with a sparse gradient, for `RowAdam`. The rows must be distinct, and are fastest in order."""
    return _TakeRows.apply(table, rows)


class RowAdam(torch.optim.Optimizer):
    """Adam on the rows of one `take_rows`. The others, and their moments, rest.

    Rows have had different numbers of steps, so the moments' bias is not corrected. With the default betas a row's
    first step is `lr` all the same, and its next dozens up to twice that.
    """

    def __init__(
        self, params: Iterable[Tensor], lr: float, eps: float = 1e-15, betas: tuple[float, float] = (0.9, 0.99)
    ) -> None:
        super().__init__(params, {"lr": lr, "eps": eps, "betas": betas})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in (table for table in group["params"] if table.grad is not None):
                state = self.state[table]
                if not state:
                    state.update(exp_avg=torch.zeros_like(table), exp_avg_sq=torch.zeros_like(table))
                rows, gradient = table.grad._indices()[0], table.grad._values()
                update = _update_on_cpu if table.is_cpu else _update
                settings = (group["lr"], group["eps"], *group["betas"])
                update(table, state["exp_avg"], state["exp_avg_sq"], rows, gradient, settings)


def _update(
    table: Tensor, mean: Tensor, square: Tensor, rows: Tensor, gradient: Tensor, settings: tuple[float, ...]
) -> None:
    rate, eps, beta1, beta2 = settings
    mean[rows] = new_mean = mean[rows].lerp_(gradient, 1 - beta1)
    square[rows] = new_square = square[rows].lerp_(gradient.square(), 1 - beta2)
    table[rows] -= rate * new_mean / (new_square.sqrt() + eps)


def _update_on_cpu(
    table: Tensor, mean: Tensor, square: Tensor, rows: Tensor, gradient: Tensor, settings: tuple[float, ...]
) -> None:
    from geosplat.parallel import launch
    from geosplat.rows.kernels import adam

    arrays = map(_flat, (table, mean, square, gradient))
    launch(adam, *arrays, rows.numpy(), table.shape[1:].numel(), np.array(settings, np.float32))
    torch.autograd.graph.increment_version(table)
