"""`geosplat demo`: a generated town, from photos to a trained splat, with no data, weights or GPU."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from geosplat.files import written_whole
from geosplat.progress import say, stage


@dataclass(frozen=True)
class Demo:
    """Photograph a generated town, train on some of the photos and score the others."""

    output: Path = Path("geosplat-demo")
    """The folder for the photos and the run."""
    method: Literal["geoprop-gs", "crossview-splatter"] = "geoprop-gs"
    """Train on drone photos, or on street photos and a map tile. The latter fetches its 88 MB encoder if it can."""
    flight: Literal["oblique", "nadir"] = "oblique"
    """Whether the drone circles the town or looks straight down."""
    photos: int = 6
    """How many drone photos to train on."""
    width_px: int = 512
    """The width of each photo."""
    seed: int = 0
    """Each number gives another town."""

    def main(self) -> None:
        aerial = self.method == "geoprop-gs"
        views = f"{self.photos}-{self.flight}" if aerial else "street"
        data = self.output / f"town-{self.seed}-{views}-{self.width_px}px"
        if data.exists():
            say(f"Using the photos in {data}")
        else:
            with stage("Building and photographing the town"), written_whole(data) as draft:
                self._photograph(draft, aerial)
        command = [self.method, "--data", str(data.resolve()), "--output-dir", str(self.output.resolve() / "runs")]
        if aerial:
            # The default depth model would be downloaded.
            command += ["--pipeline.model.monocular", "off"]
        raise SystemExit(subprocess.call([sys.executable, "-m", "nerfstudio.scripts.train", *command]))

    def _photograph(self, folder: Path, aerial: bool) -> None:
        from geosplat import synthetic

        town, size = synthetic.generate_town(self.seed), (self.width_px, self.width_px * 3 // 4)
        if aerial:
            flight = synthetic.survey(town, self.flight, size=size, training=self.photos, held_out=3)
            synthetic.write_dataset(town, flight, folder)
        else:
            synthetic.write_street_scene(town, folder, self.seed, size, training=3)
