import shutil
import subprocess
from pathlib import Path

import pytest

from geosplat.synthetic import generate_town
from tests.export.scenes import surveyed_town
from tests.tools.runs import TIMEOUT_S, tiny_run, tiny_scene

__all__ = ["tiny_run", "tiny_scene"]

NODE_PACKAGES = {"cesium": "1.145.0", "@playcanvas/splat-transform": "3.7.0"}


@pytest.fixture(scope="session")
def town():
    return generate_town(0)


@pytest.fixture(scope="session")
def surveyed(town, tmp_path_factory):
    """Read-only, as are its photos."""
    return surveyed_town(town, tmp_path_factory.mktemp("surveyed"))


@pytest.fixture(scope="session")
def node_modules():
    """Other people's readers of our formats, installed once into the ignored `build` folder."""
    if shutil.which("npm") is None:
        pytest.skip("needs Node and npm on the PATH")
    folder = Path(__file__).parents[2] / "build" / "node" / "+".join(NODE_PACKAGES.values())
    if not (folder / "installed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        flags = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", str(folder)]
        packages = [f"{name}@{version}" for name, version in NODE_PACKAGES.items()]
        subprocess.run(["npm", "install", *flags, *packages], check=True, timeout=TIMEOUT_S)
        (folder / "installed").touch()
    return folder / "node_modules"
