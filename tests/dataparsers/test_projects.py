"""COLMAP, OpenSfM and LEVIR-NVS projects. pycolmap writes the models, and is the oracle for their cameras."""

import json
import shutil
from functools import cache
from itertools import count

import cv2
import numpy as np
import pycolmap
import pytest
import rasterio
from PIL import ExifTags, Image
from pyproj import Transformer
from scipy.spatial.transform import Rotation

from dataparsers.aerial import AerialDataParserConfig
from dataparsers.layouts import read_survey
from dataparsers.projects import seed_points
from dataparsers.projects.colmap_lens import MODELS
from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import crs_from_enu, enu_from_geodetic, geodetic_from_enu, parse_crs
from tests.dataparsers.landscape import height_m, seen_by

WIDTH, HEIGHT, FOCAL = 160, 120, 150.0
CAMERAS = [
    Camera.looking_at(
        np.array([x / 2, y / 2, 0.0]), np.array([x, y, 150.0]), width=WIDTH, height=HEIGHT, focal_px=FOCAL, up=(0, 1, 0)
    )
    for x, y in [(-25, -20), (25, -20), (25, 20), (-25, 20)]
]
NAMES = ["a é.png", "b.png", "c.png", "d.png"]
POINTS = np.array([(x, y, height_m(x, y)) for x in range(-40, 41, 20) for y in range(-30, 31, 20)])
RAYS = np.random.default_rng(0).uniform(-0.5, 0.5, (50, 2))
PLACE = EnuOrigin(60.2, 11.9, 300.0)
"""Near the edge of UTM zone 32, where grid north is 2.5° from true north."""
_RUNS = count()


@cache
def picture(index):
    return np.clip(128 + 40 * seen_by(CAMERAS[index]), 0, 255).astype(np.uint8)


def save_photos(folder, names=NAMES):
    folder.mkdir(parents=True, exist_ok=True)
    for index, name in enumerate(names):
        Image.fromarray(picture(index)).save(folder / name)


def moved(matrix):
    """The poses and points under a similarity."""
    poses = [matrix @ camera.world_from_camera for camera in CAMERAS]
    for pose in poses:
        pose[:3, :3] /= np.linalg.norm(pose[:3, 0])
    return poses, POINTS @ matrix[:3, :3].T + matrix[:3, 3]


def onto_map(crs):
    """As tools align a model to a map: by the similarity that fits at its middle."""
    samples = crs_from_enu(np.eye(4, 3), parse_crs(crs), PLACE)
    left, stretch, right = np.linalg.svd((samples[:3] - samples[3]).T)
    return np.vstack([np.column_stack([stretch[1] * left @ right, samples[3]]), [0, 0, 0, 1]])


def write_colmap(folder, text=False, matrix=None, camera=None, names=NAMES):
    poses, points = moved(np.eye(4) if matrix is None else matrix)
    model = pycolmap.Reconstruction()
    model.add_camera_with_trivial_rig(
        camera or pycolmap.Camera.create_from_model_name(7, "PINHOLE", FOCAL, WIDTH, HEIGHT)
    )
    for number, (name, pose) in enumerate(zip(names, poses, strict=False), 1):
        image = pycolmap.Image(name=name, keypoints=np.ones((len(points), 2)), camera_id=7, image_id=number)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(np.linalg.inv(pose)[:3]))
    for index, point in enumerate(points):
        track = pycolmap.Track([pycolmap.TrackElement(number, index) for number in (1, 2)])
        model.add_point3D(point, track, np.array([10, 20, 30], np.uint8))
    folder.mkdir(parents=True, exist_ok=True)
    (model.write_text if text else model.write_binary)(folder)
    return folder


def write_opensfm(path, matrix=None, camera=None, reference=None):
    poses, points = moved(np.eye(4) if matrix is None else matrix)
    shots = {
        name: {
            "camera": "v2",
            "rotation": cv2.Rodrigues(pose[:3, :3].T)[0].ravel().tolist(),
            "translation": np.linalg.inv(pose)[:3, 3].tolist(),
            "gps_position": true.position.tolist(),
        }
        for name, pose, true in zip(NAMES, poses, CAMERAS, strict=True)
    }
    part = {
        "cameras": {"v2": {"width": WIDTH, "height": HEIGHT, **(camera or {"focal": FOCAL / WIDTH})}},
        "shots": shots,
        "points": {str(n): {"coordinates": list(point), "color": [10.0, 20.0, 30.0]} for n, point in enumerate(points)},
        "reference_lla": dict(zip(("latitude", "longitude", "altitude"), reference or (0, 0, 0), strict=True)),
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps([{**part, "shots": {"b.png": shots["b.png"]}}, part]))
    return path


def write_levir(root, separator=","):
    save_photos(root / "Images", [f"{index:03d}.png" for index in range(4)])
    (root / "Cams").mkdir()
    for index, camera in enumerate(CAMERAS):
        pose, lens = (
            [separator.join(map(repr, row)) for row in m.tolist()]
            for m in (camera.camera_from_world, camera.intrinsics)
        )
        lines = ["extrinsic", *pose, "", "intrinsic", *lens, "", f"100{separator}200"]
        (root / "Cams" / f"{index:03d}.txt").write_text("\r\n".join(lines), "utf-8-sig")
    return root


@pytest.fixture
def root(tmp_path):
    save_photos(tmp_path / "site" / "images")
    return tmp_path / "site"


def prepare(data, **options):
    return AerialDataParserConfig(data=data, scene_dir=data.parent / f"run{next(_RUNS)}", **options).setup().scene


def assert_true_poses(survey):
    poses = [photo.world_from_camera for photo in survey.photos]
    np.testing.assert_allclose(poses, [camera.world_from_camera for camera in CAMERAS], atol=1e-6)


def assert_on_the_ground(points):
    assert len(points) > 30
    assert np.median(np.abs(points[:, 2] - height_m(points[:, 0], points[:, 1]))) < 0.7


def assert_in_place(survey, origin=PLACE, tolerance_m=0.02):
    """The points and cameras are where they belong on Earth, and still agree with each other."""
    points = enu_from_geodetic(geodetic_from_enu(survey.points.xyz, survey.origin), origin)
    order = np.lexsort(np.rint(points[:, 1::-1] / 5).T)
    np.testing.assert_allclose(points[order], POINTS, atol=tolerance_m)
    for photo, camera in zip(survey.photos, CAMERAS, strict=True):
        pixels = photo.lens.ideal_camera(photo.world_from_camera).project(survey.points.xyz[order])[0]
        np.testing.assert_allclose(pixels, camera.project(POINTS)[0], atol=0.03)


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("name", [model.name for model in MODELS if model.projection])
def test_colmap_cameras_project_as_colmap_does(root, name, text):
    camera = pycolmap.Camera.create_from_model_name(7, name, FOCAL, WIDTH, HEIGHT)
    camera.params = camera.params + np.random.default_rng(1).uniform(0.01, 0.1, len(camera.params))
    write_colmap(root / "sparse" / "0", text, camera=camera)
    survey = read_survey(root, None)
    expected = camera.img_from_cam(np.insert(RAYS, 2, 1, axis=1))
    np.testing.assert_allclose(survey.photos[0].lens.pixels_from_rays(RAYS), expected, atol=1e-6)
    assert survey.photos[0].lens.distorts == ("PINHOLE" not in name)
    assert_true_poses(survey)
    np.testing.assert_allclose(np.unique(survey.points.xyz, axis=0), POINTS)
    assert (survey.points.rgb == (10, 20, 30)).all()


@pytest.mark.parametrize(
    ("model", "data"), [("sparse", ""), ("colmap/sparse/0", ""), ("sparse/3", "sparse/3"), ("", ""), ("sparse/1", "")]
)
def test_colmap_models_are_found_where_people_keep_them(root, model, data):
    write_colmap(root / model)
    if model == "sparse/1":
        write_colmap(root / "sparse" / "0", names=NAMES[:2])
    assert_true_poses(read_survey(root / data, None))


def test_a_text_model_written_by_hand_on_windows_gets_points(root, monkeypatch):
    model = write_colmap(root / "sparse", text=True, names=["A É.PNG", "b.jpg", "flight\\c.png", "d.png"])
    lines = [line for line in (model / "images.txt").read_text().splitlines() if not line.startswith("1 1 ")]
    (model / "images.txt").write_text("\r\n".join(lines), "utf-8-sig")
    (model / "points3D.txt").unlink()
    monkeypatch.setattr(seed_points, "_PHOTOS_AT_ONCE", 2)
    survey = read_survey(root, None)
    assert_true_poses(survey)
    assert_on_the_ground(survey.points.xyz)


def test_with_a_split_points_come_from_training_photos_only(root):
    write_colmap(root / "sparse")
    before = prepare(root, train_indices=(0, 2))
    assert [view.name for view in before.split("test")] == ["b", "d"]
    assert_on_the_ground(before.frame.world_from_scene(before.points.xyz))
    Image.effect_noise((WIDTH, HEIGHT), 60).save(root / "images" / "b.png")
    np.testing.assert_array_equal(prepare(root, train_indices=(0, 2)).points.xyz, before.points.xyz)


def test_photos_without_a_pose_and_poses_without_a_photo_are_named_and_masks_are_found(root):
    write_colmap(root / "sparse")
    (root / "images" / "d.png").rename(root / "images" / "extra.png")
    (root / "masks").mkdir()
    for mask in ("masks/b.png.png", "images/c_mask.png"):
        Image.fromarray(np.tri(HEIGHT, WIDTH, dtype=bool)).save(root / mask)
    scene = prepare(root)
    assert {entry.path.name for entry in scene.left_out} == {"d.png", "extra.png"}
    assert [view.usable.all() for view in scene.capture().views] == [True, False, False]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_colmap_poses_describe_stored_pixels_whatever_the_orientation_tag(root, orientation):
    write_colmap(root / "sparse")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(picture(1)).save(root / "images" / "b.png", exif=exif)
    scene = prepare(root)
    view = scene.capture().views[1]
    assert (
        np.corrcoef(seen_by(view.camera, scene.frame.world_from_scene).ravel(), view.rgb[..., 0].ravel())[0, 1] > 0.99
    )


@pytest.mark.parametrize("crs", ["EPSG:32632", "ECEF", "+proj=utm +zone=32 +datum=WGS84 +units=us-ft"])
def test_map_coordinates_land_on_earth(root, crs):
    write_colmap(root / "sparse", matrix=onto_map(crs))
    assert_in_place(read_survey(root, None, crs))
    scene = prepare(root, crs=crs)
    exported = crs_from_enu(
        scene.frame.world_from_scene(scene.points.xyz.astype(np.float32)), parse_crs(crs), scene.frame.origin
    )
    assert np.linalg.norm(exported[:, None] - moved(onto_map(crs))[1], axis=-1).min(axis=1).max() < 1e-3


def test_map_coordinates_without_a_crs_stay_local_and_get_a_hint(root):
    write_colmap(root / "sparse", matrix=onto_map("EPSG:32632"))
    survey = read_survey(root, None)
    assert survey.origin is None
    assert "--crs" in " ".join(survey.found)


def test_a_local_project_is_placed_by_its_photos_gps(root):
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([0.02 * Rotation.from_rotvec((1, 2, 0.5)).as_matrix(), (3, 1, 2)])
    write_colmap(root / "sparse", matrix=matrix)
    for index, camera in enumerate(CAMERAS):
        longitude, latitude, height = geodetic_from_enu(camera.position, PLACE).tolist()
        north, east = ((angle // 1, angle * 60 % 60 // 1, angle * 3600 % 60) for angle in (latitude, longitude))
        exif = Image.Exif()
        exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: north, 3: "E", 4: east, 6: height}
        Image.fromarray(picture(index)).save(root / "images" / NAMES[index], exif=exif)
    survey = read_survey(root, None)
    positions = geodetic_from_enu(np.array([photo.world_from_camera[:3, 3] for photo in survey.photos]), survey.origin)
    np.testing.assert_allclose(enu_from_geodetic(positions, PLACE), [camera.position for camera in CAMERAS], atol=1.5)


@pytest.mark.parametrize("kind", ["perspective", "brown", "fisheye_opencv"])
def test_opensfm_cameras_project_as_opencv_does(root, kind):
    rays, zero = np.insert(RAYS, 2, 1, axis=1)[None], np.zeros(3)
    camera = {"projection_type": kind, "k1": -0.1, "k2": 0.03}
    if kind == "perspective":
        camera["focal"], intrinsics = 0.9, np.array([[144, 0, 80], [0, 144, 60], [0, 0, 1.0]])
    else:
        camera |= {"focal_x": 0.9, "focal_y": 0.95, "c_x": 0.025, "c_y": -0.05, "k3": 0.01}
        intrinsics = np.array([[144, 0, 84], [0, 152, 52], [0, 0, 1.0]])
    camera |= {"brown": {"p1": 0.01, "p2": -0.02}, "fisheye_opencv": {"k4": 0.02}}.get(kind, {})
    project, terms = (
        (cv2.fisheye.projectPoints, "k1 k2 k3 k4") if "k4" in camera else (cv2.projectPoints, "k1 k2 p1 p2 k3")
    )
    expected = project(rays, zero, zero, intrinsics, np.array([camera.get(term, 0.0) for term in terms.split()]))[0]
    write_opensfm(root / "reconstruction.json", camera=camera)
    survey = read_survey(root, None)
    np.testing.assert_allclose(survey.photos[0].lens.pixels_from_rays(RAYS), expected.reshape(-1, 2), atol=1e-6)
    assert_true_poses(survey)
    assert survey.origin is None


@pytest.mark.parametrize("kind", ["opensfm", "odm", "odm with coords.txt", "odm with topocentric", "old odm"])
def test_opensfm_and_odm_coordinates_are_told_apart(root, kind):
    offset = np.array([660_000.0, 6_677_000.0, 0])
    latitude, longitude = Transformer.from_crs(32632, 4326).transform(*offset[:2])
    origin = PLACE if kind == "opensfm" else EnuOrigin(latitude, longitude, 0.0)
    reference, grid = (origin.latitude_deg, origin.longitude_deg, origin.height_m), np.eye(4)
    crs = "EPSG:32633" if "coords" in kind else "EPSG:32632"
    if kind.startswith("odm"):
        samples = crs_from_enu(np.eye(4, 3), parse_crs(crs), origin)
        grid[:3, :3] = (samples[:3] - samples[3]).T * (1, 1, np.linalg.norm(samples[0] - samples[3]))
    if "coords" in kind:
        (root / "odm_georeferencing").mkdir()
        (root / "odm_georeferencing" / "coords.txt").write_text("WGS84 UTM 33N\n{} {}\n1 2 3".format(*samples[3]))
    if "topocentric" in kind:
        write_opensfm(root / "opensfm" / "reconstruction.topocentric.json", reference=reference)
    write_opensfm(root / "opensfm" / "reconstruction.json", grid, reference=reference)
    assert_in_place(read_survey(root, None), origin)


@pytest.mark.parametrize("separator", [",", " "])
def test_levir_camera_files_are_read_and_points_triangulated(tmp_path, separator):
    survey = read_survey(write_levir(tmp_path / "scene_000", separator), None)
    assert_true_poses(survey)
    assert_on_the_ground(survey.points.xyz)


def test_levirs_split_file_yields_to_the_option(tmp_path):
    root = write_levir(tmp_path / "scene_000")
    (tmp_path / "view_split.txt").write_text("2\n1 3\n2\n0 2\n")
    assert [view.name for view in prepare(root).split("train")] == ["001", "003"]
    assert [view.name for view in prepare(root, train_indices=(0, 1)).split("train")] == ["000", "001"]


def test_levirs_other_layout_is_colmap_with_a_capital(root):
    (root / "images").rename(root / "Images")
    write_colmap(root / "sparse" / "0")
    assert_true_poses(read_survey(root, None))


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_truncated_binary_model_is_named(root, name, kept):
    path = write_colmap(root / "sparse") / name
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        prepare(root)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("sparse/cameras.txt", "7 PINHOLE", "7 MYSTERY", "line 4 has the unknown model 'MYSTERY'"),
        ("sparse/cameras.txt", "7 PINHOLE", "7 EQUIRECTANGULAR", "panorama"),
        ("sparse/cameras.txt", "7 PINHOLE", "7 OPENCV", "has 4 parameters, and OPENCV takes 8"),
        ("sparse/cameras.txt", "150 150", "150,5 150", "line 4 .* decimal points"),
        ("sparse/cameras.txt", "150 150", "nan 150", "finite"),
        ("sparse/cameras.txt", "7 PINHOLE", "8 PINHOLE", "uses camera 7"),
        ("sparse/images.txt", "7 c.png", "7 b.png", "two poses for .*b.png"),
        ("sparse/images.txt", "\n2 ", "\n2 9", "images.txt, line 7"),
        ("sparse/points3D.txt", "10 20 30", "red", "points3D.txt, line 4"),
        ("reconstruction.json", "}}]", "", "reconstruction.json cannot be read as JSON"),
        ("reconstruction.json", '"focal"', '"projection_type": "spherical", "focal"', "panoramas"),
        ("reconstruction.json", '"rotation"', '"turn"', '"rotation" is missing'),
        ("reconstruction.json", '"camera": "v2"', '"camera": "v3"', '"v3" is missing'),
        ("reconstruction.json", '"coordinates"', '"place"', '"points"'),
        ("Cams/001.txt", "intrinsic", "1,2", "001.txt is not a camera file"),
        ("Cams/001.txt", "150.0,0.0", "150.0,9.0", "intrinsic matrix"),
        ("Cams/001.txt", "150.0,0.0", "f,0.0", "001.txt, line 8"),
    ],
)
def test_a_faulty_file_is_explained(root, name, old, new, message):
    if name.startswith("Cams"):
        root = write_levir(root.with_name("levir"))
    write_opensfm(root / name) if name.endswith("json") else write_colmap(root / "sparse", text=True)
    text = (root / name).read_text()
    assert old in text
    (root / name).write_text(text.replace(old, new))
    with pytest.raises(InputError, match=message):
        prepare(root)


@pytest.mark.parametrize(
    ("spoil", "crs", "message"),
    [
        (lambda root: shutil.rmtree(root / "images"), None, "none of the photos that .*images.bin names"),
        (lambda root: (root / "sparse" / "cameras.bin").unlink(), None, "cameras.bin is missing"),
        (lambda root: (root / "images" / "b.png").write_bytes(b"\x89PNG"), None, "b.png cannot be read"),
        (lambda root: shutil.rmtree(root / "sparse"), "EPSG:32632", "has none. Remove --crs"),
        (lambda root: write_opensfm(root / "reconstruction.json", reference=(1, 2, 0)), "EPSG:32632", "its own place"),
        (None, "EPSG:32632", "remove --crs if they are local"),
        (None, "ECEF", "remove --crs if they are local"),
        (None, "EPSG:4326", "in degrees"),
        (None, "somewhere", "not a coordinate system"),
    ],
)
def test_a_faulty_project_or_crs_is_explained(root, spoil, crs, message):
    write_colmap(root / "sparse")
    if spoil:
        spoil(root)
    with pytest.raises(InputError, match=message):
        prepare(root, crs=crs)


def test_ochota_reads_as_pycolmap_reads_it(real_data):
    root = real_data / "raw" / "ochota_colmap"
    survey, model = read_survey(root, None), pycolmap.Reconstruction(root / "sparse" / "0")
    assert (len(survey.photos), len(survey.points.xyz)) == (8, model.num_points3D())
    for photo in survey.photos:
        expected = model.find_image_with_name(photo.path.name).cam_from_world().inverse().matrix()
        np.testing.assert_allclose(photo.world_from_camera[:3], expected, atol=1e-9)


def test_tuniu_is_level_with_its_surface_model_and_on_its_rtk_positions(real_data):
    root = real_data / "raw" / "tuniu_odm"
    survey = read_survey(root, None)
    with rasterio.open(root / "odm_dem" / "dsm.tif") as dsm:
        points = crs_from_enu(survey.points.xyz, parse_crs(dsm.crs.to_wkt()), survey.origin)
        errors = points[:, 2] - np.ravel(list(dsm.sample(points[:, :2])))
    near = np.abs(errors) < 2
    assert near.mean() > 0.7
    slopes = np.linalg.lstsq(np.insert(survey.points.xyz[near, :2], 2, 1, axis=1), errors[near], None)[0][:2]
    assert np.degrees(np.hypot(*slopes)) < 1
    (part,) = json.loads((root / "opensfm" / "reconstruction.json").read_text())
    for photo in survey.photos:
        position = geodetic_from_enu(photo.world_from_camera[:3, 3], survey.origin)
        position = enu_from_geodetic(position, EnuOrigin(*part["reference_lla"].values()))
        np.testing.assert_allclose(position, part["shots"][photo.path.stem]["gps_position"], atol=0.1)
