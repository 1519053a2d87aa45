"""Placing an exact reconstruction, given in an arbitrary frame, from imperfect evidence."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pyproj import Geod, Transformer
from scipy.spatial.transform import Rotation

from dataparsers.georeference import Evidence, georeference, place
from dataparsers.georeference.fit import Similarity
from dataparsers.metadata import Attitude, Fix, PhotoMetadata
from dataparsers.survey import HELD_OUT, Photo, Survey
from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import enu_from_geodetic, geodetic_from_enu
from geosplat.lens import Lens
from geosplat.photos import Header
from geosplat.scene_folder import Points

ORIGIN = EnuOrigin(34.4, -119.88, 20.0)
ARBITRARY = Similarity(Rotation.from_rotvec([2.0, -0.7, 0.4]).as_matrix(), 0.037, (5.0, -2.0, 9.0))
GRID = [(x, y) for y in (-15, 15) for x in (-30, -10, 10, 30)]
LINE = [(x, 0) for x in (-30, -15, 0, 15, 30)]
MARKS = {"a": (-20, -15), "b": (22, -12), "c": (18, 16), "d": (-21, 14), "e": (0, 1), "CHK-1": (5, -9)}


class Flight:
    """Nadir photos from 60 m, over ground that rises to the north, and their metadata for tests to spoil."""

    def __init__(self, stations=GRID, slope_deg=0.0, lean_deg=0.3, attitude=False, origin=ORIGIN):
        rng = np.random.default_rng(0)
        self.origin, self.rise = origin, np.tan(np.radians(slope_deg))
        self.ground = np.array([self.on_ground(x, y) for x, y in rng.uniform(-40, 40, (300, 2))])
        self.cameras, self.metadata = [], []
        for index, (x, y) in enumerate(stations):
            position = np.array([x, y, 60.0])
            target = position + np.append(rng.normal(0, np.radians(lean_deg), 2), -1)
            top = (1, 0, 0) if y <= 0 else (-1, 0, 0)
            camera = Camera.looking_at(target, position, width=800, height=600, focal_px=500, up=top)
            tags = Attitude(camera.world_from_camera[:3, :3], 1.0) if attitude else None
            self.cameras.append(camera)
            header = Header((800, 600), 1)
            self.metadata.append(PhotoMetadata(Path(f"/p/{index}.jpg"), header, fix=self.fix(position), attitude=tags))

    def on_ground(self, x, y):
        return np.array([x, y, y * self.rise])

    def fix(self, enu):
        return Fix(*geodetic_from_enu(np.array(enu, float), self.origin).tolist())

    def move_fixes(self, errors):
        errors = np.broadcast_to(errors, (len(self.cameras), 3))
        for index, (camera, error) in enumerate(zip(self.cameras, errors, strict=True)):
            self.metadata[index] = replace(self.metadata[index], fix=self.fix(camera.position + error))

    def survey(self):
        lens = Lens(800, 600, 500, 500, 400, 300)
        photos = [Photo(m.path, lens, c.world_from_camera) for m, c in zip(self.metadata, self.cameras, strict=True)]
        return ARBITRARY.apply_to_survey(Survey(tuple(photos), Points(self.ground, np.zeros((300, 3), np.uint8))))

    def evidence(self, folder=Path("/nowhere")):
        return Evidence.read(folder, self.metadata)

    def placed(self, folder=Path("/nowhere")):
        return georeference(self.survey(), self.evidence(folder))

    def tilt_deg(self):
        up = (place(self.survey(), self.evidence()).similarity.rotation @ ARBITRARY.rotation)[2, 2]
        return np.degrees(np.arccos(min(up, 1)))

    def worst_error_m(self, placed):
        enu = enu_from_geodetic(geodetic_from_enu(placed.points.xyz, placed.origin), self.origin)
        return np.linalg.norm(enu - self.ground, axis=1).max()

    def gcp_lines(self, marks=MARKS, errors=None):
        to_utm = Transformer.from_crs(4326, 32611, always_xy=True)
        yield "WGS84 UTM 11N"
        for label, place_en in marks.items():
            point = self.on_ground(*place_en)
            fix = self.fix(point + (errors or {}).get(label, 0))
            x, y = to_utm.transform(fix.longitude_deg, fix.latitude_deg)
            for camera, tags in zip(self.cameras, self.metadata, strict=True):
                if camera.contains(*(seen := camera.project(point))):
                    column, row = seen[0] - 0.5
                    yield f"{x:.4f} {y:.4f} {fix.height_m:.4f} {column:.3f} {row:.3f} {tags.path.name} {label}"


def write(folder, name, lines):
    (folder / name).write_text("\n".join(lines), encoding="utf-8")
    return folder


@pytest.mark.parametrize("origin", [ORIGIN, EnuOrigin(-16.8, 179.9999, -30.0), EnuOrigin(89.9, 10.0, 3000.0)])
def test_exact_fixes_give_metres_on_earth(origin):
    flight = Flight(attitude=True, lean_deg=0, origin=origin)
    placed = flight.placed()
    assert flight.worst_error_m(placed) < 0.01
    (lon1, lat1, _), (lon2, lat2, _) = geodetic_from_enu(placed.points.xyz[:2], placed.origin)
    true_m = np.linalg.norm(flight.ground[0] - flight.ground[1])
    assert Geod(ellps="WGS84").inv(lon1, lat1, lon2, lat2)[2] == pytest.approx(true_m, rel=1e-3)
    assert "Residual: 0.00 m horizontal" in placed.found[0] and "EGM96" in placed.found[1]


def test_bad_fixes_are_ignored_and_named():
    flight = Flight()
    errors = np.zeros((8, 3))
    errors[1], errors[6], errors[4] = (60, -45, 0), (3e5, 0, 0), (0, 0, 90)
    flight.move_fixes(errors)
    flight.metadata[3] = replace(flight.metadata[3], fix=flight.metadata[2].fix)
    placed = flight.placed()
    assert flight.worst_error_m(placed) < 0.3
    assert any(line.endswith(": 1.jpg, 3.jpg, 6.jpg.") for line in placed.found)


def test_drifting_altitude_does_not_tilt_a_level_flight():
    flight = Flight(lean_deg=4)
    flight.move_fixes([(0, 0, 0.9 * y) for _, y in GRID])
    assert flight.tilt_deg() < 1.5
    assert "not the heights of the photos' GPS" in flight.placed().found[-1]


@pytest.mark.parametrize(("stations", "attitude"), [(GRID, False), (LINE, False), (LINE, True), (LINE[::4], True)])
def test_a_slope_stays_a_slope(stations, attitude):
    flight = Flight(stations, slope_deg=15, attitude=attitude)
    assert flight.placed().origin
    assert flight.tilt_deg() < 1


def test_collinear_fixes_under_a_swinging_camera_give_level_ground():
    flight = Flight(LINE, lean_deg=8)
    flight.move_fixes(np.random.default_rng(1).normal(0, 1, (5, 3)))
    assert flight.tilt_deg() < 1.5


def test_identical_fixes_give_a_level_local_scene_that_says_so():
    flight = Flight()
    flight.metadata = [replace(tags, fix=flight.metadata[0].fix) for tags in flight.metadata]
    survey = flight.survey()
    placed = georeference(survey, flight.evidence())
    assert placed.origin is None and placed.photos is survey.photos
    assert "local" in placed.found[-1] and "repeat" in placed.found[-1]
    assert flight.tilt_deg() < 0.5


@pytest.mark.parametrize("compass", [lambda index: 40, lambda index: 77 * index], ids=["constant", "wild"])
def test_a_wrong_compass_is_outvoted(compass):
    flight = Flight(lean_deg=0)
    flight.metadata = [
        replace(m, attitude=Attitude.of_gimbal(compass(i), -90, 0)) for i, m in enumerate(flight.metadata)
    ]
    assert flight.worst_error_m(flight.placed()) < 0.01


def test_fixes_without_heights_put_the_ground_at_zero():
    flight = Flight()
    flight.metadata = [replace(tags, fix=replace(tags.fix, height_m=None)) for tags in flight.metadata]
    placed = flight.placed()
    assert np.abs(placed.points.xyz[:, 2] + placed.origin.height_m).max() < 0.3
    assert "No heights" in placed.found[1]


def test_held_out_fixes_play_no_part():
    flight = Flight()
    survey = flight.survey()
    survey = replace(survey, photos=(replace(survey.photos[0], splits=HELD_OUT), *survey.photos[1:]))
    before = georeference(survey, flight.evidence())
    flight.metadata[0] = replace(flight.metadata[0], fix=flight.fix((-28, -14, 63)))
    after = georeference(survey, flight.evidence())
    assert after.origin == before.origin
    np.testing.assert_array_equal(after.points.xyz, before.points.xyz)


def test_control_overrules_gps_and_survives_a_wrong_point_and_a_wrong_mark(tmp_path):
    flight = Flight(slope_deg=8)
    flight.move_fixes((4, -3, 25))
    lines = list(flight.gcp_lines(errors={"e": (3, 0, 0), "CHK-1": (0.3, 0.4, 0)}))
    words = lines[1].split()
    lines[1] = " ".join([*words[:3], "700", "30", *words[5:]])
    placed = flight.placed(write(tmp_path, "gcp_list.txt", lines))
    assert flight.worst_error_m(placed) < 0.02
    account = " ".join(placed.found)
    assert "Placed by 4 control points" in account and "contradict the rest: e." in account
    assert "1 not fitted: 0.50 m horizontal" in account


def test_one_control_point_removes_the_offset_of_gps(tmp_path):
    flight = Flight(lean_deg=0)
    flight.move_fixes((4, -3, 25))
    assert flight.worst_error_m(flight.placed(write(tmp_path, "gcp_list.txt", flight.gcp_lines({"e": (0, 1)})))) < 0.02


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_geo_txt_replaces_the_photos_own_fixes(tmp_path, encode):
    flight = Flight(lean_deg=0)
    flight.metadata[0] = replace(flight.metadata[0], path=Path("/p/cafe\u0301 du port.JPG"))
    to_feet, lines = Transformer.from_crs(4326, 2229, always_xy=True), ["# California, in feet", "EPSG:2229+6360", ""]
    for tags in flight.metadata:
        x, y = to_feet.transform(tags.fix.longitude_deg, tags.fix.latitude_deg)
        name = tags.path.name.replace("e\u0301", "é").lower()
        lines.append(f"{name}\t{x} {y} {tags.fix.height_m / 0.3048006} nan nan nan 0.02 0.04 extra")
    flight.move_fixes((50, 0, 9))
    (tmp_path / "GEO.TXT").write_bytes(encode("\n".join([*lines, "absent.jpg 1 2"])))
    placed = flight.placed(tmp_path)
    assert flight.worst_error_m(placed) < 0.01
    assert "8 positions from GEO.TXT" in placed.found[0] and "NAVD88" in placed.origin.height_datum


def test_a_real_geo_txt(real_data):
    photo = PhotoMetadata(Path("DJI_20261031104237_0387_D.JPG"), Header((8, 6), 1))
    fix = Evidence.read(real_data / "raw/stillwater_geo", [photo]).metadata[photo.path].fix
    assert (fix.longitude_deg, fix.latitude_deg, fix.height_m) == (-92.80339847, 45.05648644, 134.4)


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("geo.txt", [], "geo.txt is empty"),
        ("geo.txt", ["0.jpg -119 34 5"], "line 1: .* not a coordinate system"),
        ("geo.txt", ["EPSG:4326", "0.jpg 34.4 -119.8 5"], "line 2: .* longitude or easting first"),
        ("geo.txt", ["EPSG:4326", "0.jpg -119,8 34,4"], "line 2: '-119,8' is not a number"),
        ("geo.txt", ["EPSG:4326", "0.jpg,-119.8,34.4"], "line 2 is .* spaces or tabs"),
        ("geo.txt", ["EPSG:4326", "0.jpg 1 2", "0.jpg 1 3"], "line 3 gives 0.jpg a second position"),
        ("geo.txt", ["EPSG:4326", "other.jpg 1 2"], "names none of the photos, such as 0.jpg"),
        ("gcp_list.txt", ["EPSG:4326", "1 2 3 4 0.jpg"], "line 2 is .* column row name"),
        ("gcp_list.txt", ["EPSG:4326", "1 2 3 3600 20 0.jpg"], "outside 0.jpg, which is stored as 800 x 600"),
    ],
)
def test_faults_in_the_files(tmp_path, name, lines, message):
    with pytest.raises(InputError, match=message):
        Flight().evidence(write(tmp_path, name, lines))
