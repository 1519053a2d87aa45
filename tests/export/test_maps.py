"""The surface model, the orthophoto and the point cloud, as rasterio and laspy read them."""

import json
import shutil
import tracemalloc
from dataclasses import replace

import cv2
import laspy
import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.enums import ColorInterp
from scipy.ndimage import binary_erosion
from scipy.spatial.transform import Rotation

from geosplat.camera import Camera
from geosplat.capture import View
from geosplat.errors import InputError
from geosplat.export import ExportOptions, export, raster
from geosplat.gaussians import Origin
from geosplat.geo.frame import EnuOrigin, SceneFrame
from geosplat.synthetic import photograph, surface_height
from tests.export.scenes import ORIGIN, assembled, blobs, lattice
from tests.export.truth import east_north_of_pixels, height_errors_m, map_from_enu, marker_errors_px

FRAME = SceneFrame(ORIGIN, scale=1 / 50)
FEET = "EPSG:26791"
"""Minnesota North, in US survey feet."""


def exported(reconstruction, format, folder, **options):
    export(reconstruction, format, path := folder / f"{format}.tif", ExportOptions(**options))
    return path


def pixels_of(path) -> np.ndarray:
    with rasterio.open(path) as file:
        return np.squeeze(np.moveaxis(file.read(), 0, -1))


def value_at(path, east_north, origin=ORIGIN):
    with rasterio.open(path) as file:
        return np.squeeze(next(file.sample(map_from_enu(origin, file.crs, np.array([[*east_north, 0.0]]))[:, :2])))


def in_metres(points, sigma_m, origin=Origin.MEASURED, rgb=0.5, opacity=0.3):
    return blobs(points * FRAME.scale, sigma_m * FRAME.scale, rgb, opacity), origin


def nadir(east_m: float, rgb, height_m: float = 50.0) -> View:
    """A photo of one colour, as wide on the ground as it is high above it."""
    position = np.array([east_m, 0, height_m]) * FRAME.scale
    camera = Camera.looking_at(position * (1, 1, 0), position, width=100, height=100, focal_px=100, up=(0, 1, 0))
    return View("photo", camera, np.full((100, 100, 3), rgb, np.uint8))


@pytest.fixture(scope="module")
def ortho(surveyed, tmp_path_factory):
    return exported(surveyed, "ortho", tmp_path_factory.mktemp("ortho"))


def test_the_dsm_is_a_float_cog_of_the_towns_measured_heights(surveyed, town, ortho, tmp_path):
    path = exported(surveyed, "dsm", tmp_path)
    with rasterio.open(path) as dsm, rasterio.open(ortho) as picture:
        assert (dsm.crs.to_epsg(), dsm.dtypes, dsm.nodata, dsm.units) == (32631, ("float32",), -9999, ("metre",))
        assert dsm.tags()["VERTICAL_DATUM"] == "ellipsoid"
        assert dsm.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and dsm.overviews(1)
        assert (dsm.transform, dsm.shape) == (picture.transform, picture.shape)
    errors_m, covered = height_errors_m(town, path)
    assert np.median(np.abs(errors_m)) < 0.03 and np.mean(np.abs(errors_m) < 1) > 0.88
    assert 0.45 < covered < 0.6, "about half of the site is in two photos"
    assert [file.name for file in tmp_path.iterdir()] == ["dsm.tif"]


def test_inferred_heights_come_with_a_layer_that_marks_them_and_change_no_measured_one(surveyed, tmp_path):
    measured = pixels_of(exported(surveyed, "dsm", tmp_path))
    everything = pixels_of(exported(surveyed, "dsm", tmp_path, include_inferred=True))
    origins = pixels_of(tmp_path / "dsm.origin.tif")
    assert set(np.unique(origins)) - {255} == {Origin.MEASURED, Origin.ONE_PHOTO, Origin.INVENTED}
    np.testing.assert_array_equal(origins == Origin.MEASURED, measured != -9999)
    inner = binary_erosion(origins == Origin.MEASURED, np.ones((21, 21)))
    np.testing.assert_allclose(everything[inner], measured[inner], atol=1e-3)
    assert everything.max() < 430, "the sky is not a roof"


def test_a_translucent_roof_keeps_its_height_over_the_ground_and_under_stray_gaussians(tmp_path):
    strays = np.array([(0, 0, 25.0), (15, 15, 20.0), (15, -15, -9.0)])
    parts = [in_metres(points, 0.25) for points in (lattice(40, 0.5), lattice(10, 0.5, 8.0), strays)]
    path = exported(assembled(FRAME, *parts), "dsm", tmp_path, resolution=0.1)
    heights = pixels_of(path)
    heights = heights[heights != -9999] - ORIGIN.height_m
    roof = np.abs(heights - 8) < 0.01
    assert (roof | (np.abs(heights) < 0.01)).all()
    assert np.sqrt(roof.sum()) * 0.1 == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize("crs", ["EPSG:2154", "EPSG:4326", "EPSG:3857"])
def test_markers_and_heights_stay_in_place_in_any_crs(crs, surveyed, town, tmp_path):
    options = {"crs": crs, "resolution": 0.3}
    errors_px = marker_errors_px(town, exported(surveyed, "ortho", tmp_path, **options))
    assert len(errors_px) >= 6 and max(errors_px) < 1
    assert np.median(np.abs(height_errors_m(town, exported(surveyed, "dsm", tmp_path, **options))[0])) < 0.03


def test_a_crs_in_feet_gets_heights_in_feet_and_pixels_of_the_metres_asked_for(tmp_path):
    path = exported(assembled(FRAME, in_metres(lattice(10, 0.5), 0.25)), "dsm", tmp_path, crs=FEET, resolution=0.5)
    with rasterio.open(path) as dsm:
        assert dsm.res == pytest.approx((0.5 / 0.3048006,) * 2) and dsm.units == ("US survey foot",)
    assert value_at(path, (0, 0)) == pytest.approx(ORIGIN.height_m / 0.3048006, abs=0.01)


def test_a_scene_on_the_antimeridian_stays_in_one_piece(tmp_path):
    frame = replace(FRAME, origin=EnuOrigin(-16.8, 180.0, 10.0))
    path = exported(
        assembled(frame, in_metres(lattice(10, 0.5), 0.25)), "dsm", tmp_path, crs="EPSG:4326", resolution=0.5
    )
    assert max(pixels_of(path).shape) < 25


def test_a_vertical_crs_must_be_the_scenes_own(tmp_path):
    frame = replace(FRAME, origin=replace(ORIGIN, height_datum="EGM96"))
    ground = assembled(frame, in_metres(lattice(10, 0.5), 0.25))
    with rasterio.open(exported(ground, "dsm", tmp_path, crs="EPSG:32615+5773")) as dsm:
        assert "EGM96" in dsm.crs.to_wkt()
    for crs in ("EPSG:32615+5703", "EPSG:4979"):
        with pytest.raises(InputError, match="never converted"):
            exported(ground, "dsm", tmp_path, crs=crs)


def test_the_orthophoto_has_the_original_photos_detail_and_its_markers_are_in_place(ortho, town):
    errors_px = marker_errors_px(town, ortho)
    assert len(errors_px) >= 6 and max(errors_px) < 1
    with rasterio.open(ortho) as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and file.colorinterp[3] == ColorInterp.alpha
        assert file.res[0] == pytest.approx(115 / 432, rel=0.1)
    assert colour_error(ortho, town) < 6.5
    rgb = pixels_of(ortho).astype(int)
    assert not (rgb[..., 0] - rgb[..., 1] > 200).any(), "neither the held-out photo nor invented Gaussians show"


def colour_error(path, town) -> float:
    """The mean difference, in levels, from the ray caster's own orthophoto of the central square's ground."""
    above = np.array([0, 0, 200.0])
    camera = Camera.looking_at(np.zeros(3), above, width=300, height=300, focal_px=4, up=(0, 1, 0), orthographic=True)
    with rasterio.open(path) as file:
        east_north = east_north_of_pixels(town, file, *np.indices(file.shape))
    ours, central = pixels_of(path), (np.abs(east_north) < 36).all(axis=-1)
    source = (east_north * (4, -4) + 149.5).astype(np.float32)
    truth = cv2.remap(photograph(town, camera).rgb, source, None, cv2.INTER_CUBIC)
    central[central] = (surface_height(town, east_north[central]) < 3) & (ours[central, 3] > 0)
    ours, truth = ours[central, :3].astype(float), truth[central]
    # The photos are taken through haze, and the truth is not.
    clear = [np.polyval(np.polyfit(own, true, 1), own) for own, true in zip(ours.T, truth.T, strict=True)]
    return float(np.abs(np.transpose(clear) - truth).mean())


def test_working_images_stand_in_for_photos_that_are_gone_or_replaced(surveyed, town, ortho, tmp_path, capsys):
    views = surveyed.scene.views
    paths = [tmp_path / name for name in ("gone.png", "swapped.png", "cropped.png", "unused.png")]
    shutil.copy(views[0].original.path, paths[1])
    Image.new("RGB", (50, 50)).save(paths[2])
    views = tuple(replace(view, original=replace(view.original, path=p)) for view, p in zip(views, paths, strict=True))
    with rasterio.open(ortho) as file:
        path = exported(
            replace(surveyed, scene=replace(surveyed.scene, views=views)), "ortho", tmp_path, resolution=file.res[0]
        )
    assert "3 of the 3 original photos" in capsys.readouterr().out
    assert 1.5 * colour_error(ortho, town) < colour_error(path, town) < 12


def test_ground_hidden_from_every_photo_is_transparent_or_marked(tmp_path):
    """From the west, a roof hides the strip to its east, though Gaussians lie there."""
    ground, roof = in_metres(lattice(40, 0.5), 0.25, rgb=(0, 0, 1)), in_metres(lattice(10, 0.4, 15.0), 0.2)
    scene = assembled(FRAME, ground, roof, views=(nadir(-8, (0, 200, 0)),))
    hidden, seen = (8.0, 0.0), (-9.0, 0.0)
    path = exported(scene, "ortho", tmp_path)
    assert value_at(path, hidden)[3] == 0
    assert value_at(path, seen).tolist() == value_at(path, (0, 0)).tolist() == [0, 200, 0, 255]
    path = exported(scene, "ortho", tmp_path, include_inferred=True)
    assert value_at(path, hidden).tolist() == [0, 0, 255, 255]
    layer = tmp_path / "ortho.origin.tif"
    assert (value_at(layer, hidden), value_at(layer, seen)) == (Origin.INVENTED, Origin.MEASURED)


def test_masked_pixels_are_not_used(tmp_path):
    view = nadir(0, 200)
    view = replace(view, mask=view.camera.pixel_centres()[..., 0] < 50)
    path = exported(assembled(FRAME, in_metres(lattice(40, 0.5), 0.25), views=(view,)), "ortho", tmp_path)
    assert (value_at(path, (-2, 0))[3], value_at(path, (2, 0))[3]) == (255, 0)


def test_photos_of_different_exposure_leave_no_seam(tmp_path):
    scene = assembled(FRAME, in_metres(lattice(70, 0.5), 0.25), views=(nadir(-10, 100), nadir(10, 160)))
    path = exported(scene, "ortho", tmp_path)
    levels = np.array([value_at(path, (east, 0))[0] for east in np.arange(-32, 32, 2.0)], int)
    assert levels[0] < 105 and levels[-1] > 155 and np.abs(np.diff(levels)).max() < 9


@pytest.mark.parametrize("format", ["ortho", "dsm"])
def test_blocks_leave_no_trace(format, surveyed, tmp_path, monkeypatch):
    whole = pixels_of(exported(surveyed, format, tmp_path, resolution=0.5)).astype(float)
    monkeypatch.setattr(raster, "BLOCK_PX", 112)
    in_blocks = pixels_of(exported(surveyed, format, tmp_path, resolution=0.5))
    assert np.mean(np.abs(whole - in_blocks) > (1 if format == "ortho" else 1e-3)) < 1e-3


def test_memory_does_not_grow_with_the_raster(tmp_path):
    scene = assembled(FRAME, in_metres(lattice(40, 0.5), 0.25), views=(nadir(0, 100),))
    peaks = []
    for resolution in (0.07, 0.07, 0.02):
        tracemalloc.start()
        exported(scene, "ortho", tmp_path, resolution=resolution)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize("crs", [None, FEET, "EPSG:4326"])
def test_laz_keeps_centimetres_colours_and_its_crs(crs, tmp_path):
    points = np.array([(40, 30, 2), (40.01, 30, 2), (40, 30.01, 2), (40, 30, 2.01), (30, 30, 2.0)])
    parts = in_metres(points, 0.02, rgb=(1, 0.2, 0)), in_metres(points - 1, 0.02, Origin.ONE_PHOTO)
    export(assembled(FRAME, *parts), None, path := tmp_path / "cloud.laz", ExportOptions(crs=crs))
    cloud = laspy.read(path)
    assert cloud.header.are_points_compressed and cloud.header.parse_crs() == (crs or "EPSG:32615")
    assert json.loads(cloud.vlrs.get_by_id("geosplat")[0].record_data)["VERTICAL_DATUM"] == "ellipsoid"
    expected = map_from_enu(ORIGIN, crs or "EPSG:32615", points) / (1, 1, 0.30480061 if crs == FEET else 1)
    assert (np.abs(cloud.xyz - expected) < ((1e-8, 1e-8, 1e-3) if crs == "EPSG:4326" else 1e-3)).all()
    assert (cloud.red[0], cloud.green[0], cloud.blue[0]) == (65535, 51 * 257, 0)


def test_laz_marks_inferred_points_and_has_no_sky(surveyed, tmp_path):
    export(surveyed, "laz", path := tmp_path / "cloud.laz", ExportOptions(include_inferred=True))
    cloud = laspy.read(path)
    assert set(cloud.origin) == {Origin.MEASURED, Origin.ONE_PHOTO, Origin.INVENTED}
    np.testing.assert_array_equal(cloud.synthetic, cloud.origin != Origin.MEASURED)
    assert cloud.z.max() < 430


def test_a_local_scene_says_so_and_gets_no_location(tmp_path, capsys):
    turn = Rotation.from_euler("x", 80, degrees=True).as_matrix()
    frame = SceneFrame(None, np.array([500_000.0, 4_000_000.0, 70.0]), turn, FRAME.scale)
    scene = assembled(frame, in_metres(lattice(10, 0.5, 3.0), 0.25), views=(nadir(0, 100),))
    for format in ("ortho", "dsm"):
        with rasterio.open(exported(scene, format, tmp_path)) as file:
            assert file.crs is None and file.tags()["GEOREFERENCE"] == "none"
            assert file.bounds.right - file.bounds.left == pytest.approx(10, abs=1)
    assert np.median(pixels_of(tmp_path / "dsm.tif")) == pytest.approx(73)
    export(scene, "laz", tmp_path / "cloud.laz")
    cloud = laspy.read(tmp_path / "cloud.laz")
    assert cloud.header.parse_crs() is None
    np.testing.assert_allclose(cloud.xyz, lattice(10, 0.5, 3.0) @ turn + frame.centre_world, rtol=0, atol=1e-3)
    assert capsys.readouterr().out.count("not georeferenced") == 3
    for format, name, options in (("3dtiles", "tiles", ExportOptions()), ("dsm", "b.tif", ExportOptions(crs="4326"))):
        with pytest.raises(InputError, match="georeferenced"):
            export(scene, format, tmp_path / name, options)


@pytest.mark.parametrize("near", [Origin.MEASURED, Origin.ONE_PHOTO])
def test_the_sky_stays_off_the_map_if_it_fills_the_photos_or_only_far_things_were_measured(near, tmp_path):
    sky = in_metres(lattice(900, 20 if near == Origin.MEASURED else 90, 700.0), 4.0, Origin.ONE_PHOTO)
    skyline = in_metres(lattice(6, 2) + np.array([300, 0, 0]), 1.5)
    scene = assembled(FRAME, in_metres(lattice(10, 0.5), 0.25, near), sky, skyline)
    heights = pixels_of(exported(scene, "dsm", tmp_path, include_inferred=True, resolution=0.5))
    assert max(heights.shape) < 25 and heights.max() < ORIGIN.height_m + 1


def test_a_scene_with_no_measured_height_says_what_to_do(tmp_path):
    scene = assembled(FRAME, in_metres(lattice(10, 0.5), 0.25, Origin.ONE_PHOTO))
    for format, name in (("dsm", "dsm.tif"), ("laz", "cloud.laz")):
        with pytest.raises(InputError, match="--include-inferred"):
            export(scene, format, tmp_path / name)
        export(scene, format, tmp_path / name, ExportOptions(include_inferred=True))
