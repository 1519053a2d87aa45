import logging
import re
import time
import traceback
from dataclasses import replace
from io import BytesIO
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from PIL import Image

from geosplat.errors import InputError
from geosplat.geo.frame import EnuOrigin
from geosplat.maps import download, tiles
from geosplat.maps.layers import MapGrid
from geosplat.maps.reader import read_heights, read_imagery
from tests.maps.world import GRID, ORIGIN, colours, heights, mercator_png, on_grid, terrarium, tile_png, write_raster

KEY = "s3cr3t"
XYZ = "/{z}/{x}/{y}.png?key=" + KEY


def serving(values=colours, has=lambda z, x, y: True, otherwise=(404, b""), order=lambda *zxy: zxy, **options):
    def answer(path):
        index = order(*map(int, re.findall(r"/(\d+)", path)))
        return (200, tile_png(values, *index, **options)) if has(*index) else otherwise

    return answer


def png(image):
    image.save(file := BytesIO(), "PNG")
    return file.getvalue()


def metres_per_pixel(zoom):
    return pytest.approx(156543.03 * np.cos(np.radians(ORIGIN.latitude_deg)) / 2**zoom, rel=0.01)


@pytest.mark.parametrize(
    ("template", "options"),
    [
        (XYZ, {}),
        (XYZ, {"size": 512}),
        ("/%7Bz%7D/%7By%7D/%7Bx%7D", {"order": lambda z, y, x: (z, x, y)}),
        ("/{Z}/{X}/{-y}{r}.png", {"order": lambda z, x, y: (z, x, 2**z - 1 - y)}),
    ],
)
def test_tiles_land_in_place(server, template, options):
    server.answer = serving(**options)
    layer = read_imagery(server.url + template, GRID)
    assert np.abs(layer.rgb - on_grid(colours)).mean() < 0.6
    assert layer.resolution_m == metres_per_pixel(17)
    assert layer.credit == f"Tiles from 127.0.0.1:{server.server_port}"


def test_tiles_wrap_round_the_antimeridian(server):
    origin = EnuOrigin(-16.8, 179.9999, 0.0)
    server.answer = serving(has=lambda z, x, y: 0 <= x < 2**z, origin=origin)
    assert np.abs(read_imagery(server.url + XYZ, replace(GRID, origin=origin)).rgb - on_grid(colours)).mean() < 0.6


@pytest.mark.parametrize(
    "otherwise",
    [(404, b""), (204, b""), (403, b""), (200, png(Image.new("RGB", (256, 256), "white"))),
     (200, png(Image.new("RGBA", (1, 1)))), (200, png(Image.linear_gradient("L")))],
    ids=["404", "204", "403", "white", "transparent", "placeholder"],
)  # fmt: skip
def test_a_server_that_stops_at_a_zoom_gives_that_zoom_and_its_true_resolution(server, otherwise):
    server.answer = serving(has=lambda z, x, y: z <= 16, otherwise=otherwise)
    grid = MapGrid.around(ORIGIN, (0, 0), (60, 60), 0.13)
    layer = read_imagery(server.url + XYZ, grid)
    assert layer.resolution_m == metres_per_pixel(16)
    assert np.abs(layer.rgb - on_grid(colours, grid)).mean() < 2
    assert len(server.requests) < 30


def test_a_missing_tile_is_filled_from_the_zoom_below(server):
    server.answer = serving(has=lambda z, x, y: z < 18 or (x + y) % 2)
    grid = MapGrid.around(ORIGIN, (0, 0), (200, 200), 0.5)
    assert np.abs(read_imagery(server.url + XYZ, grid).rgb - on_grid(colours, grid)).max() < 8


def test_terrarium_is_decoded_before_it_is_resampled(server, monkeypatch):
    monkeypatch.setitem(tiles.SERVICES, "terrarium", replace(tiles.SERVICES["terrarium"], template=server.url + XYZ))
    server.answer = serving(terrarium)
    layer = read_heights("terrarium", GRID)
    np.testing.assert_allclose(layer.up_m, on_grid(heights) - ORIGIN.height_m, atol=0.01)
    assert layer.resolution_m == metres_per_pixel(15)
    assert "Mapzen" in layer.credit


def test_naip_is_asked_by_bounding_box_and_credited(server, monkeypatch):
    def answer(path):
        query = {name: values[0].split(",") for name, values in parse_qs(urlsplit(path).query).items()}
        assert (query["bboxSR"], query["imageSR"], query["f"]) == (["3857"], ["3857"], ["image"])
        return 200, mercator_png(colours, map(float, query["bbox"]), int(query["size"][0]))

    naip = tiles.SERVICES["naip"]
    monkeypatch.setitem(
        tiles.SERVICES, "naip", replace(naip, template=re.sub("https://[^/]*", server.url, naip.template))
    )
    server.answer = answer
    layer = read_imagery("NAIP", MapGrid.around(ORIGIN, (0, 0), (60, 60), 0.1), enlarge=False)
    assert layer.resolution_m == layer.grid.pixel_m == 0.6
    assert np.abs(layer.rgb - on_grid(colours, layer.grid)).mean() < 0.6
    assert "public domain" in layer.credit


def test_the_cache_spares_the_server_holds_no_key_and_survives_damage(server, tmp_path):
    server.answer = serving(has=lambda z, x, y: z <= 16)
    first, asked = read_imagery(server.url + XYZ, GRID), len(server.requests)
    np.testing.assert_array_equal(read_imagery(server.url + XYZ, GRID).rgb, first.rgb)
    assert len(server.requests) == asked == len(set(server.requests))
    for path in (tmp_path / "cache" / "tiles").iterdir():
        assert KEY.encode() not in path.name.encode() + path.read_bytes()
        path.write_bytes(path.read_bytes()[:100])
    np.testing.assert_array_equal(read_imagery(server.url + XYZ, GRID).rgb, first.rgb)


def test_tiles_marked_no_store_are_not_cached(server, tmp_path):
    server.answer = lambda path: (*serving()(path), ("Cache-Control", "no-store"))
    read_imagery(server.url + XYZ, GRID)
    assert not (tmp_path / "cache").exists()


def test_a_busy_server_is_asked_again(server):
    server.answer = lambda path: (503, b"") if server.requests.count(path) < 3 else serving()(path)
    assert read_imagery(server.url + XYZ, GRID).valid.all()


@pytest.mark.parametrize(
    ("template", "answer", "read", "message"),
    [
        (XYZ, lambda path: (401, b""), read_imagery, "401. Check the key"),
        (XYZ, lambda path: (403, b""), read_imagery, "403. Check the address and its key"),
        (XYZ, lambda path: (404, b""), read_imagery, "no tiles of the scene"),
        (XYZ, lambda path: (500, b""), read_imagery, "500"),
        (XYZ, lambda path: (200, b"<html>Sign in</html>"), read_imagery, "something other than"),
        (XYZ, lambda path: (200, bytes(300_000)), read_imagery, "MB for one tile"),
        (XYZ, lambda path: (time.sleep(0.2), (404, b""))[1], read_imagery, "Cannot download"),
        (XYZ, serving(), read_heights, "Terrarium encoding"),
        (XYZ + "&style={style}", None, read_imagery, "unknown placeholder"),
        ("/{z}/{x}?key=" + KEY, None, read_imagery, "which tile"),
        ("/ortho.tif?key=" + KEY, lambda path: (404, b""), read_imagery, "Cannot read a raster"),
    ],
)
def test_failures_are_explained_without_the_key(server, monkeypatch, caplog, capfd, template, answer, read, message):
    monkeypatch.setattr(download, "TIMEOUT_S", 0.05 if message == "Cannot download" else 20)
    monkeypatch.setattr(download, "MAX_TILE_BYTES", 250_000)
    caplog.set_level(logging.DEBUG)
    server.answer = answer
    with pytest.raises(InputError, match=message) as error:
        read(server.url + template, GRID)
    assert "127.0.0.1" in str(error.value)
    assert KEY not in "".join([*traceback.format_exception(error.value), caplog.text, *capfd.readouterr()])
    assert all(server.requests.count(path) <= 1 + download.RETRIES for path in server.requests)


def test_too_many_tiles_are_refused_before_they_are_fetched(server):
    server.answer = lambda path: serving()(path) if len(server.requests) < 10 else (401, b"")
    with pytest.raises(InputError, match="the limit is 1,024"):
        read_imagery(server.url + XYZ, MapGrid.around(ORIGIN, (0, 0), (9600, 9600), 1.2))
    assert len(server.requests) <= 9


def test_a_geotiff_is_read_from_an_address_in_the_environment(server, tmp_path, monkeypatch):
    content = write_raster(tmp_path / "ortho.tif", colours).read_bytes()
    server.answer = lambda path: (200, content) if "ortho.tif?" in path else (404, b"")
    monkeypatch.setenv("MAP", f"{server.url}/ortho.tif?signature={KEY}")
    layer = read_imagery("env:MAP", GRID)
    assert np.abs(layer.rgb - on_grid(colours)).mean() < 0.6
    assert KEY not in layer.credit
