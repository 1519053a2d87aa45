"""The `crossview towns` command."""

from dataclasses import dataclass
from pathlib import Path

from geosplat.errors import InputError
from geosplat.progress import say


@dataclass(frozen=True)
class Towns:
    """Generate towns, and write street scenes of them with true depth, sky and heights."""

    output: Path
    """The folder that gains one folder for each scene."""
    count: int = 40
    """How many towns. They differ in layout, light and season."""
    first_seed: int = 0
    """The first town's seed; the others follow. Use other seeds for testing than for training."""
    streets: int = 1
    """Scenes for each town."""
    size: int = 224
    """The photos' side, in pixels."""
    training: int | None = None
    """Training photos in each scene. By default 1 to 3, at random."""
    held_out: int = 4
    """Held-out photos in each scene."""
    tile_pixel_m: float = 0.5
    """The size of the tile's pixels, in metres."""
    dsm: bool = True
    """Whether the heights are written as input, dsm.tif, as well as labels."""
    position_error_m: float = 0.0
    """How far each training photo's stated position is from the truth, in metres."""
    heading_error_deg: float = 0.0
    """How far each training photo's stated heading is from the truth, in degrees."""

    def main(self) -> None:
        from geosplat.synthetic import write_street_scenes

        options = vars(self).copy()
        try:
            for number, folder in enumerate(write_street_scenes(options.pop("output"), **options), 1):
                say(f"{number} of {self.count * self.streets}: {folder}")
        except OSError as error:
            raise InputError(f"Cannot write to {self.output}: {error}. Check the free space and the path.") from error
