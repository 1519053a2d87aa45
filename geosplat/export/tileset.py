"""3D Tiles: a tree of bounded tiles, each of which its children replace with finer Gaussians."""

import html
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int

from geosplat.errors import InputError
from geosplat.export import glb, selection
from geosplat.export.colours import sight_lines
from geosplat.export.geometry import moved
from geosplat.export.levels import Level, pyramid
from geosplat.export.options import ExportOptions
from geosplat.export.reconstruction import Reconstruction
from geosplat.export.splat_frame import SplatFrame
from geosplat.files import written_whole
from geosplat.gaussians import Gaussians, Origin
from geosplat.geo.geodesy import ecef_from_enu
from geosplat.geo.geoid import geoid_height_m

MAX_TILE_GAUSSIANS = 100_000
_ROOT_GAUSSIANS = 500
_ERROR_PER_CELL = 7.0
"""Viewers refine at 16 pixels of error, so cells are drawn 1 to 2.3 pixels wide. CesiumJS drops much smaller splats."""
_TRAINING_BLUR_PX2 = 0.3
_GLTF_FROM_ENU = np.array([[1.0, 0.0, 0.0], [0.0, 0.0, 1.0], [0.0, -1.0, 0.0]])


def write(reconstruction: Reconstruction, path: Path, options: ExportOptions) -> str:
    frame = reconstruction.frame
    if frame.origin is None:
        raise InputError(
            "3D Tiles lie on the globe, and this scene is not georeferenced. Export it as ply or spz, or train from "
            "photos with GPS, a geo.txt or ground control."
        )
    # A globe has a horizon and a sky of its own.
    site = selection.within(reconstruction, selection.site_box(reconstruction, with_map=True), Origin.INVENTED)
    geoid_m, account = geoid_height_m(frame.origin)
    if options.geoid_height is not None:
        geoid_m, account = options.geoid_height, f"--geoid-height raised them by {options.geoid_height:+.2f} m."
    origin = replace(frame.origin, height_m=frame.origin.height_m + geoid_m)
    transform = ecef_from_enu(origin)
    transform[:3, 3] += transform[:3, :3] @ frame.centre_world

    gaussians = moved(_with_training_blur(site), _GLTF_FROM_ENU, 1 / frame.scale, np.zeros(3))
    credits = site.map_credits()
    with written_whole(path) as draft:
        (draft / "tiles").mkdir(parents=True)
        tree = _Tree(pyramid(gaussians, _ROOT_GAUSSIANS), draft, html.escape(credits))
        root, box = tree.tile(len(tree.levels) - 1, np.arange(len(tree.levels[-1].gaussians)))
        tileset = {
            "asset": {
                "version": "1.1",
                "extras": {"geosplat": SplatFrame(frame).record(credits) | {"geoid_height": geoid_m}},
            },
            "extensionsUsed": ["3DTILES_content_gltf"],
            "extensions": {"3DTILES_content_gltf": glb.EXTENSIONS},
            "geometricError": max(float(np.linalg.norm(box[1] - box[0])), 2 * root["geometricError"]),
            "root": {"transform": transform.T.ravel().tolist(), "refine": "REPLACE", **root},
        }
        (draft / "tileset.json").write_text(json.dumps(tileset), encoding="utf-8")
    size = f"{len(gaussians):,} Gaussians in {tree.count} tiles and {len(tree.levels)} levels"
    return f"tileset.json, with {size}. {account}"


def _with_training_blur(site: Reconstruction) -> Gaussians:
    """Training drew each Gaussian blurred by part of a pixel. CesiumJS does not, and would show gaps between them."""
    gaussians, cameras = site.gaussians, site.cameras
    if not cameras:
        return gaussians
    nearest, rays = sight_lines(gaussians.means.numpy(), cameras)
    forward, focal_px = np.array([camera.forward for camera in cameras]), np.array([camera.fx for camera in cameras])
    pixel_sizes = np.einsum("ni,ni->n", rays, forward[nearest]) / focal_px[nearest]
    blur = torch.from_numpy(_TRAINING_BLUR_PX2 * pixel_sizes**2).float()[:, None]
    return replace(gaussians, scales=0.5 * ((2 * gaussians.scales).exp() + blur).log())


@dataclass(eq=False)
class _Tree:
    levels: list[Level]
    folder: Path
    credits: str
    count: int = 0

    def tile(self, depth: int, rows: Int[np.ndarray, "n"]) -> tuple[dict[str, Any], Float[np.ndarray, "2 3"]]:
        """Write the tile with these rows of a level, and all below it. Returns its entry and its east-north-up box."""
        level = self.levels[depth]
        gaussians = level.gaussians[torch.from_numpy(rows)]
        uri = f"tiles/{self.count}.glb"
        self.count += 1
        (self.folder / uri).write_bytes(glb.encode(gaussians, self.credits))

        centres = gaussians.means.numpy() @ _GLTF_FROM_ENU
        reach = 3 * gaussians.scales.amax(dim=1, keepdim=True).exp().numpy()
        children = [self.tile(depth - 1, part) for part in self._parts(level, rows)]
        corners = np.vstack([centres - reach, centres + reach, *(box for _, box in children)])
        box = np.stack([corners.min(axis=0), corners.max(axis=0)])
        entry = {
            "boundingVolume": {"box": [*box.mean(axis=0).tolist(), *np.diag((box[1] - box[0]) / 2).ravel().tolist()]},
            "geometricError": _ERROR_PER_CELL * level.cell,
            "content": {"uri": uri},
        }
        return entry | ({"children": [child for child, _ in children]} if children else {}), box

    def _parts(self, level: Level, rows: Int[np.ndarray, "n"]) -> Iterator[Int[np.ndarray, "m"]]:
        """The rows of the level below that these were merged from, cut into compact, equal parts that fit a tile."""
        if level.parents is None:
            return
        chosen = np.zeros(len(level.gaussians), bool)
        chosen[rows] = True
        finer = np.flatnonzero(chosen[level.parents])
        yield from _split(finer, level.gaussians.means.numpy()[level.parents[finer]])


def _split(rows: Int[np.ndarray, "n"], positions: Float[np.ndarray, "n 3"]) -> Iterator[Int[np.ndarray, "m"]]:
    parts = -(-len(rows) // MAX_TILE_GAUSSIANS)
    if parts == 1:
        yield rows
        return
    cut = len(rows) * (parts // 2) // parts
    order = np.argpartition(positions[:, np.ptp(positions, axis=0).argmax()], cut)
    for half in (np.sort(order[:cut]), np.sort(order[cut:])):
        yield from _split(rows[half], positions[half])
