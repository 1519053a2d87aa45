import numpy as np
import pytest

from geosplat.camera import Camera
from geosplat.depth.calibration import calibrate
from geosplat.depth.parallax import ParallaxFrame
from geosplat.geo.plane import Plane

SHAPE = (120, 160)
STRIP = np.broadcast_to(np.arange(160) < 32, SHAPE)


def scene(orthographic=False, lean=0.0, flat_strip=False):
    """A frame 100 m above boxes on level ground, and its true parallax."""
    camera = Camera.looking_at(
        np.zeros(3),
        np.array([0.0, -lean, 100.0]),
        width=160,
        height=120,
        focal_px=1.2 if orthographic else 120,
        up=(0, 1, 0),
        orthographic=orthographic,
    )
    parallax = np.zeros(SHAPE)
    for v, u, height in np.random.default_rng(0).integers((0, 0, 5), (115, 155, 25), (30, 3)):
        parallax[v : v + 12, u : u + 12] = height
    parallax[STRIP] *= not flat_strip
    return ParallaxFrame.over(Plane(np.zeros(3), np.array([0.0, 0.0, 1.0])), camera, 100.0, 4000.0), parallax


@pytest.mark.parametrize("lean", [0.0, 80.0])
@pytest.mark.parametrize(("orthographic", "inverse"), [(False, True), (False, False), (True, False), (True, True)])
def test_depth_is_recovered_to_a_thousandth_despite_a_shift_and_false_matches(orthographic, inverse, lean):
    frame, parallax = scene(orthographic, lean)
    depth = frame.depth(parallax)
    prediction = (-depth if orthographic else 700 / depth) + 3 if inverse else 0.02 * depth - 1
    random = np.random.default_rng(1)
    known = np.where(STRIP, parallax + (random.random(SHAPE) < 0.1) * random.uniform(-30, 60, SHAPE), np.nan)
    np.testing.assert_allclose(frame.depth(calibrate(prediction, inverse, frame, known).parallax), depth, rtol=1e-3)


def test_sparse_points_are_enough():
    frame, parallax = scene()
    known = np.where(np.random.default_rng(0).random(SHAPE) < 0.004, parallax, np.nan)
    result = calibrate(700 / frame.depth(parallax) + 3, True, frame, known)
    assert result.scale == pytest.approx(1 / 700, rel=1e-3)
    assert np.abs(result.parallax - parallax).mean() < 0.1


def test_hills_are_kept_and_warps_are_undone():
    frame, parallax = scene()
    v, u = np.indices(SHAPE)
    wave = 10 * np.sin(v / 30 + u / 60)
    for truth in (parallax, parallax + wave):
        result = calibrate(1 / frame.depth(parallax + wave), True, frame, np.where(STRIP, truth, np.nan))
        assert np.abs(result.parallax - truth).mean() < 0.2 * np.abs(wave).mean()


def test_a_local_fault_is_corrected_near_known_depths():
    frame, parallax = scene()
    v, u = np.indices(SHAPE)
    fault = 4 * np.sin(v / 7) * np.sin(u / 7)
    holes = (v % 10 < 4) & (u % 10 < 4)
    result = calibrate(1 / frame.depth(parallax + fault), True, frame, np.where(holes, np.nan, parallax))
    assert np.abs(result.parallax - parallax)[holes].mean() < 0.5 * np.abs(fault).mean()


def test_a_spoilt_border_is_mended():
    frame, parallax = scene()
    spoilt = parallax.copy()
    spoilt[[0, -1]] = spoilt[:, [0, -1]] = 60
    result = calibrate(1 / frame.depth(spoilt), True, frame, np.where(STRIP, parallax, np.nan))
    assert np.abs(result.parallax - parallax)[:, -1].mean() < 2


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("noise", [1e-3, 1.0])
def test_flat_known_ground_does_not_blow_up_the_scale(seed, noise):
    frame, parallax = scene(flat_strip=True)
    random = np.random.default_rng(seed)
    prediction = 1 / frame.depth(parallax + random.normal(0, noise, SHAPE))
    result = calibrate(prediction, True, frame, np.where(STRIP, random.normal(0, 0.5, SHAPE), np.nan))
    assert result.scale <= 1
    assert np.abs(result.parallax - parallax).mean() < parallax.mean() + 0.2


def test_useless_predictions_give_the_ground_or_nothing():
    frame, parallax = scene(lean=80.0)
    known = np.where(STRIP, parallax, np.nan)
    for prediction in (np.zeros(SHAPE), frame.depth(parallax)):
        result = calibrate(prediction, True, frame, known)
        assert result.scale == 0 and np.abs(result.parallax[:, 120:]).max() < 2
    assert calibrate(np.full(SHAPE, np.nan), True, frame, known) is None
    assert calibrate(parallax, True, frame, np.full(SHAPE, np.nan)) is None
