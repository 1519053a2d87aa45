from dataclasses import replace

import numpy as np
import pytest
import torch
from nerfstudio.cameras.cameras import CameraType

from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.host.cameras import camera_from_nerfstudio, camera_from_rays
from geosplat.host.dataparser import to_nerfstudio


@pytest.fixture(params=[False, True], ids=["perspective", "orthographic"])
def camera(request):
    target, position = np.array([0.2, 0.1, 0.0]), np.array([1.0, -2.0, 3.0])
    centred = Camera.looking_at(target, position, width=63, height=47, focal_px=50, orthographic=request.param)
    return replace(centred, fy=58.0, cx=29.0, cy=26.5)


@pytest.mark.parametrize(
    "convert", [lambda one, _: camera_from_nerfstudio(one), lambda _, rays: camera_from_rays(rays)]
)
def test_points_on_nerfstudios_rays_project_to_their_pixels(camera, convert):
    theirs = to_nerfstudio([camera])
    rays = theirs.generate_rays(camera_indices=0)
    ours = convert(theirs, rays)
    pixels, depth = ours.project((rays.origins + 2.5 * rays.directions).double().numpy())
    assert (ours.width, ours.height, ours.orthographic) == (63, 47, camera.orthographic)
    assert (depth > 0).all()
    np.testing.assert_allclose(pixels, ours.pixel_centres(), atol=1e-3)


def test_a_fisheye_is_refused_rather_than_drawn_as_a_pinhole(camera):
    theirs = to_nerfstudio([camera])
    theirs.camera_type[:] = CameraType.FISHEYE.value
    with pytest.raises(InputError, match="fisheye"):
        camera_from_nerfstudio(theirs)


def test_loose_rays_have_no_camera(camera):
    rays = to_nerfstudio([camera]).generate_rays(camera_indices=0)
    assert camera_from_rays(rays.flatten()) is None
    assert camera_from_rays(rays[torch.randperm(47, generator=torch.Generator().manual_seed(0))]) is None
