"""How closely a render matches a photo: PSNR, SSIM and LPIPS of 8-bit RGB images."""

import warnings
from functools import cache

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from geosplat.errors import InputError, ModelUnavailableError

Image = UInt8[np.ndarray, "height width 3"]

VGG_REPOSITORY = "timm/vgg16.tv_in1k"
SSIM_WINDOW_PX = 11
LPIPS_MIN_SIDE_PX = 16


def to_8_bits(image: Float[Tensor, "height width 3"]) -> Image:
    """Round an image in [0, 1] as saving it to a PNG would."""
    return (image.detach().clamp(0, 1) * 255 + 0.5).to(torch.uint8).numpy(force=True)


def psnr(photo: Image, render: Image) -> float:
    """Peak signal-to-noise ratio in dB. Identical images give 100, which unlike infinity can be averaged."""
    squared_error = np.mean(np.square((photo.astype(np.float64) - render) / 255))
    return float(-10 * np.log10(max(squared_error, 1e-10)))


def ssim(photo: Image, render: Image) -> float:
    """Structural similarity (Wang et al. 2004), over every whole Gaussian window of 11 px and sigma 1.5 px."""
    _require_side(photo, SSIM_WINDOW_PX, "SSIM")
    inner = slice(SSIM_WINDOW_PX // 2, -(SSIM_WINDOW_PX // 2))

    def local_mean(image: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(image, (SSIM_WINDOW_PX, SSIM_WINDOW_PX), 1.5)[inner, inner]

    x, y = photo / 255, render / 255
    mean_x, mean_y = local_mean(x), local_mean(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = local_mean(x * y) - product, local_mean(x * x + y * y) - squares
    c1, c2 = 0.01**2, 0.03**2
    return float(np.mean((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))))


def lpips(photo: Image, render: Image, device: torch.device | str = "cpu") -> float:
    """Learned perceptual distance (Zhang et al. 2018) on VGG-16. The first call may download 553 MB."""
    _require_side(photo, LPIPS_MIN_SIDE_PX, "LPIPS")
    pair = [torch.tensor(image, device=device).permute(2, 0, 1)[None] / 255 for image in (photo, render)]
    with torch.no_grad():
        return float(lpips_network().to(device)(*pair, normalize=True))


@cache
def lpips_network() -> torch.nn.Module:
    """The LPIPS network, with VGG's weights from the Hugging Face cache or hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from lpips import LPIPS
    from safetensors import safe_open

    path = try_to_load_from_cache(VGG_REPOSITORY, "model.safetensors")
    if not isinstance(path, str):
        try:
            path = hf_hub_download(VGG_REPOSITORY, "model.safetensors")
        except Exception as error:  # The hub raises its HTTP client's errors, which differ between releases.
            raise ModelUnavailableError(
                f"LPIPS needs {VGG_REPOSITORY} (553 MB), which could not be downloaded ({type(error).__name__}). "
                "Connect to the Hugging Face hub once, or copy that model into its cache."
            ) from error
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torchvision")  # The package uses a deprecated argument.
        network = LPIPS(net="vgg", pnet_rand=True, verbose=False)
    with safe_open(path, "pt") as vgg:
        # The network's "slice2.5.weight" is the file's "features.5.weight".
        weights = {key: vgg.get_tensor("features." + key.split(".", 1)[1]) for key in network.net.state_dict()}
    network.net.load_state_dict(weights)
    return network.eval()


def _require_side(image: Image, side_px: int, metric: str) -> None:
    height, width = image.shape[:2]
    if min(height, width) < side_px:
        raise InputError(f"{metric} needs images of at least {side_px} px a side, not {width} × {height}.")
