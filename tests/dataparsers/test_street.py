import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from dataparsers.crossview import CrossviewDataParserConfig
from dataparsers.street import read_street_scene
from geosplat.errors import InputError
from tests.dataparsers.streets import (
    GROUND_M,
    LATITUDE,
    LONGITUDE,
    RED_ROOF_M,
    Street,
    enu_of,
    noise,
    value_at,
    write_layers,
    write_phone_photo,
)


@pytest.fixture
def street(tmp_path):
    return Street(tmp_path / "street")


def poses(scene):
    return {view.name: view.camera.world_from_camera.tolist() for view in (*scene.capture.views, *scene.held_out)}


def test_photos_and_layers_meet_in_one_frame_and_nothing_is_written(street):
    before = sorted(street.write().rglob("*"))
    scene = read_street_scene(street.folder)
    (a, c), (b,) = scene.capture.views, scene.held_out
    np.testing.assert_allclose(
        [enu_of(scene, v) for v in (a, b, c)], [(0, 0, 2.5), (5, 10, 2.5), (10, 20, 2.5)], atol=2e-3
    )
    np.testing.assert_allclose(a.camera.world_from_camera[:3, :3].T, [(0, -1, 0), (0, 0, -1), (1, 0, 0)], atol=1e-9)
    np.testing.assert_allclose(c.camera.forward, (0, 0.75**0.5, 0.5), atol=1e-9)
    np.testing.assert_allclose(scene.ground_under(a), 0, atol=1e-6)
    assert a.camera.fx == pytest.approx(24) and np.array_equal(a.rgb, noise())
    tile, dsm = scene.capture.maps.imagery, scene.capture.maps.heights
    assert tile.grid == dsm.grid and scene.true_heights is None
    east_north = tile.grid.east_north(tile.grid.camera(0).pixel_centres())
    for roof in (tile.rgb[..., 0] > 170, dsm.up_m > 6):
        np.testing.assert_allclose(east_north[roof].mean(axis=0), RED_ROOF_M, atol=0.7)
    assert sorted(street.folder.rglob("*")) == before


def test_held_out_photos_change_nothing_that_is_input(street):
    first = read_street_scene(street.write())
    street.rows.pop(1)
    street.add("far", (-170, 150), split="test", altitude=170)
    street.rows.reverse()
    street.rows[1:] = street.rows[:0:-1]
    second = read_street_scene(street.write())
    assert first.capture.frame.origin == second.capture.frame.origin
    assert first.capture.maps.imagery.grid == second.capture.maps.imagery.grid
    assert all(poses(first)[name] == poses(second)[name] for name in "ac")


def test_an_unused_dsm_is_neither_input_nor_label_and_labels_move_no_camera(street):
    for row in street.rows:
        row["altitude"] = ""
    plain = read_street_scene(street.write(), use_dsm=False)
    assert plain.capture.maps.heights is None and plain.true_heights is None
    (street.folder / "dsm.tif").rename(street.folder / "true_heights.tif")
    labelled = read_street_scene(street.folder)
    assert labelled.capture.maps.heights is None and poses(labelled) == poses(plain)
    assert value_at(labelled.true_heights.grid, labelled.true_heights.up_m, *RED_ROOF_M) == pytest.approx(12, abs=0.01)


def test_altitudes_in_another_datum_are_moved_to_the_dsm(street):
    for row in street.rows:
        row["altitude"] += 43
    scene = read_street_scene(street.write())
    assert scene.capture.frame.origin.height_m == pytest.approx(GROUND_M, abs=0.01)
    assert np.nanmedian(scene.capture.maps.heights.up_m) == pytest.approx(0, abs=0.01)
    assert any("-43.0 m" in line for line in scene.found)


def _german(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";"))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + _german(text).replace("\n", "\r\n"),
        lambda text: "sep=;\nMy walk;;\n\n" + _german(text) + ";;;;\n",
        lambda text: "\n".join('"' + line.replace(";", '","') + '"' for line in _german(text).splitlines()),
        lambda text: text.upper().replace(",", "\t").replace("/", "\\"),
        lambda text: text.replace("camera_height", "Camera height (m)").replace(",", " , ").replace("images/", ""),
    ],
)
def test_a_table_saved_by_a_spreadsheet_reads_the_same(street, resave):
    expected = read_street_scene(street.write(), use_tile=False)
    table = street.folder / "views.csv"
    table.rename(street.folder / "Views.CSV").write_bytes(resave(table.with_name("Views.CSV").read_text()).encode())
    scene = read_street_scene(street.folder, use_tile=False)
    assert poses(scene) == poses(expected) and scene.camera_heights_m == expected.camera_heights_m
    assert [view.name for view in scene.held_out] == ["b"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"latitude": "north"}, r"line 4: latitude is 'north'.*decimal degrees"),
        ({"latitude": 5339000}, r"line 4: latitude is '5339000'"),
        ({"altitude": "1,250"}, r"line 4: altitude '1,250' could be read in two ways"),
        ({"split": "tset"}, r"line 4: split is 'tset'"),
        ({"file": "images/gone.png"}, r"line 4: there is no photo 'images/gone.png'"),
        ({"file": "images/A.png"}, r"line 4 names a.png a second time"),
        ({"latitude": ""}, r"No position is known for \S+c.png.*give latitude and longitude in views.csv"),
        ({"heading": ""}, r"No heading is known for \S+c.png"),
        ({"hfov": 200}, r"c.png has an hfov of 200"),
        ({"hfov": 360}, r"c.png is 48 x 32 pixels, too tall for an equirectangular"),
        ({"latitude": LATITUDE + 0.003}, r"Off the tile \S+: \S+c.png\. Give a tile that covers"),
        ({"latitude": LATITUDE + 0.003, "split": "test"}, r"Off the tile \S+: \S+c.png\. "),
        ({"latitude": LONGITUDE, "longitude": LATITUDE}, r"Too far from .*: \S+c.png\. Correct the position"),
    ],
)
def test_a_faulty_line_is_named_with_the_remedy(street, cells, message):
    street.rows[2] |= cells
    with pytest.raises(InputError, match=message):
        read_street_scene(street.write())


def test_a_misspelt_column_is_not_passed_over(street):
    table = street.write() / "views.csv"
    table.write_text(table.read_text().replace("altitude", "altitude (ft)"))
    with pytest.raises(InputError, match="'altitude_ft' but none called 'altitude'"):
        read_street_scene(street.folder)


def test_phone_photos_need_no_table_and_stand_on_the_dsm(tmp_path):
    write_layers(tmp_path, slope=0.05)
    write_phone_photo(tmp_path / "a.jpg", (0, 0), 370.0)
    write_phone_photo(tmp_path / "b.jpg", (0, 40), 90.0, orientation=6)
    scene = read_street_scene(tmp_path)
    a, b = scene.capture.views
    np.testing.assert_allclose(a.camera.forward, (np.sin(np.radians(10)), np.cos(np.radians(10)), 0), atol=1e-6)
    assert b.rgb.shape == (48, 32, 3) and b.camera.world_from_camera[2, 1] == pytest.approx(-1)
    assert a.camera.fx == pytest.approx(26 / 36 * 48) == b.camera.fx
    heights_m = [scene.capture.frame.origin.height_m + enu_of(scene, view)[2] for view in (a, b)]
    np.testing.assert_allclose(heights_m, GROUND_M + 1.6 + np.array([0, 2]), atol=0.05)


def test_a_ground_only_scene_has_no_layers(tmp_path):
    write_phone_photo(tmp_path / "a.jpg")
    scene = read_street_scene(tmp_path)
    assert scene.capture.maps.credits == () and enu_of(scene, scene.capture.views[0])[2] == pytest.approx(1.6)


def _sphere(heading, pitch, roll, width=512):
    """Each pixel's east-north-up direction, in Photo Sphere's axes: x right, y ahead and z up."""
    turn, rise = np.meshgrid(*((np.arange(n) + 0.5) / n - 0.5 for n in (width, width // 2)))
    turn, rise = turn * 2 * np.pi, -rise * np.pi
    local = np.dstack([np.sin(turn) * np.cos(rise), np.cos(turn) * np.cos(rise), np.sin(rise)])
    return local @ Rotation.from_euler("ZXY", [-heading, pitch, roll], degrees=True).as_matrix().T


def _xmp(**tags):
    attributes = " ".join(f'GPano:{name}="{value}"' for name, value in tags.items())
    namespace = 'xmlns:GPano="http://ns.google.com/photos/1.0/panorama/"'
    return f'<Description {namespace} GPano:ProjectionType="equirectangular" {attributes}/>'.encode()


def _colour_error(view):
    expected = 127.5 + 127.5 * view.camera.directions(view.camera.pixel_centres())
    return np.abs(view.rgb - expected)[view.usable]


def test_a_tilted_panorama_is_cut_into_level_views_with_their_depth(tmp_path):
    directions = _sphere(200, 10, -7)
    tags = _xmp(PoseHeadingDegrees=200, PosePitchDegrees=10, PoseRollDegrees=-7)
    pixels = np.rint(127.5 + 127.5 * directions).astype(np.uint8)
    write_phone_photo(tmp_path / "images/p.jpg", heading=None, pixels=pixels, xmp=tags, subsampling=0)
    (tmp_path / "depth").mkdir()
    np.save(tmp_path / "depth/p.npy", np.where(directions[..., 2] < -0.3, -2.4 / directions[..., 2], 0))
    scene = read_street_scene(tmp_path, max_image_size=64)
    assert [view.name for view in scene.capture.views] == ["p_000", "p_090", "p_180", "p_270"]
    for view, heading in zip(scene.capture.views, np.radians([200, 290, 20, 110]), strict=True):
        np.testing.assert_allclose(view.camera.forward, (np.sin(heading), np.cos(heading), 0), atol=1e-9)
        assert view.camera.fx == 32 and view.mask is None
        assert _colour_error(view).mean() < 0.6 and _colour_error(view).max() < 4
        ground = view.camera.unproject(view.camera.pixel_centres(), scene.labels_of(view).depth)[..., 2]
        assert np.isnan(ground[:32]).all() and np.nanmax(np.abs(ground)) / scene.capture.frame.scale < 0.06


def test_a_partial_panorama_yields_only_what_it_shows(tmp_path):
    pixels = np.rint(127.5 + 127.5 * _sphere(0, 0, 0)).astype(np.uint8)[90:170, 200:400]
    crop = {"LeftPixels": 200, "TopPixels": 90, "ImageWidthPixels": 200, "ImageHeightPixels": 80}
    tags = {f"CroppedArea{name}": value for name, value in crop.items()}
    xmp = _xmp(PoseHeadingDegrees=0, FullPanoWidthPixels=512, FullPanoHeightPixels=256, **tags)
    write_phone_photo(tmp_path / "p.jpg", pixels=pixels, xmp=xmp, subsampling=0)
    views = read_street_scene(tmp_path).capture.views
    assert [view.name for view in views] == ["p_000", "p_090"]
    assert all(0.2 < view.usable.mean() < 0.7 and _colour_error(view).max() < 4 for view in views)


def test_labels_and_masks_follow_their_photo_to_the_working_size(street):
    millimetres = np.repeat(np.where(np.arange(48) < 24, 5000, 0).astype(np.uint16)[None], 32, axis=0)
    top = np.repeat((np.arange(16) < 4)[:, None], 24, axis=1)
    for kind, layer in (("depth", millimetres), ("sky", top), ("masks", ~top[::-1])):
        (street.folder / kind).mkdir()
        Image.fromarray(layer).save(street.folder / kind / "a.png")
    scene = read_street_scene(street.write(), max_image_size=24)
    a, c = scene.capture.views
    labels = scene.labels_of(a)
    assert np.array_equal(labels.sky, top) and np.array_equal(a.mask, ~top[::-1]) and scene.labels_of(c).depth is None
    assert np.array_equal(np.isfinite(labels.depth), ~top & (np.arange(24) < 12))
    assert np.nanmax(labels.depth) == pytest.approx(5 * scene.capture.frame.scale)
    np.save(street.folder / "depth/c.npy", np.ones((32, 32)))
    with pytest.raises(InputError, match=r"c.npy is 32 x 32 pixels, but its photo is 48 x 32"):
        read_street_scene(street.folder)


def test_a_benchmark_file_gives_its_split_as_central_squares(tmp_path):
    frames = []
    (tmp_path / "photos/Barn/images").mkdir(parents=True)
    for index in range(4):
        Image.fromarray(noise(seed=index)).save(tmp_path / f"photos/Barn/images/{index}.png")
        pose = [[1, 0, 0, 10 * index], [0, 0, 1, 20], [0, -1, 0, 1.9], [0, 0, 0, 1]]
        frames.append({"file": f"images/{index}.png", "camera_id": 1, "camera_to_world_enu": pose})
    file = {
        "latitude": LATITUDE,
        "longitude": LONGITUDE,
        "cameras": {"1": {"width": 192, "height": 128, "fx": 160, "fy": 164, "cx": 100, "cy": 60}},
        "frames": frames,
        "benchmark_splits": {"2view": {"context": [3, 0], "target": [1]}},
    }
    (path := tmp_path / "Barn.json").write_text(json.dumps(file))
    write_layers(tmp_path / "photos/Barn")
    options = {"benchmark_split": "2view", "benchmark_images": tmp_path / "photos"}
    scene = read_street_scene(path, **options)
    first, (target,) = scene.capture.views[0], scene.held_out
    assert [view.name for view in scene.capture.views] == ["3", "0"] and np.array_equal(
        first.rgb, noise(seed=3)[:, 8:40]
    )
    assert (first.camera.fx, first.camera.fy, first.camera.cx, first.camera.cy) == (40, 41, 17, 15)
    np.testing.assert_allclose(enu_of(scene, target), (-20, 0, 1.9), atol=1e-6)
    tile = scene.capture.maps.imagery
    assert value_at(tile.grid, tile.rgb, 0, 0)[0] > 240
    with pytest.raises(InputError, match="give its folder to --benchmark-images"):
        read_street_scene(path)
    with pytest.raises(InputError, match=r"no split '3view'.*one of 2view"):
        read_street_scene(path, benchmark_images=tmp_path / "photos")


def test_a_run_keeps_its_scene_and_labels_when_the_data_is_gone(street, tmp_path):
    (street.write() / "depth").mkdir()
    np.save(street.folder / "depth/b.npy", np.full((32, 48), 7.0))
    shutil.copy(street.folder / "dsm.tif", street.folder / "true_heights.tif")
    shutil.copy(street.folder / "views.csv", street.folder / "true_views.csv")
    expected = read_street_scene(street.folder)
    config = CrossviewDataParserConfig(data=street.folder, scene_dir=tmp_path / "run/scene")
    config.setup().get_dataparser_outputs("train")
    shutil.rmtree(street.folder)
    outputs = config.setup().get_dataparser_outputs("test")
    scene = outputs.metadata["street_scene"]
    assert [path.name for path in outputs.image_filenames] == ["b.png"] and not outputs.metadata["training_scenes"]
    assert poses(scene) == poses(expected) and scene.camera_heights_m == expected.camera_heights_m
    assert np.array_equal(scene.labels["b"].depth, expected.labels["b"].depth) and scene.labels["a"].depth is None
    np.testing.assert_allclose(scene.labels["c"].camera.world_from_camera, poses(scene)["c"], atol=1e-9)
    assert np.array_equal(scene.true_heights.up_m, expected.true_heights.up_m)
    assert np.array_equal(scene.capture.maps.imagery.rgb, expected.capture.maps.imagery.rgb)


def test_many_scenes_are_read_only_when_asked_for_and_never_include_the_held_out_one(tmp_path):
    for name in ("east/one", "three", "two"):
        Street(tmp_path / "data" / name).write()
    Image.fromarray(noise()).save(tmp_path / "data/preview.png")
    (tmp_path / "data/two/images/a.png").write_text("damaged")
    config = CrossviewDataParserConfig(
        data=tmp_path / "data", scene_dir=tmp_path / "run", held_out_scene="three", use_dsm=False
    )
    metadata = config.setup().get_dataparser_outputs("train").metadata
    scenes = metadata["training_scenes"]
    assert metadata["street_scene"].name == "three" and len(scenes) == 2
    assert scenes[0].name == "one" and scenes[0].capture.maps.heights is None
    with pytest.raises(InputError, match=r"a\.png cannot be read"):
        scenes[1]
    with pytest.raises(InputError, match="'four', which names none"):
        CrossviewDataParserConfig(data=tmp_path / "data", held_out_scene="four").setup().prepare(tmp_path / "other")
    with pytest.raises(InputError, match="is a folder of scenes"):
        read_street_scene(tmp_path / "data/east")


def test_a_layer_address_is_kept_out_of_the_config():
    assert "secret" not in repr(CrossviewDataParserConfig(satellite="http://127.0.0.1/{z}/{x}/{y}?key=secret"))


def test_london_bridge_stands_on_its_dsm(real_data):
    scene = read_street_scene(real_data / "crossview/london_bridge")
    assert (len(scene.capture.views), len(scene.held_out)) == (8, 8)
    dsm = scene.capture.maps.heights
    for view in (*scene.capture.views, *scene.held_out):
        east_m, north_m, up_m = enu_of(scene, view)
        assert up_m - value_at(dsm.grid, dsm.up_m, east_m, north_m) == pytest.approx(2.7, abs=0.1)
