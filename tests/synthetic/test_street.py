import numpy as np
import pytest

from dataparsers.street import read_street_scene
from geosplat.errors import InputError
from geosplat.geo.geodesy import enu_from_geodetic, geodetic_from_enu
from geosplat.synthetic import surface_height, write_street_scene

OPTIONS = {"seed": 4, "size": (48, 32), "training": 3, "held_out": 2, "tile_pixel_m": 2.0}


@pytest.fixture(scope="module")
def clean(town, tmp_path_factory):
    return write_street_scene(town, tmp_path_factory.mktemp("street"), **OPTIONS)


def in_town(town, scene, points_m):
    return enu_from_geodetic(geodetic_from_enu(points_m, scene.capture.frame.origin), town.origin)


def test_what_is_read_back_lies_on_the_town(town, clean):
    scene = read_street_scene(clean)
    frame = scene.capture.frame
    assert (len(scene.capture.views), len(scene.held_out)) == (3, 2)
    for view in (*scene.capture.views, *scene.held_out):
        labels = scene.labels_of(view)
        assert labels.sky.any() and np.array_equal(labels.sky, np.isnan(labels.depth))
        points = view.camera.unproject(view.camera.pixel_centres(), labels.depth)[-6:]
        points_m = in_town(town, scene, frame.world_from_scene(points))
        assert np.median(np.abs(points_m[..., 2] - surface_height(town, points_m[..., :2]))) < 0.003
    for view in scene.capture.views:
        feet_m = in_town(town, scene, frame.world_from_scene(scene.ground_under(view)))
        assert feet_m[2] == pytest.approx(town.terrain.drape(feet_m[:2])[2], abs=0.003)
    heights = scene.true_heights
    east_north = heights.grid.east_north(heights.grid.camera(0).pixel_centres())
    cells_m = in_town(town, scene, np.dstack([east_north, heights.up_m]))
    assert np.median(np.abs(cells_m[..., 2] - surface_height(town, cells_m[..., :2]))) < 0.05
    assert scene.capture.maps.imagery.valid.all()


def test_pose_noise_moves_only_the_stated_training_poses(town, clean, tmp_path):
    noisy = write_street_scene(town, tmp_path / "noisy", position_error_m=3, heading_error_deg=10, dsm=False, **OPTIONS)
    exact, scene = read_street_scene(clean), read_street_scene(noisy)
    assert scene.capture.maps.heights is None and scene.true_heights is not None
    frame = scene.capture.frame
    for view, twin in zip(
        (*scene.capture.views, *scene.held_out), (*exact.capture.views, *exact.held_out), strict=True
    ):
        truth, trains = scene.labels_of(view).camera, view in scene.capture.views
        assert np.array_equal(view.rgb, twin.rgb)
        np.testing.assert_allclose(
            in_town(town, scene, frame.world_from_scene(truth.position)),
            in_town(town, exact, frame.world_from_scene(twin.camera.position)),
            atol=1e-3,
        )
        assert np.linalg.norm(view.camera.position - truth.position) / frame.scale == pytest.approx(
            3 * trains, abs=0.01
        )
        turn = np.angle(complex(*view.camera.forward[:2]) / complex(*truth.forward[:2]), deg=True)
        assert abs(turn) == pytest.approx(10 * trains, abs=0.01)


def test_an_existing_scene_is_never_overwritten(town, clean):
    with pytest.raises(InputError, match="already exists"):
        write_street_scene(town, clean)
