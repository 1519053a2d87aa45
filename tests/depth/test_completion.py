from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.depth_prior import spoilt_truth
from geosplat.capture import Capture, View
from geosplat.depth.completion import complete_depth
from geosplat.depth.interpolation import interpolate_parallax
from geosplat.depth.monocular import load_depth_prior
from geosplat.depth.relief import Relief
from geosplat.depth.stereo import measure_depth
from geosplat.synthetic import generate_town, photograph, survey
from tests.tiny_models import save_depth_network


@pytest.fixture(scope="module")
def views():
    """The demo town at 20% overlap, with what stereo measures of it."""
    town = generate_town(0)
    cameras = survey(town, overlap=0.2, size=(384, 288), held_out=0).training
    photos = [photograph(town, camera) for camera in cameras]
    capture = Capture(tuple(View(str(index), camera, photos[index].rgb) for index, camera in enumerate(cameras)))
    relief = Relief.of(capture)
    return [
        SimpleNamespace(rgb=photo.rgb, truth=photo.depth, frame=relief.frame(camera), measured=measured)
        for photo, camera, measured in zip(photos, cameras, measure_depth(capture.views, relief), strict=True)
    ]


def complete(view, prior, **options):
    return complete_depth(view.rgb, view.frame, view.measured, prior, **options)


def error_m(view, completion):
    return np.abs(completion.depth - view.truth).mean()


@pytest.mark.parametrize("inverse", [True, False])
def test_a_good_prior_is_kept_and_beats_stereo_alone(views, inverse):
    for seed, view in enumerate(views):
        result = complete(view, spoilt_truth(view.frame.camera, view.truth, 0.3, seed, inverse))
        assert result.prior_kept and result.prior_error < result.interpolation_error
        assert error_m(view, result) < 0.8 * error_m(view, complete(view, None))
        measured = np.isfinite(view.measured)
        assert np.array_equal(result.depth[measured], view.measured[measured])


def test_a_random_network_is_rejected_and_changes_nothing(views, tmp_path):
    network = load_depth_prior(save_depth_network(tmp_path), "cpu")
    for view in views:
        result = complete(view, network)
        assert not result.prior_kept
        alone = view.frame.depth(interpolate_parallax(view.frame.parallax(view.measured), view.rgb))
        np.testing.assert_allclose(result.depth, alone, rtol=1e-5)
        forced = complete(view, network, always=True)
        assert forced.prior_kept and np.isfinite(forced.depth).all() and forced.depth.min() > 0


def test_sparse_points_calibrate_a_view_that_stereo_missed(views):
    view = views[1]
    v, u = np.random.default_rng(0).integers(view.truth.shape, size=(200, 2)).T
    pixels = np.column_stack([u, v]) + 0.5
    unmeasured = (view.rgb, view.frame, np.full_like(view.measured, np.nan))
    samples = (pixels, view.frame.parallax(view.truth[v, u], pixels))
    prior = spoilt_truth(view.frame.camera, view.truth, 0.3, 0)
    result = complete_depth(*unmeasured, prior, samples=samples)
    assert result.prior_kept
    assert error_m(view, result) < 0.5 * error_m(view, complete_depth(*unmeasured, None, samples=samples))


@pytest.mark.parametrize("count", [0, 1, 9, 30])
def test_next_to_nothing_measured_still_gives_every_pixel_a_depth(views, count):
    view = views[0]
    measured = np.full_like(view.measured, np.nan)
    measured[100, : 5 * count : 5] = view.truth[100, : 5 * count : 5]
    prior = spoilt_truth(view.frame.camera, view.truth, 0.3, 0)
    result = complete_depth(view.rgb, view.frame, measured, prior, always=True)
    assert np.isfinite(result.depth).all() and result.prior_kept == (count >= 9)
