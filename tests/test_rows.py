import pytest
import torch

from geosplat import rows
from geosplat.rows import RowAdam, take_rows


def some_rows(generator):
    return (torch.rand(10_000, generator=generator) < 0.8).nonzero()[:, 0].int()


@pytest.mark.parametrize("columns", [(1,), (4,), (8, 3)])
def test_taking_rows_is_indexing(columns):
    generator = torch.Generator().manual_seed(0)
    table, chosen = torch.randn(10_000, *columns, generator=generator, requires_grad=True), some_rows(generator)
    assert torch.equal(take_rows(table, chosen), table[chosen])
    ours, theirs = (torch.autograd.grad(x.sin().sum(), table)[0] for x in (take_rows(table, chosen), table[chosen]))
    assert torch.equal(ours.to_dense(), theirs)


@pytest.mark.parametrize("update", [rows._update_on_cpu, rows._update])
def test_row_adam_is_pytorchs_sparse_adam_without_bias_correction(update, monkeypatch):
    monkeypatch.setattr(rows, "_update_on_cpu", update)
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(10_000, 3, generator=generator)
    tables = [start.clone().requires_grad_() for _ in range(2)]
    ours, theirs = (
        RowAdam(tables[:1], lr=0.1, eps=1e-3),
        torch.optim.SparseAdam(tables[1:], betas=(0.9, 0.99), eps=1e-3),
    )
    for step in range(1, 6):
        chosen, version = some_rows(generator), tables[0]._version
        theirs.param_groups[0]["lr"] = 0.1 * (1 - 0.9**step) / (1 - 0.99**step) ** 0.5
        for table, optimiser in zip(tables, (ours, theirs), strict=True):
            optimiser.zero_grad()
            take_rows(table, chosen).square().sum().backward()
            optimiser.step()
        assert tables[0]._version > version
    torch.testing.assert_close(*tables)
