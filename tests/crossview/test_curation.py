import laspy
import numpy as np
import pytest
import rasterio
import tyro
from pyproj import CRS as System
from pyproj import Transformer

from crossview_ns.curation import Prepare, Towns
from dataparsers.street import SceneSequence, find_scenes, read_street_scene
from geosplat.errors import InputError
from tests.dataparsers.streets import (
    CRS,
    GROUND_M,
    RED_ROOF_M,
    Street,
    enu_of,
    on_map,
    surface_m,
    value_at,
    write_layers,
    write_phone_photo,
)


@pytest.fixture
def walk(tmp_path):
    """Four photos along one street, and two along another."""
    for name, spot_m in zip("abcdef", [(0, 0), (0, 20), (0, 10), (0, 30), (-120, 0), (-120, 9)], strict=True):
        write_phone_photo(tmp_path / f"photos/{name}.jpg", spot_m)
    return tmp_path


def prepare(root, *arguments):
    tyro.cli(Prepare, args=[str(root / "photos"), "--output", str(root / "scenes"), *map(str, arguments)]).main()
    return list(SceneSequence(tuple(find_scenes(root / "scenes"))))


def write_cloud(path, x_range_m=(-50, 50), crs=CRS, stated=True, metres_per_unit=1.0):
    """Four points a square metre, with classified noise, a bird that nobody classified, and a pond without returns."""
    offsets = np.random.default_rng(0).uniform((x_range_m[0], -30), (x_range_m[1], 60), (360 * np.ptp(x_range_m), 2))
    x, y = (on_map(0, 0) + offsets[np.hypot(*(offsets - (-30, 40)).T) > 8]).T
    heights_m, classes = surface_m(x, y), np.full(len(x), 2)
    heights_m[:20] += 9
    classes[:20] = 18
    heights_m[20] += 80
    header = laspy.LasHeader(point_format=6, version="1.4")
    if stated:
        header.add_crs(System(crs))
    x, y = Transformer.from_crs(CRS, System(crs).to_2d(), always_xy=True).transform(x, y)
    header.offsets = [x[0], y[0], 0]
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z, cloud.classification = x, y, heights_m / metres_per_unit, classes
    path.parent.mkdir(exist_ok=True)
    cloud.write(path)


def test_photos_become_scenes_and_every_unused_one_is_named(walk, capsys):
    write_layers(walk, slope=0.05)
    for name, spot_m in {"alone": (100, -100), "indoors": None, "off1": (600, 0), "off2": (605, 0)}.items():
        write_phone_photo(walk / f"photos/{name}.jpg", spot_m)
    (walk / "photos/cut.jpg").write_bytes((walk / "photos/a.jpg").read_bytes()[:900])
    first, second = prepare(walk, "--satellite", walk / "satellite.tif", "--heights", walk / "dsm.tif", "--no-dsm")
    assert [[view.name for view in views] for views in (first.capture.views, first.held_out)] == [
        ["a", "b", "d"],
        ["c"],
    ]
    assert [view.name for view in (*second.capture.views, *second.held_out)] == ["e", "f"]
    np.testing.assert_allclose(enu_of(first, first.capture.views[2]), (0, 30, 1.6 + 1.5), atol=0.05)
    assert first.capture.frame.origin.height_m == pytest.approx(GROUND_M, abs=0.05)
    tile, heights = first.capture.maps.imagery, first.true_heights
    assert first.capture.maps.heights is None and tile.valid.all() and tile.credit == "satellite.tif"
    assert value_at(tile.grid, tile.rgb, *RED_ROOF_M)[0] > 240
    assert value_at(heights.grid, heights.up_m, *RED_ROOF_M) == pytest.approx(13, abs=0.15)
    said = capsys.readouterr().out
    for words in (
        "alone.jpg: too few",
        "No position is known",
        "indoors.jpg",
        "off2.jpg: off the tile",
        "cut.jpg cannot",
    ):
        assert words in said
    with rasterio.open(walk / "scenes/scene_00000/true_heights.tif") as file:
        spot = Transformer.from_crs(CRS, file.crs, always_xy=True).transform(*on_map(*RED_ROOF_M))
        assert next(file.sample([spot]))[0] == pytest.approx(GROUND_M + 13, abs=0.15)


def test_a_table_keeps_its_split_poses_and_labels(tmp_path):
    street = Street(tmp_path / "photos")
    street.rows[1]["split"], street.rows[2]["split"] = "train", "test"
    (street.write() / "depth").mkdir()
    np.save(street.folder / "depth/c.npy", np.ones((32, 48)))
    (scene,), original = prepare(tmp_path), read_street_scene(street.folder)
    assert list(scene.labels) == ["c"] and scene.capture.maps.imagery is None
    poses = [read.held_out[0].camera.world_from_camera for read in (scene, original)]
    np.testing.assert_allclose(*poses, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "arguments"),
    [({}, ()), ({"crs": f"{CRS}+8228", "metres_per_unit": 0.3048}, ()), ({"stated": False}, ("--lidar-crs", CRS))],
    ids=["metres", "feet", "unstated"],
)
def test_lidar_files_join_into_a_surface_without_their_noise(walk, options, arguments):
    write_cloud(walk / "lidar/west.las", (-50, 30), **options)
    write_cloud(walk / "lidar/east.LAZ", (30, 50), **options)
    first, second = prepare(walk, "--heights", walk / "lidar", "--tile-size-m", 100, *arguments)
    dsm = first.capture.maps.heights
    east_north = dsm.grid.east_north(dsm.grid.camera(0).pixel_centres())
    roof = dsm.up_m > 6
    np.testing.assert_allclose(east_north[roof].mean(axis=0), RED_ROOF_M, atol=0.2)
    assert roof.sum() * dsm.grid.pixel_m**2 == pytest.approx(100, rel=0.15)
    assert np.nanmax(dsm.up_m) == pytest.approx(12, abs=0.03) and np.nanmin(dsm.up_m) == pytest.approx(0, abs=0.03)
    assert first.capture.frame.origin.height_m == pytest.approx(GROUND_M, abs=0.03)
    assert np.isnan(value_at(dsm.grid, dsm.up_m, -29, 41)) and second.capture.maps.heights is None


def test_faulty_input_stops_before_anything_is_written(walk):
    write_cloud(walk / "bare.las", stated=False)
    write_cloud(walk / "whole.laz")
    (walk / "cut.laz").write_bytes((walk / "whole.laz").read_bytes()[:20_000])
    for arguments, message in {
        ("--heights", walk / "bare.las"): r"bare.las states no map coordinate system.*--lidar-crs",
        ("--heights", walk / "cut.laz"): r"cut.laz cannot be read as LAS or LAZ",
        ("--satellite", walk / "gone.tif"): r"Cannot read \S+gone.tif",
        ("--radius-m", 1): "No scene could be made",
        ("--hold-out-every", 1): "Give 2 or more",
    }.items():
        with pytest.raises(InputError, match=message):
            prepare(walk, *arguments)
        assert not (walk / "scenes").exists()
    with pytest.raises(InputError, match="already holds something"):
        Prepare(walk / "photos", walk / "photos").main()


def test_towns_differ_and_each_follows_from_its_seed(tmp_path):
    Towns(tmp_path / "both", count=2, size=16, held_out=1, tile_pixel_m=5).main()
    Towns(tmp_path / "last", count=1, first_seed=1, size=16, held_out=1, tile_pixel_m=5).main()
    first, second, again = (scene.held_out[0].rgb for scene in SceneSequence(tuple(find_scenes(tmp_path))))
    assert np.array_equal(second, again) and not np.array_equal(first, second)
