from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components.renderers import background_color_override_context

from geosplat.camera import Camera
from geosplat.capture import Capture, View
from geosplat.errors import InputError
from geosplat.host.dataparser import to_nerfstudio
from tests.host.toy import SHEET_DEPTH, ToyModelConfig

COLOUR = (204, 102, 51)
BLUE = torch.tensor([0.0, 0.0, 1.0])
CAMERA = Camera.looking_at(np.zeros(3), np.array([0, 0, SHEET_DEPTH]), width=63, height=47, focal_px=60, up=(0, 1, 0))
WIDE = to_nerfstudio([replace(CAMERA, fx=20, fy=20)])
"""Sees the sheet in the middle of its picture, and nothing in the corners."""
PHOTO = np.full((47, 63, 3), COLOUR, np.uint8)


def empty_model(**options):
    return ToyModelConfig(**options).setup(scene_box=None, num_train_data=1)


def sheet_model(view=None, **options):
    model = empty_model(**options)
    model.start_from(Capture((view or View("photo", CAMERA, PHOTO),)))
    return model


def corner(model, **options):
    return model.get_outputs_for_camera(WIDE, **options)["rgb"][0, 0]


def in_viewer_thread(model, work):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(model.set_background, BLUE).result()
        return thread.submit(work).result()


def test_the_background_is_the_mean_of_unmasked_training_pixels():
    mask = np.tile(np.arange(63) < 30, (47, 1))
    model = sheet_model(View("photo", CAMERA, PHOTO * mask[..., None], mask))
    torch.testing.assert_close(corner(model), torch.tensor(COLOUR) / 255)


def test_wholly_masked_photos_are_refused():
    with pytest.raises(InputError, match="masks hide every"):
        sheet_model(View("photo", CAMERA, PHOTO, np.zeros((47, 63), bool)))


def test_the_viewers_background_reaches_neither_training_nor_scores():
    model = sheet_model()
    torch.testing.assert_close(in_viewer_thread(model, lambda: corner(model)), BLUE)
    torch.testing.assert_close(corner(model), torch.tensor(COLOUR) / 255)
    torch.testing.assert_close(model.training_outputs(replace(CAMERA, fx=20), 0)["rgb"][0, 0], corner(model))


def test_a_fisheye_preview_does_not_end_the_viewers_thread():
    model, fisheye = sheet_model(), to_nerfstudio([CAMERA])
    fisheye.camera_type[:] = CameraType.FISHEYE.value
    outputs = in_viewer_thread(model, lambda: model.get_outputs_for_camera(fisheye))
    torch.testing.assert_close(outputs["rgb"], BLUE.expand(47, 63, 3))


def test_a_camera_paths_background_is_used():
    with background_color_override_context(BLUE):
        torch.testing.assert_close(corner(sheet_model()), BLUE)


def test_odd_sizes_survive_and_empty_pixels_lie_behind_the_scene():
    outputs = sheet_model().get_outputs_for_camera(WIDE)
    assert {name: image.shape for name, image in outputs.items()} == {
        "rgb": (47, 63, 3),
        "depth": (47, 63, 1),
        "accumulation": (47, 63, 1),
    }
    assert outputs["accumulation"][0, 0] == 0
    assert outputs["depth"][0, 0] >= outputs["depth"][23, 31] == pytest.approx(SHEET_DEPTH, rel=1e-4)


def test_an_orthographic_picture_does_not_depend_on_distance():
    model = sheet_model()
    farther = CAMERA.world_from_camera.copy()
    farther[2, 3] *= 3
    near, far = (
        model.get_outputs_for_camera(to_nerfstudio([replace(CAMERA, world_from_camera=pose, fx=30, orthographic=True)]))
        for pose in (CAMERA.world_from_camera, farther)
    )
    assert 0.3 < near["accumulation"].mean() < 0.7
    torch.testing.assert_close(near["accumulation"], far["accumulation"])


@pytest.mark.filterwarnings("ignore:To copy construct")
def test_a_crop_box_applies_to_one_render_only():
    model = sheet_model()
    east = OrientedBox.from_params((1.0, 0.0, 0.0), (0.0, 0.0, 0.0), (2.0, 2.0, 2.0))
    cropped = model.get_outputs_for_camera(WIDE, obb_box=east)["accumulation"]
    assert cropped[23, 25] == 0 and cropped[23, 37] > 0.9
    assert model.get_outputs_for_camera(WIDE)["accumulation"][23, 25] > 0.9
    nowhere = OrientedBox.from_params((9.0, 0.0, 0.0), (0.0, 0.0, 0.0), (1.0, 1.0, 1.0))
    assert model.get_outputs_for_camera(WIDE, obb_box=nowhere)["accumulation"].max() == 0


def test_rgba_holds_no_trace_of_the_background():
    model = sheet_model()
    model.background.copy_(BLUE)
    rgba = model.get_rgba_image(model.get_outputs_for_camera(WIDE))
    fringe = rgba[(rgba[..., 3] > 0.05) & (rgba[..., 3] < 0.6)][:, :3]
    assert len(fringe) > 0
    torch.testing.assert_close(fringe, (torch.tensor(COLOUR) / 255).expand_as(fringe), atol=1e-3, rtol=0)


def test_depth_along_rays_reaches_the_surface():
    model, rays = sheet_model(), WIDE.generate_rays(camera_indices=0)
    depth = model.get_outputs_for_camera_ray_bundle(rays)["depth"]
    heights = (rays.origins + depth * rays.directions)[depth[..., 0] > 0][:, 2]
    assert len(heights) > 200 and heights.abs().max() < 1e-4
    assert depth[0, 0] == 0
    torch.testing.assert_close(model.get_outputs(rays[20:21, 36])["depth"], depth[20:21, 36], atol=2e-2, rtol=0)


def test_a_meshs_texture_takes_the_colour_under_each_texel():
    photo = PHOTO.copy()
    photo[:, 32:] = (0, 0, 255)
    model = sheet_model(View("photo", CAMERA, photo))
    # As `ns-export tsdf` casts them: in the shape of an image, but in no order.
    origins = torch.tensor([[[-0.3, 0, 0.1], [0.3, 0.2, 0.1]], [[0.3, -0.1, 0.1], [-0.2, 0.1, 0.1]]])
    ones = torch.ones(2, 2, 1)
    rays = RayBundle(origins, -BLUE * ones, ones, fars=0.2 * ones, metadata={"directions_norm": ones})
    expected = torch.where(origins[..., :1] > 0, BLUE, torch.tensor(COLOUR) / 255)
    torch.testing.assert_close(model.get_outputs_for_camera_ray_bundle(rays)["rgb"], expected)
    with pytest.raises(InputError, match="loose rays"):
        model.get_outputs_for_camera_ray_bundle(replace(rays, fars=None))


def test_masked_pixels_add_nothing_to_the_loss():
    model = sheet_model()
    outputs = model.training_outputs(CAMERA, 0)
    mask = torch.ones(47, 63, 1, dtype=torch.bool)
    mask[10:30, 10:30] = False
    photo = torch.tensor(PHOTO)
    clean, spoiled = (model.get_loss_dict(outputs, {"image": image, "mask": mask}) for image in (photo, photo * mask))
    assert spoiled["photometric"].item() == pytest.approx(clean["photometric"].item(), abs=0.01)
    assert model.get_loss_dict(outputs, {"image": photo * mask})["photometric"] > 0.05


def test_harmonics_join_training_by_the_step_and_views_use_them_all():
    model = sheet_model(sh_degree_interval=10)
    model.params["features_rest"].data[:, 1] = 0.3
    viewed = model.get_outputs_for_camera(to_nerfstudio([CAMERA]))["rgb"]
    model.update_to_step(9)
    assert (model.training_outputs(CAMERA, 0)["rgb"] - viewed).abs().max() > 0.1
    model.update_to_step(10)
    torch.testing.assert_close(model.training_outputs(CAMERA, 0)["rgb"], viewed)


def test_loading_resizes_parameters_and_integer_buffers_in_place():
    source, model = sheet_model(), empty_model()
    held = list(model.parameters())
    model.load_state_dict(source.state_dict())
    assert all(before is after for before, after in zip(held, model.parameters(), strict=True))
    torch.testing.assert_close(model.state_dict(), source.state_dict(), atol=0, rtol=0)


def test_a_missing_tensor_is_an_error_even_when_nerfstudio_retries_leniently():
    state = sheet_model().state_dict()
    del state["params.scales"]
    with pytest.raises(InputError, match="scales"):
        empty_model().load_state_dict(state, strict=False)


def test_a_checkpoint_of_another_degree_is_an_error():
    with pytest.raises(InputError, match="features_rest"):
        empty_model(sh_degree=1).load_state_dict(sheet_model().state_dict())


@pytest.mark.parametrize("degree", [0, 3])
def test_the_exporter_reads_true_colours_and_only_finite_rows(degree):
    model = sheet_model(sh_degree=degree)
    model.params["means"].data[0, 1] = torch.nan
    model.params["scales"].data[1, 2] = torch.inf
    for name in ("means", "scales", "quats", "opacities", "shs_0", "shs_rest", "colors"):
        assert len(getattr(model, name)) == model.num_points - 2
        assert getattr(model, name).isfinite().all()
    torch.testing.assert_close(model.colors[0], torch.tensor(COLOUR) / 255)
    torch.testing.assert_close(model.shs_0, model.params["features_dc"][2:])
