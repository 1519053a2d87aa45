"""Each CPU kernel's time beside its floor, and a viewer's frame. `NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=` is AVX2.

The floor is the longer of two times: the kernel's vector operations at the rate that this processor sustains for
multiply-adds, and its bytes at the rate of a plain copy. Both rates are measured here, on all threads.
"""

import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from numba import njit, prange

from geosplat import parallel
from geosplat.camera import Camera
from geosplat.gaussians import Gaussians
from geosplat.lanes import lane, spread, totals
from geosplat.render import photometric_loss, render
from geosplat.render.cpu import backend
from geosplat.rows import RowAdam, take_rows

ROUNDS = 20


def fastest_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


@njit(parallel=True)
def multiply_add(turns: int, results: np.ndarray) -> None:
    for worker in prange(len(results)):
        results[worker] = _chains(turns, results[worker])


@parallel.routine
def _chains(turns: int, seed: float) -> float:
    k = spread(seed * 1e-9 + 0.5)
    a, b, c, d, e, f = k + 1.0, k + 2.0, k + 3.0, k + 4.0, k + 5.0, k + 6.0
    for _ in range(turns):
        a, b, c, d, e, f = a * k + k, b * k + k, c * k + k, d * k + k, e * k + k, f * k + k
    return lane(totals(a + b + c + d + e + f), 0)


def ground_scene(count: int, width: int, height: int) -> tuple[Gaussians, Camera]:
    """Rough ground that fills the view, with Gaussians as far apart as they are wide, as training leaves them."""
    camera = Camera.looking_at(np.zeros(3), np.array([0, -0.3, 1]), width=width, height=height, focal_px=0.8 * width)
    zoom = (count / (width * height)) ** 0.5
    grid, generator = camera.resized(round(width * zoom), round(height * zoom)), torch.Generator().manual_seed(0)
    depth = 1 + 0.01 * np.random.default_rng(0).random((grid.height, grid.width))
    means = torch.tensor(grid.unproject(grid.pixel_centres(), depth).reshape(-1, 3)).float()
    noise = [torch.randn(len(means), columns, generator=generator) for columns in (3, 4, 1, 3)]
    scales = 0.2 * noise[0] + np.log(0.65 / grid.fx)
    return Gaussians(means, scales, noise[1], 0.5 * noise[2], noise[3], torch.zeros(len(means), 0, 3)), camera


def main() -> None:
    workers, turns = parallel.worker_count(), 1_000_000
    operations_per_ms = 6 * turns * workers / fastest_ms(lambda: multiply_add(turns, np.zeros(workers)))
    source, target = torch.ones(32_000_000), torch.ones(32_000_000)
    bytes_per_ms = 2 * source.nbytes / fastest_ms(lambda: torch.neg(source, out=target))
    print(f"{operations_per_ms / 1e6:.1f} billion 16-lane operations and {bytes_per_ms / 1e6:.0f} GB a second")

    times, arguments, launch = defaultdict(lambda: defaultdict(float)), {}, parallel.launch

    def timed(function: Callable, *given: object) -> object:
        start = time.perf_counter()
        result = launch(function, *given)
        times[function.__name__][step] += 1000 * (time.perf_counter() - start)
        arguments[function.__name__] = given
        return result

    backend.launch = parallel.launch = timed
    table, camera = ground_scene(400_000, 512, 384)
    optimiser = RowAdam(table.map(torch.Tensor.requires_grad_).attributes().values(), lr=1e-7)
    rows, photo = torch.arange(len(table), dtype=torch.int32), torch.rand(384, 512, 3)
    for step in range(ROUNDS):  # noqa: B007 - `timed` reads it
        batch = table.map(lambda attribute: take_rows(attribute, rows) if attribute.numel() else attribute.detach())
        photometric_loss(render(batch, camera).rgb, photo).backward()
        optimiser.step()
        optimiser.zero_grad()
    backend.launch = parallel.launch = launch

    splats, bins = arguments["composite"][:2]
    n, entries, pixels = len(splats), len(bins.entries), camera.width * camera.height
    blocks = int(np.unpackbits(arguments["composite_backward"][2].view(np.uint8)).sum())
    # Vector operations, counted from the source, and bytes read and written.
    work = {
        "take": (0, 112 * n),
        "cull": (70 * n / 16, 28 * n),
        "project": (290 * n / 16, 108 * n),
        "bin_splats": (0, 96 * n + 56 * entries),
        "composite": (32 * blocks + 10 * entries, 64 * entries + 20 * pixels),
        "l1_dssim": (200 * 3 * pixels / 16, 36 * pixels),
        "composite_backward": (52 * blocks + 45 * entries, 192 * entries + 64 * n + 40 * pixels),
        "project_backward": (440 * n / 16, 236 * n),
        "adam": (9 * 14 * n / 16, 392 * n),
    }
    print(f"{n:,} Gaussians in a view of 512 x 384\n| Kernel | Time | Floor | Set by | Ratio |\n" + "| --- " * 5 + "|")
    for name, (operations, traffic) in work.items():
        spent = min(times[name].values())
        floor, cause = max((operations / operations_per_ms, "arithmetic"), (traffic / bytes_per_ms, "memory"))
        print(f"| `{name}` | {spent:.1f} ms | {floor:.2f} ms | {cause} | {spent / floor:.1f} |")

    gaussians, camera = ground_scene(500_000, 960, 540)
    print(
        f"A frame of 960 x 540 with 500,000 Gaussians in view: {fastest_ms(lambda: render(gaussians, camera)):.0f} ms"
    )


if __name__ == "__main__":
    main()
