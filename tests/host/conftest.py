import json
import shutil

import pytest
from nerfstudio.configs.base_config import writer  # Imported directly and first, it would be circular.

from tests.tools.runs import tiny_scene

__all__ = ["tiny_scene"]


@pytest.fixture(autouse=True)
def fresh_writers():
    """nerfstudio keeps its log writers in module globals, where a trainer that never trained leaves them."""
    yield
    writer.EVENT_WRITERS.clear()
    writer.EVENT_STORAGE.clear()


@pytest.fixture
def edited_scene(tiny_scene, tmp_path):
    """Makes a copy of the tiny scene with some entries of transforms.json replaced, or removed by None."""

    def edit(**entries):
        folder = shutil.copytree(tiny_scene, tmp_path / "edited")
        transforms = json.loads((folder / "transforms.json").read_text()) | entries
        kept = {key: value for key, value in transforms.items() if value is not None}
        (folder / "transforms.json").write_text(json.dumps(kept))
        return folder

    return edit
