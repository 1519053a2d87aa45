"""Correcting positions and headings."""

from dataclasses import replace

import numpy as np
import pytest

from crossview_ns.alignment import correct_poses
from dataparsers.street.scene import read_street_scene
from geosplat.errors import InputError
from geosplat.maps.layers import MapLayers
from tests.crossview.streets import street, with_true_poses, without_dsm


def differences(capture, other):
    """Each photo's east and north in metres and its heading in degrees, less those in the other capture."""
    rows = []
    for a, b in zip(capture.views, other.views, strict=True):
        turn = np.angle(complex(*b.camera.forward[:2]) / complex(*a.camera.forward[:2]), deg=True)
        rows.append([*(a.camera.position - b.camera.position)[:2] / capture.frame.scale, turn])
    return np.array(rows)


def errors(capture):
    return differences(capture, with_true_poses(street()).capture)


def test_disturbed_poses_come_back_and_are_reported():
    scene = street()
    capture, corrections = correct_poses(scene.capture, scene.camera_heights_m)
    assert np.median(np.hypot(*errors(capture)[:, :2].T)) < 1 and np.median(np.abs(errors(capture)[:, 2])) < 2
    reported = [(correction.east_m, correction.north_m, correction.turn_deg) for correction in corrections]
    np.testing.assert_allclose(differences(capture, scene.capture), reported, atol=1e-6)
    assert "skyline" in str(corrections[0]) and scene.capture.views[0].name in str(corrections[0])


def test_the_tile_alone_halves_the_error_of_headings():
    capture, _ = correct_poses(without_dsm(street().capture), street().camera_heights_m)
    assert np.median(np.abs(errors(capture)[:, 2])) < 5


def test_true_poses_stay_true():
    scene = with_true_poses(street())
    capture, _ = correct_poses(scene.capture, scene.camera_heights_m)
    assert np.median(np.abs(errors(capture)), axis=0).max() == 0


def test_photos_from_one_spot_move_together():
    scene = street()
    view = scene.capture.views[0]
    half = replace(view.camera, width=80)
    cuts = (
        replace(view, camera=half, rgb=view.rgb[:, :80].copy()),
        replace(view, name="right", camera=replace(half, cx=half.cx - 80), rgb=view.rgb[:, 80:].copy()),
    )
    capture, (correction,) = correct_poses(replace(scene.capture, views=cuts), scene.camera_heights_m)
    assert correction.applied and correction.names == (view.name, "right")
    np.testing.assert_array_equal(*(cut.camera.world_from_camera for cut in capture.views))


@pytest.mark.parametrize("lack", ["maps", "detail"])
def test_nothing_changes_without_evidence(lack):
    capture = street().capture
    if lack == "maps":
        capture = replace(capture, views=capture.views[:1], maps=MapLayers())
    else:
        capture = replace(capture, views=tuple(replace(v, rgb=np.full_like(v.rgb, 90)) for v in capture.views))
    corrected, corrections = correct_poses(capture, street().camera_heights_m)
    assert corrected.views == capture.views
    assert all("pose kept" in str(correction) for correction in corrections)


def test_maps_that_fit_badly_move_no_real_photo(real_data):
    scene = read_street_scene(real_data / "crossview/london_bridge", max_image_size=256)
    assert not any(correction.applied for correction in correct_poses(scene.capture, scene.camera_heights_m)[1])


def test_impossible_expected_errors_are_refused():
    with pytest.raises(InputError, match="expected pose errors"):
        correct_poses(street().capture, position_error_m=0)
