"""Moving Gaussians to another frame, so that cameras moved with them see the same picture."""

from math import factorial, log

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from scipy.special import lpmv

from geosplat.gaussians import Gaussians


def moved(
    gaussians: Gaussians, rotation: Float[np.ndarray, "3 3"], scale: float, translation: Float[np.ndarray, "3"]
) -> Gaussians:
    """Each centre x goes to `scale * rotation @ x + translation`. Quaternions come out with unit length."""
    means = gaussians.means.double() @ torch.from_numpy(scale * rotation.T) + torch.from_numpy(translation)
    x, y, z, w = Rotation.from_matrix(rotation).as_quat()
    left_product = torch.tensor([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]]).float()
    rest = gaussians.features_rest
    if gaussians.sh_degree and not np.array_equal(rotation, np.eye(3)):
        mixing = torch.from_numpy(_harmonic_rotation(rotation, gaussians.sh_degree)).float()
        rest = (rest.flatten(1) @ torch.kron(mixing.T.contiguous(), torch.eye(3))).view(rest.shape)
    return Gaussians(
        means=means.float(),
        scales=gaussians.scales + log(scale),
        quats=torch.nn.functional.normalize(gaussians.quats) @ left_product.T,
        opacities=gaussians.opacities,
        features_dc=gaussians.features_dc,
        features_rest=rest,
    )


def _harmonic_rotation(rotation: Float[np.ndarray, "3 3"], degree: int) -> Float[np.ndarray, "harmonics harmonics"]:
    """New coefficients from old. A turned harmonic is a sum of those of its degree, so a fit on samples is exact."""
    directions = np.random.default_rng(0).normal(size=(64, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.linalg.lstsq(_harmonics(directions @ rotation.T, degree), _harmonics(directions, degree), rcond=None)[0]


def _harmonics(directions: Float[np.ndarray, "n 3"], highest_degree: int) -> Float[np.ndarray, "n harmonics"]:
    """Those after the constant, in the order and signs of 3DGS, each degree up to a factor."""
    azimuth = np.arctan2(directions[:, 1], directions[:, 0])
    columns = []
    for degree in range(1, highest_degree + 1):
        for order in range(-degree, degree + 1):
            m = abs(order)
            norm = np.sqrt((2 if m else 1) * factorial(degree - m) / factorial(degree + m))
            columns.append(norm * lpmv(m, degree, directions[:, 2]) * (np.sin if order < 0 else np.cos)(m * azimuth))
    return np.column_stack(columns)
