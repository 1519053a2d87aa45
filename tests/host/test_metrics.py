import huggingface_hub
import numpy as np
import pytest
import torch
from mediapy import to_uint8
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from geosplat import metrics
from geosplat.errors import InputError


@pytest.fixture
def pair(tiny_scene):
    photo = np.asarray(Image.open(tiny_scene / "images/training_000.png"))[:95, :127]
    noise = np.random.default_rng(0).normal(0, 12, photo.shape)
    return photo, np.clip(np.roll(photo, 1, axis=0) + noise, 0, 255).astype(np.uint8)


def test_psnr_and_ssim_match_scikit_image(pair):
    expected = structural_similarity(*pair, channel_axis=2, gaussian_weights=True, use_sample_covariance=False)
    assert metrics.ssim(*pair) == pytest.approx(expected, abs=1e-9)
    assert metrics.psnr(*pair) == pytest.approx(peak_signal_noise_ratio(*pair), abs=1e-9)


def test_identical_images_score_finitely(pair):
    assert metrics.psnr(pair[0], pair[0]) == 100
    assert metrics.ssim(pair[0], pair[0]) == pytest.approx(1)


def test_renders_are_rounded_as_ns_render_saves_them():
    image = torch.rand(40, 50, 3, generator=torch.Generator().manual_seed(0)) * 1.2 - 0.1
    np.testing.assert_array_equal(metrics.to_8_bits(image), to_uint8(image.numpy()))


@pytest.mark.parametrize(("metric", "side"), [(metrics.ssim, 10), (metrics.lpips, 15)])
def test_images_too_small_to_score_are_refused(metric, side):
    image = np.zeros((side, 40, 3), np.uint8)
    with pytest.raises(InputError, match=f"40 × {side}"):
        metric(image, image)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lpips_matches_torchmetrics(pair):
    from safetensors.torch import load_file
    from torchmetrics.functional.image.lpips import _LPIPS

    weights = huggingface_hub.try_to_load_from_cache(metrics.VGG_REPOSITORY, "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip("needs VGG in the Hugging Face cache: one ns-eval downloads it")
    vgg, theirs = load_file(weights), _LPIPS(net="vgg", pnet_rand=True).eval()
    theirs.net.load_state_dict({key: vgg[f"features.{key.split('.', 1)[1]}"] for key in theirs.net.state_dict()})
    expected = theirs(*(torch.tensor(image).permute(2, 0, 1)[None] / 255 for image in pair), normalize=True)
    assert metrics.lpips(*pair) == pytest.approx(expected.item(), abs=1e-5)
