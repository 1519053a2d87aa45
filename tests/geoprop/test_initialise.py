import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from geoprop_ns import dense
from geoprop_ns.extrapolation import Extrapolator
from geoprop_ns.horizon import Backdrop
from geoprop_ns.initialise import initialise
from geoprop_ns.partial_view import solid
from geosplat import memory, metrics
from geosplat.camera import Camera
from geosplat.depth.monocular import DepthPrior
from geosplat.errors import InputError
from geosplat.gaussians import SH_DC, Origin
from geosplat.render import render
from geosplat.synthetic import photograph, surface_height
from tests.flights import flown, town

UP = np.array([0.0, 0.0, 1.0])


@cache
def start(kind, augment=True):
    return initialise(flown(kind).capture, augment=augment)


def of_origin(begun, *origins):
    return begun.gaussians[torch.from_numpy(np.isin(begun.origins, origins))]


def held_out_psnr(begun, kind):
    pairs = [(view.rgb, render(solid(begun.gaussians), view.camera).rgb) for view in flown(kind).held_out]
    return np.mean([metrics.psnr(photo, metrics.to_8_bits(image)) for photo, image in pairs])


class Magenta:
    """An inpainter whose work is easy to tell."""

    def __init__(self):
        self.calls = []

    def inpaint(self, rgb, holes, camera):
        self.calls.append((rgb, holes))
        return np.where(holes[..., None], np.float32([1, 0, 1]), rgb)


def test_measured_gaussians_lie_on_the_surface():
    means = of_origin(start("nadir"), Origin.MEASURED).means.numpy()
    assert np.median(np.abs(means[:, 2] - surface_height(town(), means[:, :2]))) < 0.6 * start("nadir").pixel_size


def test_ground_that_several_photos_show_gets_one_layer_in_a_large_scene(monkeypatch):
    monkeypatch.setattr(dense, "_MOST_PIXELS_FOR_TWO_LAYERS", 0)
    pixels = sum(view.usable.size for view in flown("nadir").capture.views)
    assert 0.4 * pixels < len(initialise(flown("nadir").capture, augment=False).gaussians) < 0.7 * pixels


@pytest.mark.parametrize("kind", ["nadir", "oblique"])
def test_proposals_leave_no_hole_in_new_views(kind):
    for view in flown(kind).held_out:
        assert (render(solid(start(kind, augment=False).gaussians), view.camera).alpha < 0.5).float().mean() > 0.03
        assert (render(solid(start(kind).gaussians), view.camera).alpha < 0.5).float().mean() < 0.003
    assert held_out_psnr(start(kind), kind) > held_out_psnr(start(kind, augment=False), kind) + 2


def test_proposals_do_not_veil_what_the_photos_show():
    begun = start("nadir")
    invented = torch.from_numpy(begun.origins == Origin.INVENTED).float()[:, None]
    for view in flown("nadir").capture.views:
        assert render(solid(begun.gaussians), view.camera, extras=invented).extras.mean() < 0.02


def test_an_oblique_scene_has_ground_and_sky_all_around_within_a_budget():
    begun, position = start("oblique"), flown("oblique").capture.views[0].camera.position
    for direction in ([1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]):
        camera = Camera.looking_at(position + direction, position, width=64, height=64, focal_px=40)
        rendering = render(solid(begun.gaussians), camera)
        assert (rendering.alpha > 0.5).float().mean() > 0.99
        assert rendering.rgb[:24, :, 2].mean() > rendering.rgb[44:, :, 2].mean() + 0.2
    assert np.sum(begun.origins == Origin.INVENTED) < 300_000


def test_each_pseudo_view_sees_the_earlier_proposals_and_only_they_are_painted():
    inpainter = Magenta()
    begun = initialise(flown("nadir").capture, inpainter=inpainter)
    magenta = [np.mean(~holes & (rgb[..., 1] < 0.05) & (rgb[..., 2] > 0.95)) for rgb, holes in inpainter.calls]
    assert magenta[0] == 0 and magenta[1] > 0.1
    colours = 0.5 + SH_DC * of_origin(begun, Origin.INVENTED).features_dc
    assert colours.median(dim=0).values.tolist() == pytest.approx([1, 0, 1], abs=0.01)
    reliable = of_origin(begun, Origin.MEASURED, Origin.ONE_PHOTO)
    torch.testing.assert_close(reliable.attributes(), start("nadir", augment=False).gaussians.attributes())


def test_a_depth_model_lifts_what_a_learned_inpainter_draws():
    capture, cameras = flown("nadir").capture, []

    class Oracle:
        def inpaint(self, rgb, holes, camera):
            cameras.append(camera)
            return np.where(holes[..., None], photograph(town(), camera).rgb / np.float32(255), rgb)

    def predict(rgb):
        camera = next((view.camera for view in capture.views if view.rgb is rgb), None) or cameras[-1]
        return 3 / photograph(town(), camera).depth + 0.1

    def depth_error(begun):
        camera = cameras[0]
        blind = render(start("nadir", augment=False).gaussians, camera).alpha.numpy() == 0
        return np.abs(render(solid(begun.gaussians), camera).depth.numpy() - photograph(town(), camera).depth)[
            blind
        ].mean()

    lifted = initialise(capture, prior=DepthPrior("truth", True, predict), always_prior=True, inpainter=Oracle())
    assert depth_error(lifted) < 0.7 * depth_error(start("nadir"))


def test_masked_pixels_give_no_gaussian():
    capture = flown("nadir").capture
    mask = np.broadcast_to(np.arange(192) > 40, (144, 192))
    views = [
        replace(v, mask=mask, rgb=np.where(mask[..., None], v.rgb, np.uint8([255, 0, 255]))) for v in capture.views
    ]
    colours = 0.5 + SH_DC * initialise(replace(capture, views=tuple(views))).gaussians.features_dc
    assert (colours[:, 2] - colours[:, 1]).max() < 0.7


def test_a_scene_too_large_for_memory_is_refused_with_a_size_that_fits(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 20e6)
    with pytest.raises(InputError, match="--max-image-size") as refusal:
        initialise(flown("nadir").capture)
    width = int(re.search(r"--max-image-size (\d+)", str(refusal.value))[1])
    assert 96 < width < 192
    assert len(initialise(flown("nadir", (width, width * 3 // 4)).capture, augment=False).gaussians) > 0


def test_a_darker_photo_leaves_no_seam():
    capture = flown("nadir").capture
    first, second, third = capture.views
    darker = replace(capture, views=(first, replace(second, rgb=(second.rgb * 0.7).astype(np.uint8)), third))
    begun, even = initialise(darker, augment=False), start("nadir", augment=False)
    assert begun.exposures[1] / begun.exposures[0] == pytest.approx(0.7, abs=0.07)
    twins = KDTree(even.gaussians.means).query(begun.gaussians.means)[1]
    ratios = (0.5 + SH_DC * begun.gaussians.features_dc[:, 1]) / (0.5 + SH_DC * even.gaussians.features_dc[twins, 1])
    assert np.subtract(*np.percentile(ratios, [85, 15])) < 0.12


def test_the_weight_free_inpainter_carries_a_road_on_and_changes_only_holes():
    camera = Camera.looking_at(np.zeros(3), 10 * UP, width=160, height=120, focal_px=120, up=(0, 1, 0))
    y, x = np.mgrid[:120, :160]
    road, holes = np.abs(y - 10 - 0.6 * x) < 6, np.abs(x - 80) < 15
    truth = np.where(road[..., None], 0.8, 0.3) * np.ones(3, np.float32)
    backdrop = Backdrop.of(flown("nadir").capture.views, UP)
    filled = Extrapolator(backdrop).inpaint(truth * ~holes[..., None], holes, camera)
    np.testing.assert_array_equal(filled[~holes], truth[~holes])
    assert filled[holes & road].mean() > 0.44 and filled[holes & ~road].mean() < 0.36
