from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from dataparsers.framing import choose_frame
from geosplat.camera import Camera

NO_POINTS = np.zeros((0, 3))


def camera(target, position, up=(0, 0, 1)):
    target, position = np.array(target, float), np.array(position, float)
    return Camera.looking_at(target, position, width=64, height=48, focal_px=50, up=up)


GRID = [camera((x, y, 0), (x, y, 30), up=(0, 1, 0)) for x in (0, 8) for y in (0, 6)]
ORBIT = [camera((4, 3, 0), (4 + 30 * np.cos(a), 3 + 30 * np.sin(a), 20)) for a in (0.0, 1.3, 2.9, 4.4)]


def tilt_deg(cameras, points, turn):
    """How far from true the frame's up is, when the input arrives turned."""
    matrix = np.eye(4)
    matrix[:3, :3] = turn.as_matrix()
    turned = [replace(view, world_from_camera=matrix @ view.world_from_camera) for view in cameras]
    frame, _ = choose_frame(turned, points @ matrix[:3, :3].T, None)
    assert np.linalg.det(frame.rotation) == pytest.approx(1)
    return np.degrees(np.arccos(np.clip((frame.rotation @ matrix[:3, :3])[2, 2], -1, 1)))


@pytest.mark.parametrize("cameras", [GRID, ORBIT], ids=["grid", "orbit"])
@given(heading=st.floats(0, 360), tilt=st.floats(20, 180))
def test_level_cameras_alone_level_a_turned_scene(cameras, heading, tilt):
    assert tilt_deg(cameras, NO_POINTS, Rotation.from_euler("zx", [heading, tilt], degrees=True)) < 0.01


@pytest.mark.parametrize("tilt", [25, 90, 180])
def test_points_level_a_scene_whose_cameras_lean_together(ground, tilt):
    kite = [camera((x + 10, y, 0), (x, y, 30 + x), up=(0, 1, 0)) for x in (-4, 0) for y in (0, 6)]
    clutter = np.random.default_rng(1).uniform((-8, -8, 0), (16, 14, 12), (300, 3))
    assert tilt_deg(kite, np.vstack([ground, clutter]), Rotation.from_euler("x", tilt, degrees=True)) < 0.5


def test_a_wall_with_more_points_is_not_taken_for_the_ground(ground):
    wall = np.random.default_rng(1).uniform((4, -5, 0), (4, 10, 10), (600, 3))
    assert tilt_deg(ORBIT, np.vstack([ground, wall]), Rotation.from_euler("y", 70, degrees=True)) < 0.5


@pytest.mark.parametrize(("cameras", "slope"), [(GRID, 0.5), (GRID[:1], 0.12)])
def test_a_real_slope_stays_a_slope(ground, cameras, slope):
    frame, _ = choose_frame(cameras, ground + ground[:, :1] * (0, 0, slope), None)
    np.testing.assert_array_equal(frame.rotation, np.eye(3))


def test_two_leaning_cameras_do_not_overrule_a_plausible_z():
    kite = [camera((10, 0, 0), (0, 0, 30), up=(0, 1, 0)), camera((18, 9, 0), (5, 6, 38), up=(1, 1, 0))]
    np.testing.assert_array_equal(choose_frame(kite, NO_POINTS, None)[0].rotation, np.eye(3))


def test_stray_points_do_not_shrink_the_scene(ground):
    stray = np.array([[0, 0, -1e5], [1e7, 0, 0], [3, 3, -4e4]])
    frame, _ = choose_frame(GRID, np.vstack([ground, stray]), None)
    assert 1 / frame.scale == pytest.approx(30, abs=0.1)


def test_without_points_the_centre_is_where_the_cameras_look():
    assert choose_frame(ORBIT, NO_POINTS, None)[0].centre_world == pytest.approx([4, 3, 0], abs=1e-6)


@pytest.mark.parametrize(
    "cameras",
    [GRID[:1], GRID[:2], [GRID[0]] * 3, [camera((np.cos(a), np.sin(a), 0.1), (0.1, 0.1, 0.1)) for a in (0, 2, 4)]],
    ids=["one", "two", "repeated", "panorama"],
)
def test_degenerate_cameras_give_a_level_frame_of_sane_size(cameras):
    frame, _ = choose_frame(cameras, NO_POINTS, None)
    np.testing.assert_array_equal(frame.rotation, np.eye(3))
    assert 0.01 < frame.scale < 1


def test_a_long_low_flight_keeps_the_ground_clear_of_the_near_plane():
    ground = np.column_stack([np.linspace(0, 4500, 300), np.tile([-3.0, 3], 150), np.zeros(300)])
    options = {"width": 64, "height": 48, "focal_px": 50, "up": (0, 1, 0)}
    cameras = [Camera.looking_at(point, np.add(point, (0, 0, 20)), **options) for point in ground]
    assert 20 * choose_frame(cameras, ground, None)[0].scale > 0.09
