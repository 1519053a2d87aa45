"""Solving poses for photos of the generated town, whose true cameras and heights are known."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from pyproj import Transformer
from scipy.spatial.transform import Rotation

from dataparsers import bare_photos
from dataparsers.aerial import AerialDataParserConfig
from dataparsers.layouts import find_reader
from dataparsers.poses import pairs
from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.geo.geodesy import enu_from_geodetic, geodetic_from_enu
from geosplat.synthetic import generate_town, photograph, surface_height, survey
from geosplat.synthetic.geotags import geotags

SIZE = (400, 300)
PIXEL_M = 115 / 300


@pytest.fixture(scope="module")
def town():
    return generate_town(0)


@pytest.fixture(scope="module")
def views(town):
    """Two lines of three cameras, then two more aside, each with its picture."""
    flight = survey(town, size=SIZE, training=6, held_out=2)
    return [(camera, photograph(town, camera).rgb) for camera in flight.training + flight.held_out]


@pytest.fixture
def card(tmp_path, town):
    return Card(tmp_path / "card", town)


class Card:
    """A folder of photos, and the truth about them."""

    def __init__(self, folder, town):
        self.folder, self.town, self.cameras = folder, town, {}
        folder.mkdir()

    def add(self, camera, rgb, name=None, gps=True, gimbal=False, stated=None, exif=None):
        name = name or f"{len(self.cameras)}.jpg"
        self.cameras[name] = camera
        tags = geotags(stated or camera, self.town.origin if gps else None, gimbal)
        tags["exif"].update(exif or {})
        Image.fromarray(rgb).save(self.folder / name, quality=92, **tags)

    def fill(self, views, **options):
        for view in views:
            self.add(*view, **options)
        return self

    def read(self, train_indices=None):
        return find_reader(self.folder).read(train_indices)

    def scene(self, **options):
        return AerialDataParserConfig(data=self.folder, scene_dir=self.folder.parent / "scene", **options).setup().scene

    def in_town(self, points, origin):
        return enu_from_geodetic(geodetic_from_enu(points, origin), self.town.origin)

    def pose_errors(self, solved):
        """The worst, in metres and in degrees."""
        poses = np.array([photo.world_from_camera for photo in solved.photos])
        true = np.array([self.cameras[photo.path.name].world_from_camera for photo in solved.photos])
        turns = Rotation.from_matrix(poses[:, :3, :3] @ true[:, :3, :3].transpose(0, 2, 1))
        shifts = self.in_town(poses[:, :3, 3], solved.origin) - true[:, :3, 3]
        return np.linalg.norm(shifts, axis=1).max(), np.degrees(turns.magnitude().max())

    def height_errors_m(self, solved):
        """The points' offset from the true surface, and their scatter about that."""
        points = self.in_town(solved.points.xyz, solved.origin)
        errors = points[:, 2] - surface_height(self.town, points[:, :2])
        return abs(np.median(errors)), np.median(np.abs(errors - np.median(errors)))

    def assert_solved(self, solved, count, metres=1.0, degrees=0.7):
        error_m, error_deg = self.pose_errors(solved)
        assert (len(solved.photos), error_m < metres, error_deg < degrees) == (count, True, True), (error_m, error_deg)


def water(seed=0):
    return np.random.default_rng(seed).normal((30, 70, 110), 1, (*SIZE[::-1], 3)).astype(np.uint8)


def shifted(camera, offset):
    pose = camera.world_from_camera.copy()
    pose[:3, 3] += offset
    return replace(camera, world_from_camera=pose)


def test_an_unknown_distortion_neither_domes_the_ground_nor_moves_the_focal_length(card, views):
    for camera, rgb in views[:6]:
        pixels = camera.pixel_centres().reshape(-1, 1, 2)
        ideal = cv2.undistortPoints(pixels, camera.intrinsics, np.array([0.08, 0, 0, 0]), P=camera.intrinsics) - 0.5
        card.add(camera, cv2.remap(rgb, ideal.reshape(300, 400, 2).astype(np.float32), None, cv2.INTER_CUBIC))
    solved = card.read()
    card.assert_solved(solved, 6)
    lens = solved.photos[0].lens
    assert lens.fx == pytest.approx(300, rel=0.005)
    assert lens.pixels_from_rays(np.array([0.6, 0.0]))[0] - lens.cx == pytest.approx(180 * (1 + 0.08 * 0.36), abs=1)
    offset_m, scatter_m = card.height_errors_m(solved)
    assert offset_m < 0.01 * 115 and scatter_m < PIXEL_M


@pytest.mark.parametrize("count", [2, 3])
def test_the_fewest_photos(card, views, count):
    card.assert_solved(card.fill(views[:count], gimbal=True).read(), count)


def test_photos_that_share_no_point_among_three(card, town):
    for x in (-85.0, 0.0, 85.0):
        position = np.array([x, 0, 115])
        camera = Camera.looking_at(position * (1, 1, 0), position, width=400, height=300, focal_px=300, up=(0, 1, 0))
        card.add(camera, photograph(town, camera).rgb)
    card.assert_solved(card.read(), 3, degrees=1.5)


def test_pairs_chosen_by_position_or_by_appearance_suffice(card, views, monkeypatch):
    for name, value in {"_MOST_FOR_ALL_PAIRS": 2, "_NEAREST": 1, "_LOOKALIKES_WITHOUT_FIX": 2}.items():
        monkeypatch.setattr(pairs, name, value)
    for index in (0, 3, 5, 2, 6, 4, 7, 1):
        card.add(*views[index], gps=index % 2 == 0)
    card.assert_solved(card.read(), 8, degrees=1.0)


def test_held_out_photos_are_placed_and_change_nothing(card, views):
    first = card.fill(views).read(range(6))
    card.assert_solved(first, 8)
    for name in ("6.jpg", "7.jpg"):
        noise = np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8)
        card.add(shifted(card.cameras[name], (40, 9, 5)), noise, name)
    second = card.read(range(6))
    assert second.origin == first.origin and [entry.path.name for entry in second.left_out] == ["6.jpg", "7.jpg"]
    np.testing.assert_array_equal(second.points.xyz, first.points.xyz)
    for before, after in zip(first.photos[:6], second.photos, strict=True):
        assert after.lens == before.lens
        np.testing.assert_array_equal(after.world_from_camera, before.world_from_camera)


def test_all_eight_orientations_and_two_cameras_reproject(card, views, town):
    flip = Image.Transpose
    stored = [None, flip.FLIP_LEFT_RIGHT, flip.ROTATE_180, flip.FLIP_TOP_BOTTOM]
    stored += [flip.TRANSPOSE, flip.ROTATE_90, flip.TRANSVERSE, flip.ROTATE_270]
    for orientation, (turn, (camera, rgb)) in enumerate(zip(stored, views, strict=True), 1):
        image = Image.fromarray(rgb)
        if orientation in (2, 6):
            camera, image = camera.resized(320, 240), image.resize((320, 240), Image.Resampling.LANCZOS)
        image = image if turn is None else image.transpose(turn)
        card.add(camera, np.asarray(image), exif={ExifTags.Base.Orientation: orientation})
    scene = card.scene()
    assert len(scene.views) == 8
    ground = np.array([marker.position_enu for marker in town.markers])
    in_scene = scene.frame.scene_from_world(
        enu_from_geodetic(geodetic_from_enu(ground, town.origin), scene.frame.origin)
    )
    for view, (camera, rgb) in zip(scene.capture().views, views, strict=True):
        assert view.camera.width > view.camera.height
        seen = camera.contains(*camera.project(ground))
        ours = view.camera.resized(*SIZE).project(in_scene[seen])[0]
        assert np.abs(ours - camera.project(ground[seen])[0]).max() < 5
        thumbnails = [cv2.resize(image, (40, 30), interpolation=cv2.INTER_AREA) for image in (view.rgb, rgb)]
        assert cv2.absdiff(*thumbnails).mean() < 5


def test_control_points_place_independent_check_points(card, views, town):
    card.fill(views[:6], gps=False)
    to_utm, lines = Transformer.from_crs(4326, 32631, always_xy=True), ["EPSG:32631"]
    rng = np.random.default_rng(0)
    for index, marker in enumerate(town.markers):
        label = marker.name if index in (3, 5, 6, 7) else f"CHK{index}"
        longitude, latitude, height = geodetic_from_enu(marker.position_enu, town.origin)
        for name, camera in card.cameras.items():
            if camera.contains(*(seen := camera.project(marker.position_enu))):
                values = (*to_utm.transform(longitude, latitude), height, *(seen[0] - 0.5 + rng.normal(0, 0.2, 2)))
                lines.append(" ".join([*map(str, values), name, label]))
    (card.folder / "gcp_list.txt").write_text("\n".join(lines))
    solved = card.read()
    card.assert_solved(solved, 6, metres=1.5)
    assert max(card.height_errors_m(solved)) < PIXEL_M
    words = next(line for line in solved.found if line.startswith("Check points, 4 not fitted")).split()
    assert float(words[5]) < PIXEL_M / 2 and float(words[9]) < PIXEL_M


def test_without_positions_or_tags_the_scene_is_level_local_and_says_so(card, views):
    for index, (_, rgb) in enumerate(views[:6]):
        Image.fromarray(rgb).save(card.folder / f"{index}.png")
    scene = card.scene(height_datum="EGM96")
    assert scene.frame.origin is None and len(scene.views) == 6
    assert all(any(word in line for line in scene.found) for word in ("is local", "--height-datum is ignored"))
    assert max(view.camera.forward[2] for view in scene.views) < -np.cos(np.radians(5))
    np.testing.assert_array_equal(scene.frame.rotation, np.eye(3))


def test_water_falls_back_on_metadata_with_the_compass_corrected(card, views):
    def misread(camera):
        pose = camera.world_from_camera.copy()
        pose[:3, :3] = Rotation.from_euler("z", 25, degrees=True).as_matrix() @ pose[:3, :3]
        return replace(camera, world_from_camera=pose)

    for index, (camera, rgb) in enumerate(views[:5]):
        card.add(camera, water() if index == 4 else rgb, gimbal=True, stated=misread(camera))
    solved = card.read()
    card.assert_solved(solved, 5)
    assert solved.found[-1].startswith("Matching failed for 4.jpg.")


def test_a_flight_wholly_over_water(card, views):
    card.fill([(camera, water(seed)) for seed, (camera, _) in enumerate(views[:3])], gimbal=True)
    card.assert_solved(card.read(), 3, metres=0.01, degrees=0.01)
    assert len(card.scene().views) == 3


def test_groups_that_do_not_meet_are_placed_apart(card, views, town):
    card.fill(views[:3], gimbal=True)
    for camera, _ in views[:2]:
        apart = shifted(camera, (0, 160, 0))
        card.add(apart, photograph(town, apart).rgb, gimbal=True)
    solved = card.read()
    card.assert_solved(solved, 5, degrees=1.0)
    assert any(line.startswith("3.jpg, 4.jpg match one another") for line in solved.found)


def test_an_untidy_card_trains_and_names_what_it_leaves_out(card, views, capsys):
    for view, name in zip(views, ["DJI 1.JPG", "été [2].jpeg", "c.Jpg", "cut.jpg"], strict=False):
        card.add(*view, name, gimbal=True)
    elsewhere = np.ascontiguousarray(views[4][1][:, ::-1])
    card.add(shifted(views[4][0], (9000, 0, 0)), elsewhere, "elsewhere.jpg", gimbal=True)
    card.add(views[5][0], water(), "lake.jpg")
    (card.folder / "cut.jpg").write_bytes((card.folder / "cut.jpg").read_bytes()[:9000])
    for name in ("clip.MP4", "Thumbs.db", "._c.Jpg", "empty.jpg"):
        (card.folder / name).touch()
    before = sorted(card.folder.iterdir())
    scene = card.scene(height_datum="NAVD88")
    assert [view.name for view in scene.views] == ["DJI 1", "c", "été [2]"]
    reasons = {entry.path.name: entry.reason for entry in scene.left_out}
    expected = {"clip.MP4": "video", "cut.jpg": "cut short", "empty.jpg": "cannot be read"}
    expected |= {"elsewhere.jpg": "km away, at another site", "lake.jpg": "did not connect.*states no attitude"}
    assert reasons.keys() == expected.keys()
    printed = capsys.readouterr().out
    for name, reason in expected.items():
        assert re.search(f"Left out .*{name}: .*{reason}", printed)
    assert scene.frame.origin.height_datum == "NAVD88" and any("Residual" in line for line in scene.found)
    assert sorted(card.folder.iterdir()) == before


def test_too_little_to_solve_ends_in_one_message(card, views, monkeypatch):
    def assert_refused(message, **options):
        with pytest.raises(InputError, match=message):
            card.scene(**options)

    assert_refused("card is in no layout .* two or more overlapping")
    (card.folder / "flight.MP4").touch()
    assert_refused("no usable photo(.|\n)*flight.MP4: it is a video")
    card.add(*views[0])
    assert_refused("only one usable photo to train on, 0.jpg")
    card.add(*views[0])
    card.add(views[1][0], water())
    assert_refused("No two photos(.|\n)*2.jpg: it did not connect")
    assert_refused("in --train-indices", train_indices=(1,))
    monkeypatch.setattr(bare_photos, "MAX_PHOTOS_TO_SOLVE", 2)
    assert_refused("has 3 photos without poses, and the limit is 2")
