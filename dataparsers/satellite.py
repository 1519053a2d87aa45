"""The `satellite-data` parser. Every `ns-*` command imports this module, so the readers are imported on use."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nerfstudio.plugins.registry_dataparser import DataParserSpecification

from dataparsers.aerial import CPU_IMAGE_SIZE_PX, CUDA_IMAGE_SIZE_PX
from geosplat.host.dataparser import PreparedDataParser, PreparedDataParserConfig


@dataclass
class SatelliteDataParserConfig(PreparedDataParserConfig):
    """Satellite images with RPCs, aligned with each other and prepared once as orthographic views."""

    _target: type = field(default_factory=lambda: SatelliteDataParser)
    data: Path = Path()
    """A folder of two or more images of one place, with RPCs in their tags or beside them."""
    area: tuple[float, float, float, float] | None = None
    """The only ground to read: WEST SOUTH EAST NORTH, in degrees. By default, all that two or more images show."""
    crs: str | None = None
    """The coordinate system of --area, such as EPSG:32631, if it is not longitude and latitude."""
    bands: tuple[int, ...] | None = None
    """The red, green and blue bands, or one band for grey, counted from 1. By default, as the files label them."""
    train_indices: tuple[int, ...] | None = None
    """The images to train on, counted from 0 in order of path; the others are held out. By default all train."""
    max_image_size: int | None = None
    """The working images' long side, in pixels. By default 1024, or 1600 for geoprop-gs on CUDA. Never enlarges."""


class SatelliteDataParser(PreparedDataParser):
    config: SatelliteDataParserConfig

    def input_files(self) -> Iterable[Path]:
        from dataparsers.rpc.files import input_files

        return input_files(self.config.data)

    def prepare(self, folder: Path) -> None:
        from dataparsers.rpc.prepare import SatelliteScene

        config = self.config
        default_px = CUDA_IMAGE_SIZE_PX if config.device_type == "cuda" else CPU_IMAGE_SIZE_PX
        size_px = default_px if config.max_image_size is None else config.max_image_size
        scene = SatelliteScene.plan(config.data, size_px, config.train_indices, config.area, config.crs, config.bands)
        scene.write(folder)


satellite_data = DataParserSpecification(
    config=SatelliteDataParserConfig(),
    description="Multi-view satellite images with RPCs",
)
