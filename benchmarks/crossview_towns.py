"""Score weights on generated towns that they have not seen, and repeat the paper's ablation.

    crossview towns --output test --first-seed 1000 --count 8 --streets 2 --size 128 --tile-pixel-m 1
    python -m benchmarks.crossview_towns test [--weights W] [--ablate-on TRAINING_SCENES]

No DSM is given. Every figure is the mean PSNR of the held-out views, and each branch stands before the same backdrop.
"Bare" figures have the photos' mean colour in its place.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tyro

from crossview_ns.config import RampSchedulerConfig, crossview_splatter
from crossview_ns.examples import ManyScenes
from crossview_ns.inputs import SceneInput
from crossview_ns.learner import Learner
from crossview_ns.network.model import CrossViewNetwork
from crossview_ns.options import UNTRAINED, ExampleOptions, LossWeights, SplatterOptions
from crossview_ns.parts import BRANCHES, Part
from crossview_ns.prediction import predict
from crossview_ns.splatter import Splatter
from dataparsers.street import SceneSequence, StreetOptions, find_scenes
from geosplat.metrics import psnr, to_8_bits
from geosplat.render import render
from geosplat.street_scene import StreetScene

READING = StreetOptions(use_dsm=False, tile_size_m=126, tile_pixel_m=1)
ALL = LossWeights(perceptual=0)
ROWS = {
    "camera + depth + colour": (False, replace(ALL, consistency=0, sky_depth=0, sky_opacity=0)),
    "+ consistency": (False, replace(ALL, sky_depth=0, sky_opacity=0)),
    "+ sky": (False, ALL),
    "with the tile: combined colour": (True, replace(ALL, ground_colour=0, satellite_colour=0)),
    "+ ground colour": (True, replace(ALL, satellite_colour=0)),
    "+ satellite colour (everything)": (True, ALL),
}
"""Whether each row has the tile, and its losses."""


@torch.no_grad()
def scores(network: CrossViewNetwork, tests: list[tuple[StreetScene, SceneInput]], bare: bool = False) -> str:
    found: dict[str, list[float]] = {}
    for scene, encoded in tests:
        prediction = predict(network, encoded)
        combined = prediction.assembly.combined
        branches = {name: combined[prediction.parts != hidden] for name, hidden in BRANCHES.items()}
        shown = branches | {"combined": combined} if encoded.tile else {"ground": combined}
        if bare:
            solid = prediction.parts != Part.BACKDROP
            shown |= {"bare ground": combined[prediction.parts == Part.GROUND], "bare combined": combined[solid]}
        for name, gaussians in shown.items():
            for view in scene.held_out:
                rgb = render(gaussians, view.camera, background=encoded.photos.rgb.mean(dim=(0, 2, 3))).rgb
                found.setdefault(name, []).append(psnr(view.rgb, to_8_bits(rgb)))
    return ", ".join(f"{name} {np.mean(values):.2f} dB" for name, values in found.items())


def train(learner: Learner, steps: int) -> None:
    muon = crossview_splatter.config.optimizers["new_layers"]["optimizer"]
    optimiser = muon.setup(learner.parameters())
    schedule = RampSchedulerConfig(max_steps=steps).setup().get_scheduler(optimiser, muon.lr)
    for step in range(steps):
        optimiser.zero_grad()
        sum(learner(step).values()).backward()
        torch.nn.utils.clip_grad_norm_(learner.parameters(), muon.max_norm)
        optimiser.step()
        schedule.step()


def main(
    test: tyro.conf.Positional[Path], weights: str = UNTRAINED, ablate_on: Path | None = None, steps: int = 300
) -> None:
    """With `ablate_on`, each row starts untrained and takes `steps` steps on those scenes."""
    torch.manual_seed(0)
    splatter = Splatter(SplatterOptions(weights), "cpu")
    untrained = CrossViewNetwork(splatter.network.size)

    def scenes(folder: Path, use_tile: bool) -> SceneSequence:
        return SceneSequence(tuple(find_scenes(folder)), replace(READING, use_tile=use_tile))

    def encoded(use_tile: bool) -> list[tuple[StreetScene, SceneInput]]:
        return [(scene, splatter.encode(splatter.priors(scene))) for scene in scenes(test, use_tile)]

    tests = {True: encoded(True)}
    if not ablate_on:
        for name, network in (("untrained", untrained), ("trained", splatter.network)):
            print(f"{name}: {scores(network, tests[True], bare=True)}", flush=True)
    else:
        tests[False] = encoded(False)
        options = ExampleOptions(most_photos=3, per_scene=1)
        examples = {tile: ManyScenes(splatter, options, scenes(ablate_on, tile), 0) for tile in tests}
        for name, (tile, losses) in ROWS.items():
            splatter.network.load_state_dict(untrained.state_dict())
            train(Learner(examples[tile], losses, 0), steps)
            print(f"{name}: {scores(splatter.network, tests[tile])}", flush=True)
    print(f"{time.process_time():.0f} CPU-seconds")


if __name__ == "__main__":
    tyro.cli(main)
