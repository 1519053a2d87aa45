"""The `crossview prepare` command: the paper's curation step. The readers are imported on use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from geosplat.errors import InputError
from geosplat.progress import say

if TYPE_CHECKING:
    from crossview_ns.curation.scenes import HeightSource
    from geosplat.maps.layers import Heights, Imagery
    from geosplat.street_folder import Shot

_SCENES_AT_ONCE = 128
"""Their layers are held together, so that a point cloud is read once for all of them."""


@dataclass(frozen=True, repr=False)
class Prepare:
    """Group geotagged photos or panoramas into scenes, and cut each one's tile and heights."""

    photos: tyro.conf.Positional[Path]
    """A folder of photos, placed by their own tags or by a views.csv."""
    output: Path
    """A new or empty folder, which gains one folder for each scene."""
    satellite: str | None = None
    """The imagery: a raster, a URL with {z}/{x}/{y}, naip, or env:NAME. Without it, scenes are ground-only."""
    heights: tuple[str, ...] = ()
    """A height raster, a URL of Terrarium tiles, terrarium or env:NAME; or LAS and LAZ files, or folders of them."""
    lidar_crs: str | None = None
    """The point clouds' coordinate system, such as EPSG:32611, in place of their own."""
    dsm: bool = True
    """Whether the heights are written as input, dsm.tif, as well as labels."""
    radius_m: float = 40.0
    """How far a scene's photos may lie from its first, in metres."""
    min_photos: int = 2
    """Smaller groups are left out. A panorama counts as one photo."""
    max_photos: int = 8
    """The most photos in a scene; those left over start others."""
    hold_out_every: int = 3
    """Hold out one photo in so many along the street; 0 for none. A views.csv that holds any out decides instead."""
    tile_size_m: float = 244.0
    """The side of each tile, in metres. The photos' spread is added on each side."""
    tile_pixel_m: float = 0.5
    """The size of the layers' pixels, in metres. Coarser imagery keeps its own."""
    camera_height_m: float | None = None
    """The cameras' height above the ground where views.csv gives none. By default 1.6 m, or 2.4 m for panoramas."""

    def main(self) -> None:
        from crossview_ns.curation.grouping import group_shots
        from crossview_ns.curation.scenes import HeightSource, write_scene_folder
        from dataparsers.street.labels import find_label_files
        from dataparsers.street.shots import read_shots

        self._check()
        heights = HeightSource.open(self.heights, self.lidar_crs)
        listed = read_shots(
            self.photos, self.camera_height_m, [Path(name) for name in (self.satellite, *self.heights) if name]
        )
        if not listed.placed:
            raise InputError(" ".join(listed.complaints))
        for line in (*listed.complaints, *(f"{entry.path}: {entry.reason}." for entry in listed.left_out)):
            say(f"Left out: {line}")
        paths = [shot.path for shot in listed.placed]
        labels = dict(zip(paths, find_label_files(self.photos, paths), strict=True))
        groups = group_shots(listed.placed, self.radius_m, self.max_photos)
        resplit = self.hold_out_every > 0 and all(shot.trains for shot in listed.placed)
        scenes = photos = 0
        for start in range(0, len(groups), _SCENES_AT_ONCE):
            for shots, layers in self._cut(groups[start : start + _SCENES_AT_ONCE], heights, resplit):
                folder = self.output / f"scene_{scenes:05d}"
                try:
                    write_scene_folder(folder, shots, labels, layers)
                except OSError as error:
                    raise InputError(f"Cannot write {folder}: {error}. Check the free space and the path.") from error
                scenes, photos = scenes + 1, photos + len(shots)
                training = sum(shot.trains for shot in shots)
                held = ", ".join(layers) or "no layers"
                say(f"{folder}: {training} to train on and {len(shots) - training} held out; {held}.")
        if not scenes:
            raise InputError(f"No scene could be made from {self.photos}. The lines above say why, for each photo.")
        say(f"Scenes: {scenes}, from {photos} of {len(paths)} placed photos.")

    def _check(self) -> None:
        from dataparsers.street.options import StreetOptions, check_metres

        StreetOptions(
            tile_size_m=self.tile_size_m, tile_pixel_m=self.tile_pixel_m, camera_height_m=self.camera_height_m
        )
        check_metres("--radius-m", self.radius_m, 0.1, 500)
        if not 1 <= self.min_photos <= self.max_photos:
            raise InputError(
                f"--min-photos is {self.min_photos} and --max-photos is {self.max_photos}. Give at least 1, in order."
            )
        if self.hold_out_every < 0 or self.hold_out_every == 1:
            raise InputError(f"--hold-out-every is {self.hold_out_every}. Give 2 or more, or 0 to hold none out.")
        if self.output.exists() and (not self.output.is_dir() or any(self.output.iterdir())):
            raise InputError(f"{self.output} already holds something. Give --output a new or empty folder.")

    def _cut(
        self, groups: Sequence[list["Shot"]], heights: "HeightSource", resplit: bool
    ) -> Iterator[tuple[list["Shot"], dict[str, "Imagery | Heights"]]]:
        """The groups that make scenes, each with its layers by file name. The others are named, with the reason."""
        from crossview_ns.curation.grouping import with_split
        from crossview_ns.curation.scenes import cut_tile, grid_around, on_tile, stood_on
        from dataparsers.street.files import some_of
        from geosplat.street_folder import DSM, TILE, TRUE_HEIGHTS

        def leave_out(shots: Sequence["Shot"], reason: str) -> None:
            if shots:
                say(f"Left out {some_of([shot.path for shot in shots])}: {reason}.")

        kept = []
        for shots in groups:
            grid, tile = grid_around(shots, self.tile_size_m, self.tile_pixel_m), None
            if self.satellite and len(shots) >= self.min_photos:
                tile = cut_tile(self.satellite, grid)
                covered = on_tile(shots, tile)
                leave_out([shot for shot in shots if shot not in covered], "off the tile. Give --satellite more ground")
                shots = covered
            if len(shots) < self.min_photos:
                leave_out(shots, "too few photos together. Raise --radius-m, or lower --min-photos")
            elif not any(shot.trains for shot in shots):
                leave_out(shots, "no training photo is near. Change a split to train, or raise --radius-m")
            else:
                kept.append(
                    (with_split(shots, self.hold_out_every) if resplit else shots, tile.grid if tile else grid, tile)
                )
        for (shots, _, tile), surface in zip(kept, heights.cut([grid for _, grid, _ in kept]), strict=True):
            layers: dict[str, Imagery | Heights] = {TILE: tile} if tile else {}
            standing = stood_on(shots, surface) if surface else None
            if surface and standing:
                layers |= dict.fromkeys((TRUE_HEIGHTS, DSM)[: 1 + self.dsm], surface)
            elif self.heights:
                say(f"The heights do not reach {shots[0].path}, so its scene has none. Check their coordinate system.")
            yield standing or shots, layers
