import pytest
import torch
from skimage.metrics import structural_similarity

from geosplat.errors import InputError
from geosplat.render import cuda, photometric_loss
from geosplat.render.cpu import backend


def image_pair(height, width):
    generator = torch.Generator().manual_seed(0)
    photo = torch.rand(height, width, 3, generator=generator)
    return (0.7 * photo + 0.4 * torch.rand(height, width, 3, generator=generator)).requires_grad_(), photo


@pytest.mark.parametrize("size", [(11, 11), (12, 37), (48, 64), (75, 16)])
@pytest.mark.parametrize("workers", [1, 2, 13])
def test_fused_loss_and_gradient_match_plain_pytorch(size, workers, monkeypatch):
    monkeypatch.setattr(backend, "worker_count", lambda: workers)
    rendered, photo = image_pair(*size)
    ours, theirs = 3 * photometric_loss(rendered, photo, 0.6), 3 * cuda.photometric_loss(rendered, photo, 0.6)
    torch.testing.assert_close(ours, theirs)
    gradient, truth = (torch.autograd.grad(loss, rendered)[0] for loss in (ours, theirs))
    assert (gradient - truth).norm() < 1e-4 * truth.norm()


def test_ssim_is_that_of_scikit_image():
    rendered, photo = image_pair(40, 50)
    options = {"channel_axis": 2, "gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    expected = structural_similarity(rendered.detach().numpy(), photo.numpy(), **options)
    assert 1 - photometric_loss(rendered, photo, 1.0).item() == pytest.approx(expected, abs=1e-5)


def test_masked_pixels_teach_nothing():
    rendered, photo = image_pair(30, 30)
    mask = torch.arange(30).expand(30, 30) < 14
    photometric_loss(rendered, photo, mask=mask).backward()
    assert rendered.grad[mask].all() and not rendered.grad[~mask].any()


def test_images_smaller_than_the_window_are_refused():
    with pytest.raises(InputError, match="at least 11"):
        photometric_loss(*image_pair(10, 40))
