"""Every GPU check and timing: parity with the CPU, both methods end to end, and stock Splatfacto beside them."""

import sys
import tempfile
from pathlib import Path

import tyro

from benchmarks.commands import cells, run, score_run
from benchmarks.speed import SEED, flight, show
from geosplat import synthetic
from geosplat.render import usable_device

# Trains as ns-train does, and prints the peak of GPU memory after each stage.
_TRAIN = """
import atexit, contextlib, torch
from geosplat import progress

def peak(label):
    print(f"GPU memory, {label}: {torch.cuda.max_memory_reserved() / 1e9:.2f} GB", flush=True)
    torch.cuda.reset_peak_memory_stats()

@contextlib.contextmanager
def measured(title, stage=progress.stage):
    with stage(title):
        yield
    peak(title)

progress.stage = measured
atexit.register(peak, "training")
from nerfstudio.scripts.train import entrypoint
entrypoint()
"""


def main(output: Path = Path("outputs/cuda")) -> None:
    """
    Args:
        output: Where the scenes and runs are kept.
    """
    if usable_device("cuda") != "cuda":
        sys.exit("This needs a GPU, and nvcc on PATH to build gsplat.")
    tests = Path(__file__).parents[1] / "tests"
    print(run("pytest", "-q", tests / "render", tests / "test_rows.py").output)
    output.mkdir(parents=True, exist_ok=True)
    aerial, street = flight(output), output / "street"
    if not street.exists():
        synthetic.write_street_scene(synthetic.generate_town(SEED), street, size=518, training=3)
    stock = ["--max-num-iterations", 7000, "--vis", "tensorboard", "aerial-data"]
    for method, data, options in (
        ("geoprop-gs", aerial, ["--machine.device-type", "cpu"]),
        ("geoprop-gs", aerial, []),
        ("crossview-splatter", street, []),
        ("splatfacto", aerial, stock),
    ):
        folder = Path(tempfile.mkdtemp(dir=output))
        finished = run("python", "-c", _TRAIN, method, "--data", data, "--output-dir", folder, *options)
        show(" ".join(map(str, [method, *options])), finished)
        print(*(line for line in finished.output.splitlines() if line.startswith("GPU memory")), sep="\n")
        if method != "splatfacto":
            print(f"PSNR, SSIM and LPIPS: {cells(score_run(next(folder.rglob('config.yml'))))}")


if __name__ == "__main__":
    tyro.cli(main)
