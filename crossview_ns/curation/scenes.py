"""Cutting the layers of groups of photos, and writing each group as a scene folder."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from crossview_ns.curation.lidar import Cloud, is_cloud, surface_models
from dataparsers.street.labels import LabelFiles
from dataparsers.street.scene import distinct_stems
from dataparsers.street.site import ground_up_m, is_on, origin_under, positions_of
from geosplat import street_folder as layout
from geosplat.errors import InputError, NotCoveredError
from geosplat.files import written_whole
from geosplat.geo.geodesy import parse_crs
from geosplat.maps.layers import Heights, Imagery, MapGrid
from geosplat.maps.reader import read_heights, read_imagery
from geosplat.street_folder import Shot, write_layer, write_table

Layer = TypeVar("Layer", Imagery, Heights)


def grid_around(shots: Sequence[Shot], side_m: float, pixel_m: float) -> MapGrid:
    """A grid that holds the square which a reader cuts, whichever of the shots train."""
    origin = origin_under([replace(shot, trains=True) for shot in shots])
    spots = positions_of(shots, origin)[:, :2]
    side_m += 2 * float(np.ptp(spots, axis=0).max())
    return MapGrid.around(origin, tuple((spots.min(axis=0) + spots.max(axis=0)) / 2), (side_m, side_m), pixel_m)


def cut_tile(source: str, grid: MapGrid) -> Imagery | None:
    return _if_covered(lambda: read_imagery(source, grid, enlarge=False))


def on_tile(shots: Sequence[Shot], tile: Imagery | None) -> list[Shot]:
    if tile is None:
        return []
    return [shot for shot, at in zip(shots, positions_of(shots, tile.grid.origin), strict=True) if is_on(tile, at)]


@dataclass(frozen=True)
class HeightSource:
    """A map layer, point clouds, or neither."""

    layer: str | None = None
    clouds: tuple[Cloud, ...] = ()

    @classmethod
    def open(cls, sources: Sequence[str], lidar_crs: str | None) -> "HeightSource":
        paths, layers = [], []
        for source in sources:
            if Path(source).is_dir() and (found := sorted(filter(is_cloud, Path(source).rglob("[!.]*")))):
                paths += found
            elif is_cloud(Path(source)) and "://" not in source:
                paths.append(Path(source))
            else:
                layers.append(source)
        if len(layers) + bool(paths) > 1:
            raise InputError("--heights takes one map layer, or LAS and LAZ files. Join rasters with gdalbuildvrt.")
        crs = parse_crs(lidar_crs, "--lidar-crs") if lidar_crs else None
        return cls(next(iter(layers), None), tuple(Cloud.open(path, crs) for path in paths))

    def cut(self, grids: Sequence[MapGrid]) -> list[Heights | None]:
        if layer := self.layer:
            return [_if_covered(partial(read_heights, layer, grid)) for grid in grids]
        return surface_models(self.clouds, grids) if self.clouds else [None] * len(grids)


def stood_on(shots: Sequence[Shot], heights: Heights) -> list[Shot] | None:
    """The shots, with altitudes from the heights if none had one. None if the heights miss every training shot."""
    origin = heights.grid.origin
    grounds_m = [ground_up_m(heights, position) for position in positions_of(shots, origin)]
    if all(ground_m is None for shot, ground_m in zip(shots, grounds_m, strict=True) if shot.trains):
        return None
    if any(shot.altitude_m is not None for shot in shots):
        return list(shots)
    return [
        shot if ground_m is None else replace(shot, altitude_m=origin.height_m + ground_m + shot.camera_height_m)
        for shot, ground_m in zip(shots, grounds_m, strict=True)
    ]


def write_scene_folder(
    folder: Path, shots: Sequence[Shot], labels: Mapping[Path, LabelFiles], layers: Mapping[str, Imagery | Heights]
) -> None:
    """Create `folder`, whole or not at all, with copies of the photos and their labels, and the layers by file name."""
    with written_whole(folder) as draft:
        copies = []
        for shot, stem in zip(shots, distinct_stems([shot.path for shot in shots]), strict=True):
            files = labels[shot.path]
            kinds = {
                layout.PHOTOS: shot.path,
                layout.MASKS: files.mask,
                layout.DEPTH: files.depth,
                layout.SKY: files.sky,
            }
            for kind, path in kinds.items():
                if path:
                    (draft / kind).mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, draft / kind / (stem + path.suffix))
            copies.append(replace(shot, path=Path(layout.PHOTOS, stem + shot.path.suffix)))
        for name, layer in layers.items():
            write_layer(draft / name, layer)
        write_table(draft / layout.TABLE, copies)


def _if_covered(read: Callable[[], Layer]) -> Layer | None:
    """A layer that misses one scene may serve the next; any other fault would only come again."""
    try:
        return read()
    except NotCoveredError:
        return None
