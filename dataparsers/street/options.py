"""How a street scene is to be read."""

from dataclasses import dataclass
from pathlib import Path

from dataparsers.prepare import check_image_size
from geosplat.errors import InputError


@dataclass(frozen=True)
class StreetOptions:
    """`CrossviewDataParserConfig` describes each of these."""

    max_image_size: int = 518
    use_dsm: bool = True
    use_tile: bool = True
    satellite: str | None = None
    dsm: str | None = None
    tile_size_m: float = 244.0
    tile_pixel_m: float = 0.5
    camera_height_m: float | None = None
    train_indices: tuple[int, ...] | None = None
    benchmark_split: str = "3view"
    benchmark_images: Path | None = None

    def __post_init__(self) -> None:
        check_image_size(self.max_image_size)
        check_metres("--tile-size-m", self.tile_size_m, 10, 2000)
        check_metres("--tile-pixel-m", self.tile_pixel_m, 0.02, 10)
        if self.camera_height_m is not None:
            check_metres("--camera-height-m", self.camera_height_m, 0.05, 500)


def check_metres(option: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{option} is {value:g}. Give a length in metres, from {low:g} to {high:g}.")
