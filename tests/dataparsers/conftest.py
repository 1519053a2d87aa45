import json
from itertools import count

import numpy as np
import pytest
from PIL import Image

from dataparsers.aerial import AerialDataParserConfig


class Site:
    """A transforms.json of four level nadir photos, 30 units above the ground, for tests to alter."""

    def __init__(self, root):
        self.root = root
        self.folder = root / "site"
        self.meta = {"w": 64, "h": 48, "fl_x": 50.0, "fl_y": 52.0, "cx": 31.0, "cy": 25.0, "frames": []}
        self.runs = count()
        for name, (east, north) in zip("abcd", [(0, 0), (8, 0), (8, 6), (0, 6)], strict=True):
            self.add(f"images/{name}.png", (east, north, 30))

    @property
    def frames(self):
        return self.meta["frames"]

    def add(self, name, position=(4, 3, 30), size=(64, 48), **entries):
        pose = np.eye(4)
        pose[:3, 3] = position
        self.save(name, np.random.default_rng(len(self.frames)).integers(256, size=(*size[::-1], 3), dtype=np.uint8))
        self.frames.append({"file_path": name, "transform_matrix": pose.tolist(), **entries})

    def save(self, name, pixels, **options):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)

    def add_points(self, xyz):
        header = ["ply", "format ascii 1.0", f"element vertex {len(xyz)}"]
        header += [f"property double {axis}" for axis in "xyz"]
        header += [f"property uchar {colour}" for colour in ("red", "green", "blue")]
        rows = [f"{x!r} {y!r} {z!r} 10 20 30" for x, y, z in np.asarray(xyz, float).tolist()]
        (self.folder / "points.ply").write_text("\n".join([*header, "end_header", *rows, ""]))
        self.meta["ply_file_path"] = "points.ply"

    def move(self, matrix):
        for frame in self.frames:
            frame["transform_matrix"] = (matrix @ frame["transform_matrix"]).tolist()

    def write(self):
        (self.folder / "transforms.json").write_text(json.dumps(self.meta))
        return self.folder

    def parser(self, **options):
        defaults = {"data": self.write(), "scene_dir": self.root / f"run{next(self.runs)}" / "scene"}
        return AerialDataParserConfig(**defaults | options).setup()

    def scene(self, **options):
        return self.parser(**options).scene


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def ground():
    """Points on the ground that the site's photos show."""
    return np.random.default_rng(0).uniform((-8, -8, -0.05), (16, 14, 0.05), (200, 3))
