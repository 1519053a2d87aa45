"""Time and memory of everything that a user calls, through the real commands, on generated towns."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import tyro
from PIL import Image

from benchmarks.commands import Finished, run, train
from benchmarks.depth_prior import save_random_network
from geosplat import synthetic
from geosplat.synthetic.geotags import geotags

Part = Literal["start", "tools", "photos", "pixels", "bare", "street"]
SEED = 21


def show(label: str, finished: Finished) -> None:
    """A row, with the stages that the command reported."""
    stages = [f"{name} {seconds}" for name, seconds in re.findall(r"(.+): done in ([\d.]+) s", finished.output)]
    steps = re.findall(r"Step (\d+) of .*, ([\d.]+) s", finished.output)
    if len(steps) > 1:
        (first, began), (last, ended) = ((int(step), float(seconds)) for step, seconds in (steps[0], steps[-1]))
        stages += [f"{last} steps of {1000 * (ended - began) / (last - first):.0f} ms"]
    stages += re.findall(r"Training (\S+ Gaussians)", finished.output)
    print(f"| {label} | {finished.seconds:.1f} s | {finished.peak_gb:.2f} GB | {'; '.join(stages)} |", flush=True)


def flight(scratch: Path, photos: int = 3, width: int = 512, kind: str = "nadir") -> Path:
    folder = scratch / f"{kind}-{photos}-{width}"
    if not folder.exists():
        town = synthetic.generate_town(SEED)
        synthetic.write_dataset(town, synthetic.survey(town, kind, 0.7, (width, width * 3 // 4), photos, 2), folder)
    return folder


def start(scratch: Path) -> None:
    data, cache = flight(scratch), {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=scratch)}
    show("3 photos, 512 px, compiling the kernels", train(data, scratch, env=cache)[1])
    show("3 photos, 512 px", train(data, scratch, env=cache)[1])
    save_random_network(scratch / "depth")
    options = ("--pipeline.model.depth-model", scratch / "depth")
    show("3 photos, 512 px, with a full-size depth model", train(data, scratch, *options, env=cache)[1])
    show("3 oblique photos, 512 px", train(flight(scratch, kind="oblique"), scratch, env=cache)[1])


def tools(scratch: Path) -> None:
    config = train(flight(scratch), scratch)[0]
    loaded, out = ("--load-config", config), config.parent
    show("`ns-eval`, 2 views", run("ns-eval", *loaded, "--output-path", out / "scores.json"))
    show("`ns-render dataset`, 2 views", run("ns-render", "dataset", *loaded, "--output-path", out / "renders"))
    show("`ns-export gaussian-splat`", run("ns-export", "gaussian-splat", *loaded, "--output-dir", out / "stock"))
    names = {"ply": "a.ply", "spz": "a.spz", "3dtiles": "tiles", "ortho": "o.tif", "dsm": "d.tif", "laz": "a.laz"}
    for kind, name in (names | {"dataset": "dataset"}).items():
        show(f"`geosplat export {kind}`", run("geosplat", "export", kind, *loaded, "--output", out / name))


def photos(scratch: Path, counts: tuple[int, ...] = (3, 10, 30, 100), width: int = 256) -> None:
    for count in counts:
        show(f"{count} photos, {width} px", train(flight(scratch, count, width), scratch)[1])


def pixels(scratch: Path) -> None:
    for width in (324, 1024):
        show(f"3 photos, {width} px", train(flight(scratch, width=width), scratch)[1])


def bare(scratch: Path) -> None:
    """The photos are drawn at 1,300 px and enlarged, as the ray caster would take minutes for each."""
    town, folder = synthetic.generate_town(SEED), scratch / "bare"
    folder.mkdir(exist_ok=True)
    for index, camera in enumerate(synthetic.survey(town, size=(5200, 3900), held_out=0).training):
        if not (path := folder / f"{index}.jpg").exists():
            photo = Image.fromarray(synthetic.photograph(town, camera.resized(1300, 975)).rgb)
            photo.resize((5200, 3900), Image.Resampling.LANCZOS).save(path, quality=92, **geotags(camera, town.origin))
    show("3 bare photos, 20 megapixels", train(folder, scratch)[1])


def street(scratch: Path) -> None:
    for count in (3, 30):
        if not (folder := scratch / f"street-{count}").exists():
            synthetic.write_street_scene(synthetic.generate_town(SEED), folder, size=518, training=count, held_out=2)
        splat = ("crossview", "splat", folder, "--output")
        show(f"`crossview splat`, {count} photos", run(*splat, Path(tempfile.mkdtemp(dir=scratch)) / "a.ply"))
        config, finished = train(folder, scratch, "--max-num-iterations", 20, method="crossview-splatter")
        show(f"`crossview-splatter`, {count} photos", finished)
        weights = ("--weights", config.parent / "weights.safetensors")
        show("`crossview splat` with its weights", run(*splat, config.parent / "a.ply", *weights))


def main(
    parts: tuple[Part, ...] = ("start", "tools", "photos", "pixels", "bare", "street"),
    output: Path = Path("outputs/speed"),
) -> None:
    """
    Args:
        parts: What to time.
        output: Where the scenes, which are reused, and the runs are kept.
    """
    output.mkdir(parents=True, exist_ok=True)
    known: dict[str, Callable[[Path], None]] = {f.__name__: f for f in (start, tools, photos, pixels, bare, street)}
    print("| Job | Time | Peak memory | Stages, in seconds |\n" + "| --- " * 4 + "|")
    for part in parts:
        known[part](output.resolve())


if __name__ == "__main__":
    tyro.cli(main)
