"""The geometry of Gaussians: their covariances, and moving them to another frame."""

from math import log

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from geosplat.export.colours import harmonics
from geosplat.gaussians import Gaussians


def moved(
    gaussians: Gaussians, rotation: Float[np.ndarray, "3 3"], scale: float, translation: Float[np.ndarray, "3"]
) -> Gaussians:
    """Each centre x goes to `scale * rotation @ x + translation`. Cameras moved alike see the same picture."""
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


def covariances(gaussians: Gaussians) -> Float[np.ndarray, "n 3 3"]:
    axes = Rotation.from_quat(gaussians.quats.numpy()[:, [1, 2, 3, 0]]).as_matrix()
    axes *= np.exp(gaussians.scales.numpy().astype(np.float64))[:, None]
    return axes @ axes.swapaxes(1, 2)


def _harmonic_rotation(rotation: Float[np.ndarray, "3 3"], degree: int) -> Float[np.ndarray, "harmonics harmonics"]:
    """New coefficients from old. A turned harmonic is a sum of those of its degree, so a fit on samples is exact."""
    directions = np.random.default_rng(0).normal(size=(64, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.linalg.lstsq(harmonics(directions @ rotation.T, degree), harmonics(directions, degree), rcond=None)[0]
