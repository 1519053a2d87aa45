"""The small network's optimiser, against the singular value decomposition and PyTorch's Adam."""

import pytest
import torch

from crossview_ns.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(16, 200), (96, 32)])
def test_a_step_keeps_the_singular_vectors_and_evens_out_their_values(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=torch.Generator().manual_seed(0)), False)
    values = torch.logspace(-3, -4, min(shape))
    found = left.T @ orthogonalised(left * values @ right).float() @ right.T
    assert found.diag().min() > 0.6 and found.diag().max() < 1.3
    assert (found - found.diag().diag()).abs().max() < 0.1


def test_biases_take_adams_steps():
    torch.manual_seed(0)
    ours, theirs = torch.zeros(2, 40).unbind()
    optimisers = Muon([ours], 0.01), torch.optim.Adam([theirs], 0.01, betas=(0.95, 0.999))
    for gradient in torch.randn(5, 40):
        ours.grad = theirs.grad = gradient
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours, theirs)


def test_a_convolution_learns_another():
    torch.manual_seed(0)
    pupil, teacher = (torch.nn.Conv2d(4, 16, 3).to(memory_format=torch.channels_last) for _ in range(2))
    optimiser, errors = Muon(pupil.parameters(), 0.02), []
    for images in torch.randn(60, 2, 4, 12, 12):
        optimiser.zero_grad()
        errors.append((pupil(images) - teacher(images).detach()).square().mean())
        errors[-1].backward()
        optimiser.step()
    assert errors[-1] < 0.1 * errors[0]
