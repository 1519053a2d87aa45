"""`aerial-data --basemap --dem`."""

import dataclasses
import shutil

import numpy as np
import pytest
import tyro
import yaml

from dataparsers.aerial import AerialDataParserConfig
from geosplat.errors import InputError
from geosplat.maps import addresses
from geosplat.scene_folder import read_scene
from tests.dataparsers.conftest import Site
from tests.maps.world import ORIGIN, colours, heights, on_grid, tile_png, write_raster


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.add_points(np.random.default_rng(0).uniform((-8, -8, -0.05), (16, 14, 0.05), (50, 3)))
    site.meta["enu_origin"] = {"latitude": ORIGIN.latitude_deg, "longitude": ORIGIN.longitude_deg, "height": 310}
    site.write()
    return site


def test_the_run_carries_its_layers_round_the_footprint(site):
    basemap = write_raster(site.folder / "ortho.tif", colours, size=300)
    dem = write_raster(site.folder / "dem.tif", heights, size=30, pixel=10, dtype="float32")
    folder = site.scene(basemap=basemap, dem=dem, dem_credit="The county").folder
    shutil.rmtree(site.folder)
    scene = read_scene(folder)
    maps = scene.capture().maps
    assert np.abs(maps.imagery.rgb - on_grid(colours, maps.imagery.grid)).mean() < 0.6
    np.testing.assert_allclose(maps.heights.up_m, on_grid(heights, maps.heights.grid) - 310, atol=0.01)
    assert maps.credits == ("ortho.tif", "The county")
    assert any(line.startswith("Basemap: 1.00 m per pixel, covering 100%") for line in scene.found)
    # The photos see from 19 m west to 28 m east.
    assert -100 < maps.imagery.grid.west_m < -60
    (folder / "dem.npz").write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        scene.capture()


def test_held_out_cameras_do_not_move_the_grid(site):
    options = {"basemap": write_raster(site.folder / "ortho.tif", colours), "train_indices": (0, 1, 2)}
    before = site.scene(**options).maps()
    site.frames[3]["transform_matrix"][0][3] = 500.0
    assert site.scene(**options).maps().imagery.grid == before.imagery.grid
    assert before.heights is None


def test_a_view_of_the_horizon_gets_a_bounded_grid(site):
    site.frames[0]["transform_matrix"] = [[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 30], [0, 0, 0, 1]]
    grid = site.scene(basemap=write_raster(site.folder / "ortho.tif", colours)).maps().imagery.grid
    assert 180 < grid.north_m < 400


def test_layers_that_cannot_be_used_are_explained_and_leave_no_scene(site):
    with pytest.raises(InputError, match=r"no file 'nowhere\.tif'.*--dem"):
        site.scene(dem="nowhere.tif")
    with pytest.raises(InputError, match="NO_SUCH_MAP is not set"):
        site.scene(dem="env:NO_SUCH_MAP")
    basemap = write_raster(site.folder / "ortho.tif", colours)
    site.meta["enu_origin"]["latitude"] += 0.1
    with pytest.raises(InputError, match=r"ortho\.tif does not cover the scene, at latitude 30\.27"):
        site.scene(basemap=basemap)
    del site.meta["enu_origin"]
    with pytest.raises(InputError, match="--basemap needs a georeferenced scene"):
        site.scene(basemap=basemap)
    assert not list(site.root.glob("run*/*"))


def test_a_key_reaches_the_server_and_nothing_else(site, server, capfd, monkeypatch):
    server.answer = lambda path: (200, tile_png(colours, *map(int, path.split("/")[2:5])))
    url = server.url.replace("://", "://me:s3cr3t@") + "/s3cr3t/{z}/{x}/{y}/?key=s3cr3t"
    config = tyro.cli(AerialDataParserConfig, args=["--data", str(site.folder), "--basemap", url])
    config.scene_dir = site.root / "run" / "scene"
    assert config.setup().scene.maps().imagery.valid.all()
    assert server.requests[0].endswith("key=s3cr3t")
    saved = yaml.dump(config)
    assert "s3cr3t" not in "".join([saved, repr(config), str(dataclasses.asdict(config)), *capfd.readouterr()])
    assert not any(b"s3cr3t" in path.read_bytes() for path in site.root.rglob("*") if path.is_file())

    monkeypatch.setattr(addresses, "_addresses", {})
    later = yaml.load(saved, yaml.Loader)
    assert later.setup().scene.maps().imagery.valid.all()
    later.scene_dir = site.root / "another"
    with pytest.raises(InputError, match="was not saved"):
        later.setup().get_dataparser_outputs()
