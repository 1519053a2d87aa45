"""The `crossview` command."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tyro

from crossview_ns.options import SplatterOptions
from geosplat.cli import run_subcommand
from geosplat.errors import InputError
from geosplat.export import ExportOptions, Format, check_export, export
from geosplat.progress import say, stage

SUBCOMMANDS = {
    "splat": ("crossview_ns.cli", "Splat", "Turn street photos and a map tile into a splat, in one forward pass."),
    "prepare": ("crossview_ns.curation", "Prepare", "Group geotagged photos into scenes, each with its tile."),
    "towns": ("crossview_ns.curation", "Towns", "Generate street scenes with true depth, sky and heights."),
}


@dataclass(frozen=True)
class Splat:
    """Turn street photos and a map tile into a splat, in one forward pass and without training."""

    scene: tyro.conf.Positional[Path]
    """The scene's folder, or a camera file of the paper's benchmark."""
    output: Path
    """The file to write, such as street.ply or street.spz."""
    format: Format | None = None
    """What to write. By default, the name of the output decides."""
    satellite: str | None = None
    """The tile, in place of satellite.tif: a raster, a URL with {z}/{x}/{y}, naip, or env:NAME to read one."""
    dsm: str | None = None
    """The surface model, in place of dsm.tif: a raster, a URL of Terrarium tiles, terrarium, or env:NAME."""
    use_dsm: bool = True
    """Whether the surface model is read, where there is one."""
    camera_height_m: float | None = None
    """The cameras' height above the ground where views.csv gives none. By default 1.6 m, or 2.4 m for panoramas."""
    splatter: tyro.conf.OmitArgPrefixes[SplatterOptions] = field(default_factory=SplatterOptions)
    export: tyro.conf.OmitArgPrefixes[ExportOptions] = field(default_factory=ExportOptions)

    def main(self) -> None:
        check_export(self.format, self.output, self.export)
        self.splatter.check()
        from crossview_ns.splatter import Splatter
        from dataparsers.street import find_scenes, read_street_scene

        scenes = find_scenes(self.scene)
        if len(scenes) > 1:
            raise InputError(f"{self.scene} holds {len(scenes)} scenes. Name one, such as {scenes[0]}.")
        layers = {"satellite": self.satellite, "dsm": self.dsm, "camera_height_m": self.camera_height_m}
        scene = read_street_scene(scenes[0], self.splatter.photo_side_px, self.use_dsm, **layers)
        for line in scene.found:
            say(line)
        splatter = Splatter(self.splatter)
        with stage("Predicting the splat"):
            reconstruction = splatter(scene)
        export(reconstruction, self.format, self.output, self.export)


def main(arguments: Sequence[str] | None = None) -> None:
    run_subcommand("crossview", "Splats from street photos and a map tile.", SUBCOMMANDS, arguments)
