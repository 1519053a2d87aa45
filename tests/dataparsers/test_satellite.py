"""Satellite images become orthographic views that show the ground where it is."""

import tracemalloc
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import rasterio
import tyro
from pyproj import Transformer
from rasterio.transform import RPCTransformer
from scipy.ndimage import binary_erosion, gaussian_filter

from dataparsers.aerial import AerialDataParserConfig
from dataparsers.rpc.image import SatelliteImage
from dataparsers.rpc.prepare import MAX_IMAGES, SatelliteScene
from dataparsers.satellite import SatelliteDataParserConfig
from geosplat.errors import InputError
from geosplat.geo.geodesy import enu_from_geodetic, geodetic_from_enu
from tests.dataparsers.landscape import ORIGIN, Satellite, height_m, seen_by

FORE, NADIR, AFT = Satellite((0.05, 0.3)), Satellite((0.08, 0.0)), Satellite((0.1, -0.25), heading_deg=170)
_RUNS = count()


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "scènes [1]"
    FORE.save(folder / "a.tif")
    AFT.save(folder / "b.TIF")
    return folder


def prepare(data, **options):
    return SatelliteDataParserConfig(data=data, scene_dir=data.parent / f"run{next(_RUNS)}", **options).setup().scene


def true_enu(scene, points, origin=ORIGIN):
    return enu_from_geodetic(geodetic_from_enu(scene.frame.world_from_scene(points), scene.frame.origin), origin)


def misplacement_px(scene, view, origin=ORIGIN, blur_px=0, moved_m=0):
    """The largest shift, over the quarters of a working image, from what its camera sees of the true ground."""
    loaded, fineness = scene.load(view), 3 if blur_px else 1
    camera = view.camera.resized(view.camera.width * fineness, view.camera.height * fineness)
    truth = seen_by(camera, lambda points: true_enu(scene, points, origin) - moved_m)
    truth = gaussian_filter(truth, blur_px * fineness)[fineness // 2 :: fineness, fineness // 2 :: fineness]
    terms = np.dstack([*np.gradient(truth), truth, np.ones_like(truth)])
    levels, usable = (loaded.rgb[..., 0] / 255) ** 1.5, binary_erosion(loaded.usable, iterations=4)
    below, beside = np.indices(truth.shape) * 2 // np.reshape(truth.shape, (2, 1, 1))
    quarters = [usable & (2 * below + beside == quarter) for quarter in range(4)]
    fits = np.array([np.linalg.lstsq(terms[inside], levels[inside], None)[0] for inside in quarters])
    assert np.corrcoef(truth[usable], levels[usable])[0, 1] > 0.97
    return np.linalg.norm(fits[:, :2] / fits[:, 2:3], axis=1).max()


def box(reach_m, origin=ORIGIN):
    return tuple(geodetic_from_enu(np.array([(-1.0, -1, 0), (1, 1, 0)]) * reach_m, origin)[:, :2].ravel())


def test_rpcs_project_and_locate_as_gdal_does(tmp_path):
    rpc, rng = FORE.rpc(), np.random.default_rng(0)
    for name in ("samp_num_coeff", "samp_den_coeff", "line_num_coeff", "line_den_coeff"):
        setattr(rpc, name, (getattr(rpc, name) + rng.normal(0, 0.01, 20)).tolist())
    model = SatelliteImage.open(FORE.save(tmp_path / "a.tif", rpc=rpc)).rpc
    pixels = rng.uniform(-1000, 1000, (20, 2))
    ground = model.locate(pixels, 1200.0)
    with RPCTransformer(rpc) as transformer:
        np.testing.assert_allclose(np.transpose(transformer.rowcol(*ground.T, op=np.positive)[::-1]), pixels, atol=1e-4)


def test_views_show_the_ground_where_their_cameras_say(data):
    scene = prepare(data)
    assert (scene.frame.origin.height_datum, [view.name for view in scene.views]) == ("ellipsoid", ["a", "b"])
    for view in scene.views:
        assert view.camera.orthographic
        assert view.camera.fx * scene.frame.scale == pytest.approx(1 / FORE.pixel_m, rel=0.01)
        assert view.camera.world_from_camera[1, 1] < -0.7, "the top of the image is toward north"
        assert view.camera.project(scene.points.xyz)[1].min() > 0.1
        assert misplacement_px(scene, view) < 0.05
    east, north, up = true_enu(scene, scene.points.xyz).T
    assert len(up) > 100
    assert np.median(np.abs(up - height_m(east, north))) < 0.2
    assert 0.2 < np.abs(scene.points.xyz).max() < 1.5


def test_pointing_errors_are_removed_up_to_a_small_move_of_the_whole_scene(data):
    FORE.save(data / "a.tif", rpc=FORE.rpc(error_px=(7, -4)))
    NADIR.save(data / "c.tif", rpc=NADIR.rpc(error_px=(-3, 9)))
    scene = prepare(data)
    # Least squares on the pixels of all three leaves the scene here.
    slopes = np.vstack([(one.project(np.eye(3)) - one.project(np.zeros(3))).T for one in (FORE, AFT, NADIR)])
    moved_m = -np.linalg.lstsq(slopes, [7, -4, 0, 0, -3, 9], None)[0]
    assert max(misplacement_px(scene, view, moved_m=moved_m) for view in scene.views) < 0.1


def test_a_held_out_image_is_registered_and_changes_nothing_else(data):
    alone = prepare(data)
    NADIR.save(data / "c.tif", (2000 + 60 * NADIR.photograph()[None]).astype(np.uint16), NADIR.rpc(error_px=(6, -8)))
    scene = prepare(data, train_indices=(0, 1))
    (held_out,) = scene.split("test")
    assert misplacement_px(scene, held_out) < 0.1
    assert scene.load(held_out).rgb.mean() == pytest.approx(scene.load(scene.views[0]).rgb.mean(), abs=15)
    np.testing.assert_array_equal(scene.points.xyz, alone.points.xyz)
    for ours, theirs in zip(scene.capture().views, alone.capture().views, strict=True):
        np.testing.assert_array_equal(ours.rgb, theirs.rgb)
        np.testing.assert_array_equal(ours.camera.world_from_camera, theirs.camera.world_from_camera)


def test_cropping_and_tenfold_reduction_agree_with_the_original_rpc(tmp_path):
    for name, satellite in (("a", FORE), ("b", AFT)):
        replace(satellite, size_px=1150, pixel_m=0.15).save(tmp_path / "data" / f"{name}.tif")
    scene = prepare(tmp_path / "data", area=box(70), max_image_size=92)
    for view in scene.views:
        assert 1 / (view.camera.fx * scene.frame.scale) > 10 * 0.15
        assert misplacement_px(scene, view, blur_px=0.4) < 0.05


def test_an_area_in_map_coordinates_is_read_by_window_from_huge_scenes(tmp_path):
    for name, satellite in (("a", FORE), ("b", AFT)):
        corner, options = (31_000, 17_000), {"size_px": 50_000, "tiled": True, "sparse_ok": True}
        rpc = satellite.rpc(corner, reach_m=17_000)
        satellite.save(tmp_path / "data" / f"{name}.tif", rpc=rpc, corner_px=corner, **options)
    east, north = Transformer.from_crs(4326, 32719).transform(ORIGIN.latitude_deg, ORIGIN.longitude_deg)
    tracemalloc.start()
    scene = prepare(tmp_path / "data", area=(east - 30, north - 20, east + 30, north + 20), crs="EPSG:32719")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    for view in scene.views:
        assert 120 <= view.camera.width < 140
        assert 76 <= view.camera.height < 100
        assert misplacement_px(scene, view) < 0.08


def test_a_site_on_the_antimeridian_is_in_its_place(tmp_path):
    origin = replace(ORIGIN, longitude_deg=180.0)
    for name, satellite in (("a", FORE), ("b", AFT)):
        satellite.save(tmp_path / "data" / f"{name}.tif", rpc=satellite.rpc(origin=origin))
    scene = prepare(tmp_path / "data", area=box(45, origin))
    assert misplacement_px(scene, scene.views[0], origin) < 0.08


def test_the_stated_camera_error_bounds_the_true_one(data):
    for view, satellite in zip(SatelliteScene.plan(data, 1024).training, (FORE, AFT), strict=True):
        east, north, rise = np.random.default_rng(0).uniform((-45, -45, -25), (45, 45, 25), (3, 500)[::-1]).T
        points = np.column_stack([east, north, height_m(east, north) + rise])
        pixels = view.camera.project(enu_from_geodetic(geodetic_from_enu(points, ORIGIN), view.origin))[0]
        shift_px = view.image.rpc.pixel_offset
        worst_px = np.linalg.norm(view.source_px(pixels) - shift_px - satellite.project(points), axis=1).max()
        assert 0.3 * view.largest_error_px < worst_px < view.largest_error_px < 0.01


def with_sidecar(data, option):
    FORE.save(data / "a.tif", profile="BASELINE", **{option: True})
    (data / "a.tif.aux.xml").unlink(missing_ok=True)
    return data / ("a.RPB" if option == "rpb" else "a_RPC.TXT")


@pytest.mark.parametrize("option", ["rpb", "rpctxt"])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_sidecar_files_read_like_tags(data, option, start):
    expected, ground = SatelliteImage.open(data / "a.tif").rpc, geodetic_from_enu(np.eye(3) * 50, ORIGIN)
    sidecar = with_sidecar(data, option)
    sidecar.write_bytes(start + sidecar.read_bytes().replace(b"\n", b"\r\n"))
    np.testing.assert_allclose(SatelliteImage.open(data / "a.tif").rpc.project(ground), expected.project(ground))
    assert len(prepare(data).views) == 2
    sidecar.write_bytes(sidecar.read_bytes()[:900])
    with pytest.raises(InputError, match=sidecar.name):
        prepare(data)


@pytest.mark.parametrize(
    ("descriptions", "bands", "expected"),
    [
        (("Blue", "Green", "Red", "NIR"), None, (140, 100, 60)),
        (None, (4, 3, 2), (180, 140, 100)),
        (None, (2,), (100, 100, 100)),
        (None, None, (120, 120, 120)),
    ],
)
def test_bands_are_chosen_by_label_or_option_and_eight_bit_levels_are_kept(data, descriptions, bands, expected):
    for name, satellite in (("a.tif", FORE), ("b.TIF", AFT)):
        levels = np.rint([mean + 12 * satellite.photograph() for mean in (60, 100, 140, 180)]).astype(np.uint8)
        satellite.save(data / name, levels, descriptions=descriptions, photometric="MINISBLACK")
    view = prepare(data, bands=bands).capture().views[0]
    np.testing.assert_allclose(view.rgb[view.usable].mean(axis=0), expected, atol=4)


@pytest.mark.parametrize("nodata", [None, 65535])
def test_padding_is_masked_and_useless_files_are_named(data, nodata):
    levels = (900 + 150 * FORE.photograph()[None]).astype(np.uint16)
    levels[:, :, :80] = nodata or 0
    FORE.save(data / "a.tif", levels, nodata=nodata)
    NADIR.save(data / "cloud.tif", np.full_like(levels, 4000))
    NADIR.save(data / "far" / "elsewhere.tif", rpc=NADIR.rpc(origin=replace(ORIGIN, latitude_deg=48.0)))
    with rasterio.open(data / "dsm.tif", "w", "GTiff", 4, 4, 1, 4326, rasterio.Affine.scale(2), "float32"):
        pass
    for stray in ("._a.tif", "Thumbs.db", "flight.MP4"):
        (data / stray).write_bytes(b"\0")
    scene = prepare(data)
    reasons = {entry.path.name: entry.reason for entry in scene.left_out}
    assert len(reasons) == 3
    assert "too few features" in reasons["cloud.tif"]
    assert "does not show the area" in reasons["elsewhere.tif"]
    assert "no RPC" in reasons["dsm.tif"]
    view = scene.capture().views[0]
    assert 0.5 < view.usable.mean() < 0.7
    assert np.mean(view.rgb[view.usable] == 0) < 0.01


def truncate(path):
    path.write_bytes(path.read_bytes()[:50_000])


def flatten(data):
    rpc = FORE.rpc()
    rpc.samp_num_coeff = [0.0] * 20
    FORE.save(data / "a.tif", rpc=rpc)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda data: [path.unlink() for path in data.iterdir()], {}, "no image with an RPC"),
        (lambda data: data.rename(data.with_name("moved")), {}, "does not exist"),
        (lambda data: (data / "b.TIF").unlink(), {}, "a.tif is the only image"),
        (lambda data: truncate(data / "b.TIF"), {}, "b.TIF cannot be read"),
        (flatten, {}, "RPC in .*a.tif cannot be used"),
        (lambda data: FORE.save(data / "b.TIF"), {}, "within 1° of one direction"),
        (lambda data: replace(AFT, centre=(0, 900, 0)).save(data / "b.TIF"), {}, "No two training images"),
        (lambda data: AFT.save(data / "b.TIF", np.ones((1, 240, 240), np.uint8)), {}, "too few features"),
        (lambda data: [(data / f"{n}.tif").touch() for n in range(MAX_IMAGES)], {}, "the limit is"),
        (lambda data: FORE.save(data / "a.tif", np.ones((2, 240, 240), np.uint8)), {"bands": (3,)}, "bands 1 to 2"),
        (None, {"bands": (1, 2)}, "--bands"),
        (None, {"train_indices": (0,)}, "to --train-indices"),
        (None, {"area": (-33.5, -70.7, -33.3, -70.5)}, r"a.tif is around -70.\d+ -33.\d+"),
        (None, {"area": (351_000, 6_303_000, 352_000, 6_304_000)}, "add --crs"),
        (None, {"area": (-70.5, -33.5, -70.7, -33.3)}, "WEST SOUTH EAST NORTH"),
        (None, {"crs": "EPSG:32719"}, "Add --area"),
        (None, {"max_image_size": 0}, "--max-image-size"),
    ],
)
def test_bad_input_is_explained(data, spoil, options, message):
    if spoil:
        spoil(data)
    with pytest.raises(InputError, match=message):
        prepare(data, **options)
    assert not list(data.parent.glob("run*"))


def test_aerial_data_names_this_parser(data):
    with pytest.raises(InputError, match="satellite-data"):
        AerialDataParserConfig(data=data).setup().get_dataparser_outputs()


def test_the_command_line_takes_negative_coordinates():
    config = tyro.cli(SatelliteDataParserConfig, args=["--area", "-70.7", "-33.5", "-70.5", "-33.3"])
    assert config.area == (-70.7, -33.5, -70.5, -33.3)


def test_pleiades_tie_points_lie_on_the_reference_surface(real_data):
    folder = real_data / "satellite" / "pleiades_triplet"
    scene = SatelliteScene.plan(folder, 1024, area=(5.4424, 43.2613, 5.4432, 43.2619))
    assert max(view.largest_error_px for view in scene.training) < 0.1
    longitude, latitude, heights = geodetic_from_enu(scene.site.alignment.points_enu, scene.site.area.origin).T
    with rasterio.open(folder / "reference_dsm.tif") as dsm:
        places = zip(*Transformer.from_crs(4326, dsm.crs.to_wkt()).transform(latitude, longitude), strict=True)
        assert np.nanmedian(np.abs(np.ravel(list(dsm.sample(places))) - heights)) < 1.0
