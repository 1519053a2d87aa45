"""The `crossview-data` parser. Every `ns-*` command imports this module, so the readers are imported on use."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.plugins.registry_dataparser import DataParserSpecification

from geosplat.host.dataparser import PreparedDataParser, PreparedDataParserConfig
from geosplat.maps.addresses import storable
from geosplat.maps.request import LayerRequest
from geosplat.progress import say, stage

if TYPE_CHECKING:
    from dataparsers.street import StreetOptions
    from dataparsers.street.prepared import PreparedStreet


@dataclass
class CrossviewDataParserConfig(PreparedDataParserConfig):
    """Street photos or panoramas with a map tile: one scene, or a folder of many."""

    _target: type = field(default_factory=lambda: CrossviewDataParser)
    data: Path = Path()
    """A scene's folder, a camera file of the paper's benchmark, or a folder of either."""
    held_out_scene: str | None = None
    """Among many scenes, the name of the one that is shown and scored but never learned from. By default the last."""
    max_image_size: int = 518
    """The working images' long side, in pixels. Never enlarges."""
    use_dsm: bool = True
    """Whether the surface model is read, where there is one."""
    use_tile: bool = True
    """Whether the tile is read. Without it, the scene is made from the photos alone."""
    satellite: str | None = None
    """The tile, in place of satellite.tif: a raster, a URL with {z}/{x}/{y}, naip, or env:NAME to read one."""
    dsm: str | None = None
    """The surface model, in place of dsm.tif: a raster, a URL of Terrarium tiles, terrarium, or env:NAME."""
    tile_size_m: float = 244.0
    """The side of the square that is cut from the layers, in metres. The training photos' spread is added."""
    tile_pixel_m: float = 0.5
    """The size of that square's pixels, in metres. A coarser tile keeps its own."""
    camera_height_m: float | None = None
    """The cameras' height above the ground where views.csv gives none. By default 1.6 m, or 2.4 m for panoramas."""
    train_indices: tuple[int, ...] | None = None
    """The photos to train on, counted from 0 in order of path; the others are held out. Overrides the data's split."""
    benchmark_split: str = "3view"
    """Which split of a benchmark camera file to use: 1view, 2view or 3view."""
    benchmark_images: Path | None = None
    """The folder of the dataset that benchmark camera files describe. By default, their own."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("satellite", "dsm") and value is not None:
            # nerfstudio prints, saves and logs every field, so none may ever hold an address with a key.
            value = storable(str(value))
        elif name == "benchmark_images" and value is not None:
            value = Path(value).absolute()
        super().__setattr__(name, value)

    def options(self) -> "StreetOptions":
        from dataparsers.street import StreetOptions

        return StreetOptions(**{option.name: getattr(self, option.name) for option in fields(StreetOptions)})


class CrossviewDataParser(PreparedDataParser):
    """Prepares one scene as the run's own: the only one, or else the held-out one.

    The outputs' metadata holds that `StreetScene` as "street_scene". "training_scenes" is a `SceneSequence` of the
    others, read from the data when asked for; it is empty in a run on one scene.
    """

    config: CrossviewDataParserConfig

    def input_files(self) -> Iterable[Path]:
        from dataparsers.street.collection import scene_files, split_scenes

        own, _ = split_scenes(self.config.data, self.config.held_out_scene)
        return [*scene_files(own, self.config.options()), *LayerRequest(self.config.satellite, self.config.dsm).files()]

    def prepare(self, folder: Path) -> None:
        from dataparsers.street.collection import split_scenes
        from dataparsers.street.prepared import write_prepared
        from dataparsers.street.scene import read_source

        options = self.config.options()
        own, others = split_scenes(self.config.data, self.config.held_out_scene)
        if others:
            say(f"Scenes: {len(others)} to learn from. {own} is held out, to be shown and scored.")
        with stage("Preparing the scene"):
            reading = read_source(own, options)
            for line in reading.scene.found:
                say(line)
            write_prepared(folder, reading, others)

    @cached_property
    def street(self) -> "PreparedStreet":
        from dataparsers.street.prepared import read_prepared

        return read_prepared(self.scene)

    def _generate_dataparser_outputs(self, split: str = "train", **kwargs: Any) -> DataparserOutputs:
        from dataparsers.street import SceneSequence

        outputs = super()._generate_dataparser_outputs(split, **kwargs)
        outputs.metadata["street_scene"] = self.street.scene
        outputs.metadata["training_scenes"] = SceneSequence(self.street.training_sources, self.config.options())
        return outputs


crossview_data = DataParserSpecification(
    config=CrossviewDataParserConfig(),
    description="Street photos or panoramas with GPS and heading, and a map tile",
)
