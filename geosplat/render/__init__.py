"""One differentiable Gaussian renderer with two back ends: gsplat on CUDA, and Numba kernels on the CPU."""

from geosplat.render._api import photometric_loss, render, usable_device
from geosplat.render.rendering import Rendering

__all__ = ["Rendering", "photometric_loss", "render", "usable_device"]
