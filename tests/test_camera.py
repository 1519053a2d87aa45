import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from geosplat.camera import Camera
from geosplat.geo.frame import SceneFrame

seeds = st.integers(0, 2**32 - 1)


def random_view(seed, orthographic):
    rng, pose = np.random.default_rng(seed), np.eye(4)
    pose[:3] = np.column_stack([Rotation.random(random_state=seed).as_matrix(), rng.normal(size=3)])
    camera = Camera(64, 48, *rng.uniform(20, 90, 4), pose, orthographic)
    pixels, depth = rng.uniform(0, 48, (9, 2)), rng.uniform(1, 9, 9)
    return camera, pixels, depth, camera.unproject(pixels, depth)


@given(seeds)
def test_perspective_projection_is_opencvs(seed):
    camera, pixels, _, points = random_view(seed, False)
    rotation, translation = camera.camera_from_world[:3, :3].copy(), camera.camera_from_world[:3, 3].copy()
    projected = cv2.projectPoints(points, rotation, translation, camera.intrinsics, None)[0][:, 0]
    np.testing.assert_allclose([projected, camera.project(points)[0]], [pixels, pixels], atol=1e-6)


@given(seeds, st.booleans())
def test_a_pixel_keeps_its_place_along_its_direction_and_on_any_grid(seed, orthographic):
    camera, pixels, _, points = random_view(seed, orthographic)
    np.testing.assert_allclose(camera.project(points + camera.directions(pixels))[0], pixels, atol=1e-8)
    np.testing.assert_allclose(camera.resized(16, 96).project(points)[0], pixels * (0.25, 2), atol=1e-8)


@given(seeds, st.booleans())
def test_the_scene_frame_leaves_the_picture_alone(seed, orthographic):
    camera, pixels, _, points = random_view(seed, orthographic)
    frame = SceneFrame(None, np.array([3.0, -2, 7]), Rotation.random(random_state=seed).as_matrix().T, 0.03)
    in_scene = frame.scene_from_world(points)
    np.testing.assert_allclose(frame.camera_in_scene(camera).project(in_scene)[0], pixels, atol=1e-8)
    np.testing.assert_allclose(frame.world_from_scene(in_scene), points, atol=1e-8)
