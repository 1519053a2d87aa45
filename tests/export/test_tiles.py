"""3D Tiles, as CesiumJS draws them."""

import json
import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from geosplat.camera import Camera
from geosplat.export import ExportOptions, export, tileset
from geosplat.gaussians import Origin
from geosplat.geo.frame import EnuOrigin, SceneFrame
from geosplat.geo.geoid import egm96_height_m, geoid_height_m
from geosplat.metrics import psnr, to_8_bits
from geosplat.render import render
from tests.export.globe import CHROMIUM, cesium
from tests.export.scenes import ORIGIN, assembled, blobs, lattice

FRAME = SceneFrame(ORIGIN, np.array([30.0, -20.0, 5.0]), scale=1 / 50)


@pytest.fixture(scope="module")
def globe(node_modules, tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("needs chromium on the PATH")
    with cesium(node_modules, tmp_path_factory.mktemp("served")) as opened:
        yield opened


def looking(target, away, width=240, height=180, focal_px=300) -> Camera:
    return Camera.looking_at(target, target + np.array(away), width=width, height=height, focal_px=focal_px)


def moments(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre of a blob, in pixels, and its covariance."""
    found = cv2.moments(weights.astype(np.float32))
    spread = np.array([[found["mu20"], found["mu11"]], [found["mu11"], found["mu02"]]])
    return np.array([found["m10"], found["m01"]]) / found["m00"] + 0.5, spread / found["m00"]


def test_red_green_and_blue_splats_lie_along_east_north_and_up_in_their_place_and_size(globe):
    """The scene's heights are above a geoid 25 m below the ellipsoid, which the camera's are not."""
    centres = FRAME.centre_world + 12 * np.eye(3)
    bars = blobs(FRAME.scene_from_world(centres), (0.6 + 2.4 * np.eye(3)) * FRAME.scale, np.eye(3), 0.95)
    frame = replace(FRAME, origin=replace(ORIGIN, height_m=ORIGIN.height_m + 25, height_datum="EGM96"))
    export(assembled(frame, (bars, Origin.MEASURED)), "3dtiles", globe.folder / "bars", ExportOptions(geoid_height=-25))
    globe.load("bars")
    for away in ((30, -60, 40), (-50, -20, 50)):
        camera = looking(FRAME.centre_world + 4, away)
        picture, _ = globe.look(camera, ORIGIN)
        for axis, centre in enumerate(centres):
            place, spread = moments(np.where(picture[..., axis] > 4, picture[..., axis], 0))
            ends, _ = camera.project(centre + np.outer((0, 3), np.eye(3)[axis]))
            variances, directions = np.linalg.eigh(spread)
            along = ends[1] - ends[0]
            assert np.linalg.norm(place - ends[0]) < 0.5
            assert abs(directions[:, 1] @ along) / np.linalg.norm(along) > np.cos(np.radians(2))
            # CesiumJS cuts splats off at about three sigmas.
            assert np.sqrt(variances[1]) == pytest.approx(np.linalg.norm(along), rel=0.1)
            column, row = ends[0].astype(int)
            np.testing.assert_allclose(picture[row, column], 0.95 * 255 * np.eye(3)[axis], atol=14)


def test_colour_changes_with_direction_as_in_our_renderer(globe):
    ball = blobs(np.zeros((1, 3)), 0.1, 0.5, 0.98)
    ball = replace(ball, features_rest=0.15 * torch.randn(1, 15, 3, generator=torch.manual_seed(0)))
    export(assembled(FRAME, (ball, Origin.MEASURED)), "3dtiles", globe.folder / "ball")
    globe.load("ball")
    colours = []
    for away in ((60, 10, 20), (-20, 50, 30), (5, -10, 60)):
        camera = looking(FRAME.centre_world, away)
        colours.append(globe.look(camera, ORIGIN)[0][90, 120])
        np.testing.assert_allclose(
            colours[-1], to_8_bits(render(ball, FRAME.camera_in_scene(camera)).rgb)[90, 120], atol=6
        )
    assert np.ptp(colours, axis=0).max() > 40


def test_the_town_looks_the_same_at_every_level_of_detail(globe, surveyed, monkeypatch):
    monkeypatch.setattr(tileset, "MAX_TILE_GAUSSIANS", 10_000)
    export(surveyed, "3dtiles", globe.folder / "town", ExportOptions(hide_invented=True))
    globe.load("town")
    frame, counts = surveyed.frame, []
    site = surveyed.gaussians[(surveyed.origins < Origin.INVENTED) & (surveyed.gaussians.means[:, 2] < 10)]
    for distance_m, side_px in ((1500, 16), (500, 48), (200, 120)):
        camera = looking(np.zeros(3), (0.05 * distance_m, -0.1 * distance_m, distance_m))
        picture, count = globe.look(camera, frame.origin)
        # Our renderer aliases from afar, so it draws at the detail of the working images.
        fine = camera.resized(*(round(side * distance_m / 200) for side in (240, 180)))
        ours = to_8_bits(render(site, frame.camera_in_scene(fine)).rgb)
        ours = cv2.resize(ours, (240, 180), interpolation=cv2.INTER_AREA)
        middle = np.s_[90 - side_px // 2 : 90 + side_px // 2, 120 - side_px // 2 : 120 + side_px // 2]
        assert psnr(*(cv2.blur(image, (3, 3))[middle] for image in (ours, picture))) > 23
        counts.append(count)
    assert 3 * counts[0] < counts[1] < counts[2] / 2


def walk(tile):
    yield tile
    for child in tile.get("children", ()):
        yield from walk(child)


def test_tiles_are_bounded_nested_and_hold_every_gaussian_of_the_site_once(tmp_path, monkeypatch):
    monkeypatch.setattr(tileset, "MAX_TILE_GAUSSIANS", 1500)
    ground, sky = blobs(lattice(2, 0.0125), 0.006, 0.5), blobs(lattice(60, 4, 40), 2.5, 0.5)
    export(assembled(FRAME, (ground, Origin.MEASURED), (sky, Origin.INVENTED)), "3dtiles", tmp_path)
    tiles = list(walk(json.loads((tmp_path / "tileset.json").read_text())["root"]))
    in_leaves = 0
    for tile in tiles:
        data = (tmp_path / tile["content"]["uri"]).read_bytes()
        count = json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])["accessors"][0]["count"]
        assert count <= 1500
        in_leaves += 0 if "children" in tile else count
        box = np.reshape(tile["boundingVolume"]["box"], (4, 3))
        assert box[1:].max() < 100
        for child in tile.get("children", ()):
            inner = np.reshape(child["boundingVolume"]["box"], (4, 3))
            assert (np.abs(inner[0] - box[0]) + np.diag(inner[1:]) <= np.diag(box[1:]) + 1e-6).all()
            assert child["geometricError"] < tile["geometricError"]
    assert in_leaves == len(ground)


@pytest.mark.parametrize(
    ("latitude", "longitude", "height_m"),
    [
        (38.6281550, -90.220845, -31.628),
        (-14.6212170, -54.978886, -2.969),
        (46.8743190, 102.448729, -43.575),
        (-0.4667440, 0.0023, 17.329),
    ],
)
def test_the_geoid_agrees_with_ngas_test_points(latitude, longitude, height_m):
    assert egm96_height_m(latitude, longitude) == pytest.approx(height_m, abs=0.5)


def test_heights_above_sea_level_are_lifted_onto_the_ellipsoid_and_no_guess_is_silent(tmp_path, capsys):
    centres = []
    for datum in ("ellipsoid", "EGM96", "unspecified"):
        frame = replace(FRAME, origin=replace(ORIGIN, height_datum=datum))
        export(assembled(frame, (blobs(np.zeros((1, 3)), 0.1, 0.5), Origin.MEASURED)), "3dtiles", tmp_path / datum)
        centres.append(json.loads((tmp_path / datum / "tileset.json").read_text())["root"]["transform"][12:15])
        assert datum in capsys.readouterr().out.rpartition("levels.")[2]
    radii = np.linalg.norm(centres, axis=1)
    assert radii - radii[0] == pytest.approx([0, egm96_height_m(ORIGIN.latitude_deg, ORIGIN.longitude_deg), 0], abs=0.5)
    assert "--geoid-height" in geoid_height_m(EnuOrigin(46.8, -92.0, 0, "harbour datum"))[1]
