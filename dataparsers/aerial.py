"""The `aerial-data` parser. Every `ns-*` command imports this module, so the readers are imported on use."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nerfstudio.plugins.registry_dataparser import DataParserSpecification

from geosplat.host.dataparser import PreparedDataParser, PreparedDataParserConfig
from geosplat.maps.addresses import storable
from geosplat.maps.request import LayerRequest

CPU_IMAGE_SIZE_PX = 1024
CUDA_IMAGE_SIZE_PX = 1600


@dataclass
class AerialDataParserConfig(PreparedDataParserConfig):
    """Aerial photos, with or without poses, prepared once as upright, undistorted images in a level frame."""

    _target: type = field(default_factory=lambda: AerialDataParser)
    data: Path = Path()
    """A folder of photos, a photogrammetry project, or a transforms.json."""
    train_indices: tuple[int, ...] | None = None
    """The photos to train on, counted from 0 in order of path; the others are held out. Overrides the data's split."""
    max_image_size: int | None = None
    """The working images' long side, in pixels. By default 1024, or 1600 for geoprop-gs on CUDA. Never enlarges."""
    height_datum: str | None = None
    """What the input's heights are measured from, such as ellipsoid, EGM96 or NAVD88. No height is converted."""
    crs: str | None = None
    """The coordinate system of a project whose poses are in map coordinates, such as EPSG:32611 or ECEF."""
    basemap: str | None = None
    """An orthophoto for ground that no photo saw: a raster, a URL with {z}/{x}/{y}, naip, or env:NAME to read one."""
    dem: str | None = None
    """A terrain model for that ground: a raster, a URL of Terrarium tiles, terrarium, or env:NAME to read one."""
    basemap_credit: str | None = None
    """Whom to credit for the basemap. By default its copyright tag, file name or host."""
    dem_credit: str | None = None
    """Whom to credit for the terrain model."""

    def __setattr__(self, name: str, value: Any) -> None:
        # nerfstudio prints, saves and logs every field, so none may ever hold an address with a key.
        super().__setattr__(name, storable(str(value)) if name in ("basemap", "dem") and value is not None else value)

    def layers(self) -> LayerRequest:
        return LayerRequest(self.basemap, self.dem, self.basemap_credit, self.dem_credit)


class AerialDataParser(PreparedDataParser):
    """Recognises the input's layout, and prepares what its reader returns."""

    config: AerialDataParserConfig

    def input_files(self) -> Iterable[Path]:
        from dataparsers.layouts import find_reader

        return [*find_reader(self.config.data).files(), *self.config.layers().files()]

    def prepare(self, folder: Path) -> None:
        from dataparsers.layouts import read_survey
        from dataparsers.prepare import check_image_size, prepare_scene, with_height_datum

        layers = self.config.layers()
        layers.check()
        size_px = self.config.max_image_size
        if size_px is None:
            size_px = CUDA_IMAGE_SIZE_PX if self.config.device_type == "cuda" else CPU_IMAGE_SIZE_PX
        check_image_size(size_px)
        survey = read_survey(self.config.data, self.config.train_indices, self.config.crs)
        prepare_scene(with_height_datum(survey, self.config.height_datum), folder, size_px, layers)


aerial_data = DataParserSpecification(
    config=AerialDataParserConfig(),
    description="Aerial photos, bare or with poses, in local, map or georeferenced coordinates",
)
