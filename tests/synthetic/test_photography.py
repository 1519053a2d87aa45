from dataclasses import replace

import cv2
import numpy as np
import pytest

from geosplat.camera import Camera
from geosplat.synthetic import photograph, surface_height, survey


def map_camera(centre, size_px, pixels_per_m):
    position = np.array([centre[0], centre[1], 100.0])
    options = {"width": size_px, "height": size_px, "focal_px": pixels_per_m, "orthographic": True}
    return Camera.looking_at(position - (0, 0, 1), position, up=(0, 1, 0), **options)


def street_camera(town, step):
    street = town.streets_enu[np.linalg.norm(town.streets_enu[:, 8], axis=1).argmin()] + (0, 0, 1.7)
    return Camera.looking_at(street[-1], street[step], width=160, height=120, focal_px=100.0)


def test_orthographic_depth_gives_the_surface_height(town):
    camera = map_camera((10.3, -20.1), 96, 0.7)
    points = camera.unproject(camera.pixel_centres(), photograph(town, camera).depth)
    np.testing.assert_allclose(points[..., 2], surface_height(town, points[..., :2]), atol=1e-6)


def test_oblique_depth_lies_between_the_terrain_and_the_surface(town):
    camera = survey(town, "oblique", size=(96, 72)).training[0]
    depth = photograph(town, camera).depth
    assert np.isposinf(depth[0]).all()
    assert np.isfinite(depth[20:]).all()
    points = camera.unproject(camera.pixel_centres()[20:], depth[20:])
    above_ground_m = points[..., 2] - town.terrain.height(points[..., :2])
    assert above_ground_m.min() > -1e-6
    assert np.mean(above_ground_m < 1e-6) > 0.2
    # A point on a wall is on the brink of its roof, so look a hair farther in.
    within = camera.unproject(camera.pixel_centres()[20:], depth[20:] + 1e-4)
    assert np.mean(surface_height(town, within[..., :2]) > points[..., 2] - 0.01) > 0.999


@pytest.mark.parametrize("kind", ["nadir", "oblique", "street"])
def test_two_views_agree_in_depth_and_colour(town, kind):
    if kind == "street":
        cameras = street_camera(town, 3), street_camera(town, 2)
    else:
        cameras = survey(town, kind, overlap=0.9, size=(160, 120), training=2, held_out=0).training
    first, second = (photograph(town, camera) for camera in cameras)
    surface = np.isfinite(first.depth)
    pixels, depth = cameras[1].project(cameras[0].unproject(cameras[0].pixel_centres()[surface], first.depth[surface]))
    framed = cameras[1].contains(pixels, depth)
    where = (pixels[framed, None] - 0.5).astype(np.float32)

    # Inverse depth is linear across the image of a plane, so it survives interpolation.
    inverse_depth = cv2.remap(1 / second.depth, where, None, cv2.INTER_LINEAR)[:, 0]
    rgb = cv2.remap(second.rgb, where, None, cv2.INTER_LINEAR)[:, 0]
    assert np.median(np.abs(inverse_depth * depth[framed] - 1)) < 2e-3
    assert np.median(np.abs(rgb.astype(int) - first.rgb[surface][framed])) <= 6


def test_markers_are_drawn_where_they_project(town):
    for marker in town.markers:
        position = marker.position_enu + np.array([1.0, -2.0, 20.0])
        target = marker.position_enu + np.array([0.37, 0.21, 0.0])
        camera = Camera.looking_at(target, position, width=40, height=40, focal_px=200.0, up=(0.5, 1, 0))
        grey = photograph(town, camera).rgb.mean(axis=-1).astype(np.float32)
        expected = camera.project(marker.position_enu)[0] - 0.5
        guess = (expected + np.array([1.5, -1.0])).astype(np.float32)[None]
        found = cv2.cornerSubPix(grey, guess, (5, 5), (-1, -1), (cv2.TERM_CRITERIA_COUNT, 30, 0))
        assert np.linalg.norm(found[0] - expected) < 0.25, marker.name


def test_sift_matches_follow_the_true_geometry(town):
    cameras = survey(town, training=2, held_out=0).training
    first, second = (photograph(town, camera) for camera in cameras)
    (keys_a, described_a), (keys_b, described_b) = (
        cv2.SIFT_create().detectAndCompute(photo.rgb, None) for photo in (first, second)
    )
    candidates = cv2.BFMatcher().knnMatch(described_a, described_b, k=2)
    pairs = [(keys_a[a.queryIdx].pt, keys_b[a.trainIdx].pt) for a, b in candidates if a.distance < 0.7 * b.distance]
    pixels_a, pixels_b = np.array(pairs).transpose(1, 0, 2) + 0.5
    columns, rows = pixels_a.astype(int).T
    expected, _ = cameras[1].project(cameras[0].unproject(pixels_a, first.depth[rows, columns]))
    correct = np.linalg.norm(expected - pixels_b, axis=1) < 1.5
    assert correct.sum() > 150
    assert correct.mean() > 0.75


def test_a_picture_resembles_a_finer_one_reduced(town):
    camera = map_camera((0, 0), 48, 1.0)
    fine = photograph(town, camera.resized(240, 240)).rgb.astype(float)
    reduced = np.sqrt((fine**2).reshape(48, 5, 48, 5, 3).mean(axis=(1, 3)))
    aliased_error = np.linalg.norm(fine[2::5, 2::5] - reduced)
    # Five independent samples would leave 0.45 of one sample's error, and no anti-aliasing about all of it.
    assert np.linalg.norm(photograph(town, camera).rgb - reduced) < 0.55 * aliased_error


def test_a_low_sun_casts_longer_shadows(town):
    camera = map_camera((0, 0), 64, 0.5)

    def brightness(sun_enu):
        return photograph(replace(town, daylight=replace(town.daylight, sun_enu=sun_enu)), camera).rgb.sum(axis=-1)

    night = brightness((0.0, 0.0, -1.0))
    assert np.mean(brightness((0.0, 0.0, 1.0)) <= night + 3) < 0.01
    assert np.mean(brightness((0.96, 0.0, 0.28)) <= night + 3) > 0.25
