"""The priors against the exact depths of generated streets, and their assembly."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from crossview_ns.priors import PixelResiduals, Residuals, assemble, estimate_priors, quaternions
from crossview_ns.priors.sky import load_sky_segmenter
from geosplat.capture import Capture
from geosplat.depth.monocular import DepthPrior, load_depth_prior
from geosplat.errors import ModelUnavailableError
from geosplat.gaussians import Origin
from geosplat.maps.layers import MapLayers
from geosplat.metrics import psnr, to_8_bits
from geosplat.render import render
from tests.crossview.streets import street, with_true_poses, without_dsm
from tests.tiny_models import save_depth_network


@pytest.fixture(scope="module")
def scene():
    return with_true_poses(street())


@pytest.fixture(scope="module")
def priors(scene):
    return estimate_priors(scene.capture, scene.camera_heights_m, tile_side_px=256)


def depth_error(scene, priors):
    """The mean error of log depth, with gross errors counted as 1."""
    pairs = zip(scene.capture.views, priors.photos, strict=False)
    errors = [np.abs(np.log(photo.depth.numpy() / scene.labels_of(view).depth)) for view, photo in pairs]
    return np.nanmean(np.minimum(errors, 1))


def quick(capture, scene, **options):
    return estimate_priors(capture, scene.camera_heights_m, tile_side_px=64, **options)


def test_depth_and_sky_agree_with_the_truth(scene, priors):
    assert depth_error(scene, priors) < 0.15
    for view, photo in zip(scene.capture.views, priors.photos, strict=True):
        assert (photo.sky.numpy() != scene.labels_of(view).sky).mean() < 0.02
        assert photo.depth.isfinite().all() and (photo.depth > 0).all()


def test_stereo_improves_on_the_guess_and_only_it_counts_as_measured(scene):
    guessed, matched = (quick(without_dsm(scene.capture), scene, stereo=stereo) for stereo in (False, True))
    assert depth_error(scene, matched) < 0.85 * depth_error(scene, guessed)
    assert (assemble(matched).origins == Origin.MEASURED).any()
    assert not (assemble(guessed).origins == Origin.MEASURED).any()


def test_the_untrained_scene_shows_its_photos_and_beats_them_from_elsewhere(scene, priors):
    gaussians = assemble(priors).combined
    for view in scene.capture.views:
        assert psnr(view.rgb, to_8_bits(render(gaussians, view.camera).rgb)) > 19
    for view in scene.held_out:
        best_photo = max(psnr(view.rgb, photo.rgb) for photo in scene.capture.views)
        assert psnr(view.rgb, to_8_bits(render(gaussians, view.camera).rgb)) > best_photo + 2


def test_a_dsm_in_another_datum_gives_the_same_heights(scene):
    heights = scene.capture.maps.heights
    maps = replace(scene.capture.maps, heights=replace(heights, up_m=heights.up_m + 47))
    usual, raised = (quick(c, scene, stereo=False) for c in (scene.capture, replace(scene.capture, maps=maps)))
    assert (raised.tile.height - usual.tile.height).abs().mean() < 0.02 * usual.units_per_m


def test_the_tile_takes_the_colours_of_the_photos(scene):
    imagery = scene.capture.maps.imagery
    maps = replace(scene.capture.maps, imagery=replace(imagery, rgb=(imagery.rgb * (0.6, 0.7, 0.9)).astype(np.uint8)))
    usual, tinted = (quick(c, scene, stereo=False) for c in (scene.capture, replace(scene.capture, maps=maps)))
    assert (tinted.tile.rgb - usual.tile.rgb).mean(dim=(0, 1)).abs().max() < 0.05


def test_one_masked_photo_needs_no_map(scene):
    view = scene.capture.views[0]
    mask = np.ones(view.rgb.shape[:2], bool)
    mask[:, :32] = False
    priors = estimate_priors(Capture((replace(view, mask=mask),), frame=scene.capture.frame, maps=MapLayers()))
    assembly = assemble(priors)
    assert priors.tile is None and len(assembly.terrain) == 0
    assert priors.photos[0].patches[:, 0].min() > 32
    assert priors.photos[0].patches[:, 2].square().sum() == mask.sum()


@pytest.mark.parametrize("level", [0, 255])
def test_blank_photos_give_finite_gaussians(scene, level):
    views = tuple(replace(view, rgb=np.full_like(view.rgb, level)) for view in scene.capture.views[:2])
    gaussians = assemble(quick(replace(scene.capture, views=views), scene, photo_side_px=40)).combined
    assert all(attribute.isfinite().all() for attribute in gaussians.attributes().values())


def test_zero_residuals_change_nothing_and_all_get_gradients(scene, priors):
    def zeros():
        return PixelResiduals(*(torch.zeros(channels, 9, 7, requires_grad=True) for channels in (1, 3, 3, 1, 12)))

    count = len(priors.photos)
    poses = [torch.zeros(shape, requires_grad=True) for shape in ((count, 3), (count, 3), (count,))]
    residuals = Residuals(tuple(zeros() for _ in priors.photos), zeros(), zeros(), *poses)
    changed, plain = assemble(residuals=residuals, priors=priors), assemble(priors)
    assert len(changed.origins) == len(changed.combined) and changed.combined.sh_degree == 1
    view = scene.held_out[0]
    image = render(changed.combined, view.camera).rgb
    torch.testing.assert_close(image, render(plain.combined, view.camera).rgb, atol=1e-4, rtol=0)
    (image - torch.from_numpy(view.rgb / 255)).square().mean().backward()
    for leaf in (*poses, *vars(residuals.photos[-1]).values(), *vars(residuals.tile).values(), residuals.walls.opacity):
        assert leaf.grad.isfinite().all() and leaf.grad.any()


def test_gaussians_stay_on_their_pixels_under_changes_of_depth_and_pose(priors):
    photo, turn, shift = priors.photos[0], np.array([0.01, -0.02, 0.03]), np.array([0.01, 0.0, -0.02])
    changes = PixelResiduals(geometry=torch.full((1, 2, 2), 0.5))
    residuals = Residuals((changes,), turns=torch.tensor(turn[None]), shifts=torch.tensor(shift[None]))
    means = assemble(replace(priors, photos=(photo,), tile=None), residuals).ground.means[: len(photo.patches)]
    step = np.eye(4)
    step[:3] = np.column_stack([Rotation.from_rotvec(turn).as_matrix(), shift])
    pixels, depth = replace(photo.camera, world_from_camera=photo.camera.world_from_camera @ step).project(
        means.numpy()
    )
    np.testing.assert_allclose(pixels, photo.patches[:, :2], atol=0.02)
    columns, rows = photo.patches[:, :2].long().T
    np.testing.assert_allclose(depth, photo.depth[rows, columns] * np.exp(0.5), rtol=1e-3)


def test_a_predicted_block_gets_closed_walls(scene):
    priors = quick(without_dsm(scene.capture), scene, stereo=False)
    tile, metre = priors.tile, priors.units_per_m
    rise = torch.zeros(1, *tile.height.shape)
    rise[0, 20:30, 20:30] = 40 * metre
    target = tile.camera.unproject(np.array([25.0, 25.0]), np.array(0.0))
    target[2] = tile.height[25, 25] + 20 * metre
    camera = tile.camera.looking_at(target, target + np.array([60, 25, 0]) * metre, width=16, height=16, focal_px=60)
    assert render(assemble(priors).terrain, camera).alpha[:6].max() < 0.1
    assert render(assemble(priors, Residuals(tile=PixelResiduals(rise))).terrain, camera).alpha.min() > 0.9


def test_an_ellipse_has_the_covariance_of_its_tangents():
    tangents = torch.randn(2, 200, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    orientation, half_axes = quaternions.spanning(*tangents)
    axes = Rotation.from_quat(orientation.roll(-1, 1)).as_matrix()[..., :2] * half_axes[:, None].numpy()
    np.testing.assert_allclose(axes @ axes.swapaxes(1, 2), torch.einsum("tni,tnj->nij", tangents, tangents), atol=1e-9)


def test_a_monocular_network_is_used_only_if_it_explains_the_known_depths(scene, tmp_path):
    view = scene.capture.views[0]
    capture = replace(without_dsm(scene.capture), views=(view,))
    disparity = np.nan_to_num(3 / scene.labels_of(view).depth) + 7
    networks = (
        None,
        DepthPrior("true", True, lambda _: disparity),
        load_depth_prior(save_depth_network(tmp_path), "cpu"),
    )
    plain, good, random = (depth_error(scene, quick(capture, scene, monocular=network)) for network in networks)
    assert good < 0.7 * plain
    assert random == plain


def test_a_segmenter_decides_the_sky(scene, tmp_path):
    import transformers

    def saved(name, labels):
        sizes = {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 8}
        config = transformers.SegformerConfig(**sizes, id2label=dict(enumerate(labels)))
        network = transformers.SegformerForSemanticSegmentation(config)
        network.decode_head.classifier.bias.data[1] = 100
        network.save_pretrained(tmp_path / name)
        transformers.SegformerImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path / name)
        return str(tmp_path / name)

    rgb = scene.capture.views[0].rgb
    assert not load_sky_segmenter(saved("never", ["sky", "road"]))(rgb).any()
    always = load_sky_segmenter(saved("always", ["road", "Sky"]))
    assert quick(scene.capture, scene, segmenter=always).photos[0].sky.all()
    with pytest.raises(ModelUnavailableError, match='no class named "sky"'):
        load_sky_segmenter(saved("none", ["road", "skyscraper"]))


def test_terrain_is_cut_down_where_a_photo_sees_past_it_and_nowhere_else(scene):
    priors = quick(replace(without_dsm(scene.capture), views=scene.capture.views[:1]), scene)
    tile, camera, metre = priors.tile, priors.photos[0].camera, priors.units_per_m

    def with_tower(ahead_m):
        column, row = tile.camera.project(camera.position + camera.forward * ahead_m * metre)[0].astype(int)
        rise = torch.zeros(1, *tile.height.shape)
        rise[0, row, column] = 10 * metre
        return assemble(priors, Residuals(tile=PixelResiduals(rise)))

    in_view, behind = with_tower(12), with_tower(-12)
    torch.testing.assert_close(*(render(one.combined, camera).rgb for one in (in_view, behind)), atol=0.05, rtol=0)
    assert behind.terrain.means[:, 2].max() - in_view.terrain.means[:, 2].max() > 8 * metre


def test_nothing_counts_as_measured_without_parallax(scene):
    priors = quick(without_dsm(scene.capture), scene)
    positions = np.array([photo.camera.position for photo in priors.photos])
    assembly = assemble(priors)
    points = assembly.combined.means[assembly.origins == Origin.MEASURED].numpy()
    rays = points[:, None] - positions
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    widest_deg = np.degrees(np.arccos(np.einsum("nai,nbi->nab", rays, rays).min(axis=(1, 2)).clip(-1, 1)))
    assert np.percentile(widest_deg, 1) > 1
