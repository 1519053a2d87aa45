"""What a monocular prior gives where photos barely overlap, and what it costs.

Stereo measures the demo town, and each prior completes the depth. Errors are over the pixels that stereo left, in
parallax: about pixels' sizes of height. The network is Depth Anything V2 Small at full size with random weights.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import tyro

from geosplat.camera import Camera
from geosplat.capture import Capture, View
from geosplat.depth.completion import complete_depth
from geosplat.depth.monocular import DepthPrior, load_depth_prior
from geosplat.depth.parallax import disparity_from_depth
from geosplat.depth.relief import Relief
from geosplat.depth.stereo import measure_depth
from geosplat.synthetic import generate_town, photograph, survey
from geosplat.synthetic.flight import SurveyKind

_TIMING = """
import sys, time, numpy, torch, torchvision
start, cpu = time.perf_counter(), time.process_time()
from geosplat.depth.monocular import load_depth_prior
prior = load_depth_prior(sys.argv[1], "cpu")
loaded = time.process_time()
for rgb in numpy.random.default_rng(0).integers(256, size=(3, 384, 512, 3), dtype="uint8"):
    prior.predict(rgb)
print(f"Imports and loading {loaded - cpu:.1f} CPU-s, three views {time.process_time() - loaded:.1f} CPU-s, "
      f"together {time.perf_counter() - start:.1f} s on {torch.get_num_threads()} threads")
"""


def spoilt_truth(camera: Camera, depth: np.ndarray, warp: float, seed: int, inverse: bool = True) -> DepthPrior:
    """The true depth under a random scale and shift, a smooth warp and noise.

    The warp's standard deviation is `warp` times 5% of the typical depth, and the noise's is 0.3% of it.
    """
    random = np.random.default_rng(seed)
    truth = disparity_from_depth(camera, depth) if inverse else np.minimum(depth, 10 * np.median(depth))
    bend = cv2.resize(random.normal(size=(3, 4)), depth.shape[::-1], interpolation=cv2.INTER_CUBIC)
    faults = 0.05 * warp * bend / bend.std() + 0.003 * random.normal(size=depth.shape)
    prediction = random.uniform(5, 500) * (truth / np.abs(np.median(truth)) + faults) + random.uniform(-100, 100)
    return _fixed(prediction, inverse)


def _fixed(prediction: np.ndarray, inverse: bool) -> DepthPrior:
    return DepthPrior("fixed", inverse, lambda rgb: prediction.astype(np.float32))


def save_random_network(folder: Path) -> None:
    import torch
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, DPTImageProcessor

    torch.manual_seed(0)
    network = DepthAnythingForDepthEstimation(DepthAnythingConfig())
    network.head.conv3.weight.data.abs_()  # Or the last ReLU may leave nothing but zeros.
    network.save_pretrained(folder)
    size = {"height": 518, "width": 518}
    DPTImageProcessor(size=size, keep_aspect_ratio=True, ensure_multiple_of=14).save_pretrained(folder)


def main(overlap: float = 0.2, kind: SurveyKind = "nadir", towns: int = 3) -> None:
    rows: dict[str, list[tuple[float, ...]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        save_random_network(Path(folder))
        subprocess.run([sys.executable, "-c", _TIMING, folder], check=True)
        network = load_depth_prior(folder, "cpu")
        assert network is not None
        for seed in range(towns):
            town = generate_town(seed)
            cameras = survey(town, kind, overlap, held_out=0).training
            photos = [photograph(town, camera) for camera in cameras]
            views = tuple(View(str(index), camera, photos[index].rgb) for index, camera in enumerate(cameras))
            relief = Relief.of(Capture(views))
            for index, measured in enumerate(measure_depth(views, relief)):
                frame, photo = relief.frame(cameras[index]), photos[index]
                priors: dict[str, DepthPrior | None] = {"none": None}
                for warp in (0.2, 0.5, 1.0):
                    priors[f"truth, warp {warp}"] = spoilt_truth(frame.camera, photo.depth, warp, 3 * seed + index)
                output = network.predict(photo.rgb)
                priors["random network"] = _fixed(output, network.inverse)
                for label, prior in priors.items():
                    start = time.process_time()
                    result = complete_depth(photo.rgb, frame, measured, prior, samples=relief.samples(frame))
                    seconds = time.process_time() - start
                    error = frame.parallax(result.depth) - frame.parallax(np.minimum(photo.depth, frame.far))
                    error = np.abs(error[np.isnan(measured)])
                    rows.setdefault(label, []).append((result.prior_kept, error.mean(), np.mean(error > 5), seconds))
    print(f"{'prior':16} {'kept':>6} {'mean error':>11} {'over 5':>7} {'CPU-s a view':>13}")
    for label, results in rows.items():
        kept, mean, large, costs = np.array(results).T
        row = f"{kept.sum():4.0f}/{len(kept)} {mean.mean():11.2f} {large.mean():7.1%} {np.median(costs):13.2f}"
        print(f"{label:16} {row}")


if __name__ == "__main__":
    tyro.cli(main)
