"""The `geosplat` command, and what happens when an export cannot be made."""

import resource
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import rasterio

from geosplat import cli
from geosplat.errors import InputError
from geosplat.export import ExportOptions, export
from tests.export.truth import height_errors_m
from tests.tools.runs import command

OUTPUTS = {
    "ply": "a.ply",
    "spz": "a.spz",
    "3dtiles": "tiles",
    "ortho": "a.tif",
    "dsm": "a.tif",
    "laz": "a.laz",
    "dataset": "data",
}


def test_the_installed_command_exports_a_trained_runs_heights(tiny_run, town, tmp_path):
    log = command(
        "geosplat", "export", "dsm", "--load-config", tiny_run.config, "--output", "cartes/été [1].tif", cwd=tmp_path
    )
    assert "UTM zone 31N" in log and "FutureWarning" not in log
    errors_m, covered = height_errors_m(town, tmp_path / "cartes" / "été [1].tif")
    # A pixel of these photos is 1.2 m on the ground, and a pixel of parallax is 3 m of height.
    assert np.median(np.abs(errors_m)) < 0.8 and covered > 0.25


def test_a_run_whose_photos_are_gone_exports_in_every_format(tiny_run, tmp_path, capsys):
    run = cli.load_reconstruction(tiny_run.config)
    for format, name in OUTPUTS.items():
        export(run, format, tmp_path / format / name)
    assert "3 of the 3 original photos" in capsys.readouterr().out
    with rasterio.open(tmp_path / "ortho" / "a.tif") as ortho:
        assert ortho.res[0] == pytest.approx(1.2, rel=0.1) and (ortho.dataset_mask() > 0).mean() > 0.6


def test_help_loads_nothing_heavy_and_the_writers_do_not_load_nerfstudio():
    script = """
import contextlib, importlib, pkgutil, sys
import geosplat.cli
for arguments in (["--help"], ["export", "--help"]):
    with contextlib.suppress(SystemExit):
        geosplat.cli.main(arguments)
assert not {"torch", "numpy", "rasterio"} & set(sys.modules)
for module in pkgutil.iter_modules(geosplat.export.__path__, "geosplat.export."):
    importlib.import_module(module.name)
assert not {"nerfstudio", "open3d", "dataparsers"} & set(sys.modules)
"""
    shown = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert "demo" in shown and "--include-inferred" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ply --output a.tif", r"ends in \.ply"),
        ("ply --output a.ply --crs 32615", "--crs applies to ortho, dsm, laz"),
        ("dsm --output a.tif --resolution 0", "--resolution is 0"),
        ("dsm --output a.tif --resolution nan", "--resolution is nan"),
        ("dsm --output a.tif --crs Narnia", "not a coordinate system"),
        ("dsm --output a.tif --crs EPSG:4978", "not a map"),
        ("3dtiles --output .", "new or empty folder"),
        ("dsm --output a.tif", "There is no file missing.yml"),
    ],
)
def test_bad_arguments_end_in_one_message_before_the_run_is_loaded(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        cli.main(["export", *arguments.split(), "--load-config", "missing.yml"])


def test_requests_that_would_do_harm_are_refused(surveyed, tmp_path):
    with pytest.raises(InputError, match="Name one of ortho, dsm"):
        export(surveyed, None, tmp_path / "map.tif")
    with pytest.raises(InputError, match="larger --resolution"):
        export(surveyed, "ortho", tmp_path / "map.tif", ExportOptions(resolution=1e-5))
    (link := tmp_path / "photo.tif").symlink_to(surveyed.scene.views[0].original.path)
    with pytest.raises(InputError, match="one of the scene's photos"):
        export(surveyed, "ortho", link)


@contextmanager
def disk_full_beyond(size_bytes: int):
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


@pytest.mark.parametrize("format", OUTPUTS)
def test_a_full_disk_leaves_the_earlier_export_and_nothing_else(format, surveyed, tmp_path, capfd):
    path = tmp_path / OUTPUTS[format]
    export(surveyed, format, path)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    with pytest.raises(InputError, match="Cannot write"), disk_full_beyond(max(map(len, before.values())) - 100):
        export(surveyed, format, path if path.is_file() else tmp_path / "another")
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before
    assert not list(tmp_path.glob(".*"))
