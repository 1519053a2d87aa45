"""The scene folder, and how nerfstudio is served from it."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import tyro
import yaml
from nerfstudio.data.datasets.base_dataset import InputDataset
from PIL import Image

from dataparsers.aerial import AerialDataParserConfig
from geosplat.errors import InputError
from geosplat.host import dataparser
from geosplat.scene_folder import read_scene


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(dataparser, "user_cache_dir", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


def test_a_stamped_run_needs_only_its_own_folder(site, ground):
    site.add_points(ground)
    parser = site.parser()
    before = parser.get_dataparser_outputs()
    shutil.rmtree(site.folder)
    config = yaml.load(yaml.dump(parser.config), yaml.Loader)
    config.scene_dir = config.scene_dir.rename(site.root / "moved")
    after = config.setup().get_dataparser_outputs()
    assert torch.equal(after.cameras.camera_to_worlds, before.cameras.camera_to_worlds)
    assert InputDataset(after)[3]["image"].shape == (48, 64, 3)
    assert len(after.metadata["scene"].capture().points) == len(ground)


def test_the_cache_follows_the_input_and_options_and_spares_the_data(site, cache):
    data = site.write()
    listing = sorted(data.rglob("*"))

    def folder(**options):
        return AerialDataParserConfig(data=data, **options).setup().scene.folder

    first = folder()
    assert first.is_relative_to(cache)
    assert folder() == first
    assert folder(max_image_size=32) != first
    site.save("images/b.png", np.zeros((48, 64, 3), np.uint8))
    assert not read_scene(folder()).capture().views[1].rgb.any()
    assert sorted(data.rglob("*")) == listing


def test_nerfstudio_rays_pass_through_the_points_that_our_cameras_project(site):
    outputs = site.parser().get_dataparser_outputs()
    rays = outputs.cameras.generate_rays(2)
    camera = outputs.metadata["scene"].views[2].camera
    pixels, depth = camera.project((rays.origins + rays.directions).numpy())
    np.testing.assert_allclose(pixels, camera.pixel_centres(), atol=1e-3)
    assert (depth > 0).all()


def test_without_held_out_views_or_points_there_are_none(site):
    outputs = site.parser().get_dataparser_outputs("test")
    assert len(InputDataset(outputs)) == len(outputs.cameras) == 0
    assert "points3D_xyz" not in outputs.metadata


def test_one_mask_gives_nerfstudio_a_mask_for_every_view(site):
    site.save("mask.png", np.tri(48, 64, dtype=bool))
    site.frames[1]["mask_path"] = "mask.png"
    dataset = InputDataset(site.parser().get_dataparser_outputs())
    assert dataset[0]["mask"].all()
    np.testing.assert_array_equal(dataset[1]["mask"][..., 0], np.tri(48, 64, dtype=bool))


@pytest.mark.parametrize(("indices", "expected"), [((0, 1), ["c.png", "d.png"]), ((0, 1, 2), ["d.png"])])
def test_ns_render_names_its_output_after_the_photos(site, indices, expected):
    files = site.parser(train_indices=indices).get_dataparser_outputs("test").image_filenames
    assert [str(path.relative_to(Path(os.path.commonpath(files)))) for path in files] == expected


def test_a_full_disk_leaves_no_scene(site, monkeypatch):
    site.write()

    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(InputError, match="No space left"):
        site.scene()
    assert not list(site.root.glob("run*/*"))


def test_reading_a_scene_decodes_no_image(site, monkeypatch):
    folder = site.scene().folder
    monkeypatch.delattr(Image, "open")
    assert read_scene(folder).views[0].original.path == site.folder / "images" / "a.png"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("scene.json", '{"version": 99}', "format 99"),
        ("scene.json", "{", "damaged"),
        ("points.npz", "", "damaged"),
        ("images/train/a.png", "", "a.png is damaged"),
    ],
)
def test_an_unreadable_scene_is_explained(site, name, content, message):
    folder = site.scene().folder
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_scene(folder).capture()


def test_the_command_line_has_the_options_but_not_the_stamps():
    config = tyro.cli(AerialDataParserConfig, args=["--train-indices", "0", "2", "--max-image-size", "800"])
    assert (config.train_indices, config.max_image_size) == ((0, 2), 800)
    for stamp in ("--scene-dir", "--device-type"):
        with pytest.raises(SystemExit):
            tyro.cli(AerialDataParserConfig, args=[stamp, "cpu"], console_outputs=False)


def test_importing_the_plugin_loads_no_reader_and_no_data_manager():
    script = "import sys, dataparsers.aerial; print(*sys.modules)"
    root = Path(__file__).parents[2]
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True, cwd=root).split())
    assert {name for name in loaded if name.startswith("dataparsers.")} == {"dataparsers.aerial"}
    assert not loaded & {"plyfile", "pycolmap", "rasterio", "open3d", "numba", "nerfstudio.data.datamanagers"}
