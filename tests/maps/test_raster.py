import tracemalloc

import numpy as np
import pytest
import rasterio
from PIL import Image
from pyproj import Transformer
from rasterio.enums import ColorInterp
from rasterio.warp import Resampling, reproject

from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin
from geosplat.maps.layers import MapGrid
from geosplat.maps.reader import read_heights, read_imagery
from tests.maps.world import GRID, ORIGIN, colours, heights, on_grid, write_raster

US_FOOT = 1200 / 3937


@pytest.fixture
def path(tmp_path):
    return tmp_path / "carte aérienne.tif"


@pytest.mark.parametrize(
    ("crs", "pixel", "size", "turn_deg", "resolution_m"),
    [
        ("EPSG:32614", 0.9, 200, 0, 0.9),
        ("EPSG:32614", 0.27, 701, 25, 0.27),
        ("EPSG:2277", 2.0, 300, 0, 2 * US_FOOT),
        ("EPSG:3857", 1.0, 200, 0, 0.865),
        ("EPSG:4326", 1e-5, 200, 0, 1.108),
    ],
)
def test_colours_land_in_place_from_any_crs(path, crs, pixel, size, turn_deg, resolution_m):
    layer = read_imagery(write_raster(path, colours, crs, pixel, size, turn_deg), GRID)
    assert layer.valid.all()
    # A tenth of a pixel's shift would give 0.9.
    assert np.abs(layer.rgb - on_grid(colours)).mean() < 0.6
    assert layer.resolution_m == pytest.approx(resolution_m, rel=0.01)
    assert layer.credit == path.name


def test_a_scene_on_the_antimeridian(path):
    origin = EnuOrigin(-16.8, 179.9999, 0.0)
    write_raster(path, colours, "EPSG:4326", 1e-5, origin=origin)
    grid = MapGrid.around(EnuOrigin(-16.8, -180.0001, 0.0), (12, -7), (100, 80), 1.0)
    assert np.abs(read_imagery(path, grid).rgb - on_grid(colours)).mean() < 0.6


@pytest.mark.parametrize("pixel", [0.2, 1.0, 3.0])
@pytest.mark.parametrize("form", ["alpha", "mask", "nodata", "nan"])
def test_gaps_are_invalid_and_do_not_darken_their_edges(path, form, pixel):
    def pixels(east, north):
        rgb = np.where((east > 20)[..., None], np.nan if form == "nan" else 0, (200, 0, 100))
        return np.dstack([rgb, 255 * (east <= 20)]) if form == "alpha" else rgb

    options = {"nodata": {"nodata": 0}, "nan": {"dtype": "float32"}}.get(form, {})
    write_raster(path, pixels, pixel=pixel, size=round(140 / pixel), **options)
    if form == "mask":
        with rasterio.open(path, "r+") as file:
            file.write_mask(file.read(1) > 0)
    layer, east = read_imagery(path, GRID), on_grid(lambda east, north: east)
    assert layer.valid[east < 18].all()
    assert not layer.valid[east > 22].any()
    assert np.abs(layer.rgb[layer.valid] - np.array((255, 0, 128) if form == "nan" else (200, 0, 100))).max() <= 1


def test_bands_are_chosen_by_role_and_infrared_is_not_transparency(path):
    write_raster(path, lambda east, north: np.dstack([colours(east, north)[..., ::-1], 0 * east + 30]))
    with rasterio.open(path, "r+") as file:
        file.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red, ColorInterp.alpha]
        file.update_tags(TIFFTAG_COPYRIGHT="© The county")
    layer = read_imagery(path, GRID)
    assert np.abs(layer.rgb - on_grid(colours)).mean() < 0.6
    assert layer.credit == "© The county"


def test_fine_palette_stripes_average_as_colours_without_aliasing(path):
    write_raster(path, lambda east, north: np.indices(east.shape)[1] % 2 * 2, pixel=0.3, size=500)
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {0: (200, 0, 0), 1: (0, 255, 0), 2: (0, 0, 100)})
    assert np.abs(read_imagery(path, GRID).rgb - np.array([100, 0, 50])).max() <= 2


@pytest.mark.parametrize(("factor", "tolerance"), [(257, 0.6), (8, 25)])
def test_sixteen_bits_are_scaled_or_stretched(path, factor, tolerance):
    layer = read_imagery(write_raster(path, lambda *at: factor * colours(*at), dtype="uint16"), GRID)
    assert np.abs(layer.rgb - on_grid(colours)).mean() < tolerance
    assert np.corrcoef(layer.rgb.ravel(), on_grid(colours).ravel())[0, 1] > 0.999


def test_overviews_keep_the_position(path):
    write_raster(path, colours, pixel=0.11, size=1203)
    with rasterio.open(path, "r+") as file:
        file.build_overviews([2, 4, 8, 16], Resampling.average)
    assert np.abs(read_imagery(path, GRID).rgb - on_grid(colours)).mean() < 0.6


def test_only_the_window_of_a_huge_file_is_read(path, tmp_path):
    with rasterio.open(write_raster(tmp_path / "part.tif", colours)) as part:
        transform = part.transform @ rasterio.Affine.translation(-50_000, -50_000)
        size = {"width": 100_000, "height": 100_000, "blockxsize": 512, "blockysize": 512, "transform": transform}
        with rasterio.open(path, "w", **part.profile | size | {"tiled": True, "sparse_ok": True}) as file:
            file.write(part.read(), window=((50_000, 50_200), (50_000, 50_200)))
    tracemalloc.start()
    layer, peak = read_imagery(path, GRID), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert np.abs(layer.rgb - on_grid(colours)).mean() < 0.6


def test_a_coarse_source_need_not_be_enlarged(path):
    layer = read_imagery(write_raster(path, colours, pixel=2.0), GRID, enlarge=False)
    assert layer.grid.pixel_m == pytest.approx(2, rel=0.001)
    assert np.abs(layer.rgb - on_grid(colours, layer.grid)).mean() < 1.5


@pytest.mark.parametrize(
    ("crs", "band_unit", "metres", "unit", "datum"),
    [
        ("EPSG:32614", None, 1, "metre", "unspecified"),
        ("EPSG:32614", "ft", 0.3048, "foot", "unspecified"),
        ("EPSG:2277", None, US_FOOT, "US survey foot", "unspecified"),
        ("EPSG:2277", "Meters", 1, "metre", "unspecified"),
        ("EPSG:26914+6360", None, US_FOOT, "US survey foot", "NAVD88 height (ftUS)"),
        ("EPSG:32614+5773", None, 1, "metre", "EGM96 height"),
    ],
)
def test_heights_change_unit_and_state_their_datum(path, crs, band_unit, metres, unit, datum):
    write_raster(path, lambda *at: heights(*at) / metres, crs, pixel=30, size=30, dtype="float32")
    if band_unit:
        with rasterio.open(path, "r+") as file:
            file.units = [band_unit]
    layer = read_heights(path, GRID)
    np.testing.assert_allclose(layer.up_m, on_grid(heights) - ORIGIN.height_m, atol=0.002)
    assert (layer.unit, layer.datum) == (unit, datum)


def test_scaled_integers_and_undeclared_voids(path):
    write_raster(
        path, lambda east, north: np.where(east > 20, -9999, 100 * (heights(east, north) - 300)), dtype="int16"
    )
    with rasterio.open(path, "r+") as file:
        file.scales, file.offsets = [0.01], [300]
    layer = read_heights(path, GRID)
    assert layer.valid.mean() == pytest.approx(0.58, abs=0.02)
    assert np.nanmax(np.abs(layer.up_m + ORIGIN.height_m - on_grid(heights))) < 0.06


def test_level_ground_falls_away_with_the_earths_curvature(path):
    write_raster(path, lambda east, north: 0 * east + 810, pixel=500, dtype="float32")
    grid = MapGrid.around(ORIGIN, (0, 0), (40_000, 40_000), 1000)
    radius_m = 6_368_000
    expected = on_grid(lambda east, north: 500 - (east**2 + north**2) / (2 * radius_m), grid)
    np.testing.assert_allclose(read_heights(path, grid).up_m, expected, atol=0.1)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_unusable_files_are_explained(path, tmp_path):
    def refused(source, message, read=read_imagery, grid=GRID):
        with pytest.raises(InputError, match=message) as error:
            read(source, grid)
        assert source.name in str(error.value)

    refused(path, "Cannot read")
    Image.new("RGB", (8, 8)).save(tmp_path / "plain.png")
    refused(tmp_path / "plain.png", "not an image with a coordinate system")
    write_raster(path, colours)
    refused(path, "is a colour image", read_heights)
    for elsewhere in (EnuOrigin(30.2, -98.09, 0), EnuOrigin(0, -9, 0), EnuOrigin(-30, 81, 0)):
        refused(path, "does not cover the scene", grid=MapGrid.around(elsewhere, (0, 0), (50, 50), 1))
    path.write_bytes(path.read_bytes()[:50_000])
    refused(path, "Cannot read")
    with pytest.raises(InputError, match="8192 pixels a side"):
        MapGrid.around(ORIGIN, (0, 0), (10_000, 10), 1)


@pytest.mark.parametrize(
    "name",
    ["aerial_mask_nad83", "autzen_dsm_feet", "autzen_ortho_feet", "drone_rgba_utm50s", "palette_webmercator",
     "uint16_nodata_lonlat"],
)  # fmt: skip
def test_real_rasters_agree_with_gdals_warper(real_data, name):
    path = real_data / "rasters" / f"{name}.tif"
    with rasterio.open(path) as file:
        to_geodetic = Transformer.from_crs(file.crs, 4326, always_xy=True)
        longitude, latitude = to_geodetic.transform(*file.xy(file.height // 2, file.width // 2))
        origin = EnuOrigin(latitude, longitude, 0.0)
        read = read_heights if "dsm" in name else read_imagery
        pixel_m = 2 * read(path, MapGrid.around(origin, (0, 0), (2000, 2000), 20)).resolution_m
        pixel_m *= 16 if "palette" in name else 1  # Its middle is of one colour.
        grid = MapGrid.around(origin, (0, 0), (200 * pixel_m, 200 * pixel_m), pixel_m)
        band = file.read(min(2, file.count))
        if "palette" in name:
            band = np.array([colour[1] for colour in file.colormap(1).values()], np.uint8)[band]
        expected = np.full((200, 200), np.nan, np.float32)
        reproject(
            np.where(file.dataset_mask() > 0, band, np.float32(np.nan)), expected, file.transform, src_crs=file.crs,
            dst_transform=rasterio.Affine(pixel_m, 0, grid.west_m, 0, -pixel_m, grid.north_m), src_nodata=np.nan,
            dst_crs=f"+proj=ortho +lat_0={latitude} +lon_0={longitude} +datum=WGS84", dst_nodata=np.nan,
            resampling=Resampling.bilinear,
        )  # fmt: skip
    layer = read(path, grid)
    assert np.mean(layer.valid == np.isfinite(expected)) > 0.95
    both = layer.valid & np.isfinite(expected)
    if "dsm" in name:
        assert np.median(np.abs(layer.up_m - 0.3048 * expected)[both]) < 0.02
    else:
        assert np.corrcoef(layer.rgb[both, 1], expected[both])[0, 1] > (0.9 if "uint16" in name else 0.99)
