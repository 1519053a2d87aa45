from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geosplat.camera import Camera
from geosplat.capture import Capture, View
from geosplat.depth.interpolation import interpolate_parallax
from geosplat.depth.parallax import ParallaxFrame, transfer
from geosplat.depth.relief import Relief
from geosplat.depth.stereo import measure_depth
from geosplat.depth.tie_points import triangulate
from geosplat.errors import InputError
from geosplat.geo.plane import Plane
from geosplat.synthetic import photograph, surface_height
from tests.flights import flown, town

GROUND = Plane(np.zeros(3), np.array([0.0, 0.0, 1.0]))


def errors_px(capture, true_depths):
    """Each pixel's error in parallax, which is about pixel sizes of height; NaN where it was not measured."""
    relief = Relief.of(capture)
    frames = [relief.frame(view.camera) for view in capture.views]
    triples = zip(frames, measure_depth(capture.views, relief), true_depths, strict=True)
    return np.array([np.abs(frame.parallax(depth) - frame.parallax(truth)) for frame, depth, truth in triples])


def photographed(cameras):
    photos = [photograph(town(), camera) for camera in cameras]
    views = tuple(View("", camera, photo.rgb) for camera, photo in zip(cameras, photos, strict=True))
    return Capture(views), [photo.depth for photo in photos]


@given(st.integers(0, 2**32 - 1), st.booleans(), st.booleans())
def test_parallax_carries_pixels_as_projection_does(seed, first_orthographic, second_orthographic):
    rng = np.random.default_rng(seed)
    a, b = (
        Camera.looking_at(
            rng.normal(size=3),
            rng.normal((0, 0, 30), 5),
            width=8,
            height=6,
            focal_px=1.0 if flat else 30.0,
            orthographic=flat,
        )
        for flat in (first_orthographic, second_orthographic)
    )
    here, there = (ParallaxFrame.over(GROUND, camera, 30.0, 1e3) for camera in (a, b))
    depth = np.linalg.norm(a.position) + rng.uniform(-3, 3, (6, 8))
    pixels, their_depth = b.project(a.unproject(a.pixel_centres(), depth))
    expected = [*np.moveaxis(pixels, -1, 0), there.parallax(their_depth, pixels)]
    np.testing.assert_allclose(transfer(here.into(there), here.parallax(depth)), expected, atol=1e-3)
    np.testing.assert_allclose(here.depth(here.parallax(depth)), depth)
    np.testing.assert_allclose(a.unproject(a.pixel_centres(), here.depth(np.zeros((6, 8))))[..., 2], 0, atol=1e-8)


def test_tie_points_lie_on_the_surface():
    points, _ = triangulate(flown("nadir").capture.views)
    assert len(points) > 100
    assert np.median(np.abs(points[:, 2] - surface_height(town(), points[:, :2]))) < 1.0


def test_many_photos_from_each_spot_still_give_tie_points():
    views = [
        replace(view, rgb=view.rgb[:, :96], camera=replace(view.camera, width=96))
        for view in flown("nadir").capture.views
    ]
    assert len(triangulate(views[:2] * 7)[0]) > 10


@pytest.mark.parametrize("kind, least_share, limit", [("nadir", 0.6, 1.0), ("oblique", 0.3, 1.6)])
def test_depth_is_measured_to_about_a_pixel(kind, least_share, limit):
    errors = errors_px(flown(kind).capture, flown(kind).depths)
    measured = errors[np.isfinite(errors)]
    assert measured.size > least_share * errors.size
    assert np.median(measured) < limit
    assert np.mean(measured > 10) < 0.1


def test_orthographic_views_are_measured_too():
    options = {"width": 160, "height": 160, "focal_px": 1.5, "up": (0, 1, 0), "orthographic": True}
    cameras = [Camera.looking_at(np.zeros(3), np.array([x, 10.0, 200]), **options) for x in (-40, 0, 40)]
    errors = errors_px(*photographed(cameras))
    assert np.isfinite(errors).mean() > 0.8 and np.nanmedian(errors) < 1


def test_walls_are_measured_as_well_as_ground():
    options = {"width": 256, "height": 192, "focal_px": 300}
    cameras = [Camera.looking_at(np.array([0, 0, 8.0]), np.array([x, -70.0, 55]), **options) for x in (-12, 0, 12)]
    capture, depths = photographed(cameras)
    points = cameras[1].unproject(cameras[1].pixel_centres(), depths[1])
    step = np.gradient(points, axis=0)
    walls = np.linalg.norm(step[..., :2], axis=-1) < 0.05 * np.abs(step[..., 2])
    errors = errors_px(capture, depths)[1][walls]
    assert walls.mean() > 0.03 and np.isfinite(errors).mean() > 0.8 and np.nanmedian(errors) < 1.5


def test_nothing_assumes_that_the_ground_is_level():
    tilt = np.array([[1, 0, 0, 0], [0, 0.6, -0.8, 0], [0, 0.8, 0.6, 0], [0, 0, 0, 1]])
    views = flown("nadir").capture.views
    tilted = [replace(v, camera=replace(v.camera, world_from_camera=tilt @ v.camera.world_from_camera)) for v in views]
    errors = errors_px(Capture(tuple(tilted)), flown("nadir").depths)
    assert np.isfinite(errors).mean() > 0.6 and np.nanmedian(errors) < 1


def test_masked_pixels_and_an_unrelated_photo_are_not_measured():
    first, second, third = flown("nadir").capture.views
    mask = np.arange(192) > np.full((144, 1), 120)
    capture = Capture((replace(first, mask=~mask), second, replace(third, rgb=flown("oblique").capture.views[0].rgb)))
    depths = measure_depth(capture.views, Relief.of(capture))
    assert np.isnan(depths[0][mask]).all() and np.isfinite(depths[0][~mask]).mean() > 0.3
    assert np.isfinite(depths[2]).mean() < 0.1


def test_photos_that_share_nothing_are_refused_with_the_remedy():
    views = [replace(view, rgb=np.full_like(view.rgb, 90)) for view in flown("nadir").capture.views]
    with pytest.raises(InputError, match="overlap"):
        Relief.of(Capture(tuple(views)))


def test_interpolation_stops_at_the_photos_edges():
    rgb, parallax = np.zeros((60, 80, 3), np.uint8), np.full((60, 80), np.nan)
    rgb[:, 25:] = 200
    parallax[:, :20], parallax[:, 32:] = 10, 40
    filled = interpolate_parallax(parallax, rgb)
    np.testing.assert_allclose(filled[:, :23], 10, atol=0.5)
    np.testing.assert_allclose(filled[:, 28:], 40, atol=0.5)
