"""What a viewer's frame and a report cost, and how the viewer answers during training.

python -m benchmarks.viewer_report RUN/config.yml
"""

import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import torch
import yaml
from nerfstudio.viewer_legacy.server.viewer_utils import SetTrace
from websockets.sync.client import connect

from geosplat.host.dataparser import to_nerfstudio
from geosplat.host.reporting import save_report
from geosplat.render import render

DRAG_S = 8.0


def cpu_ms(work, repeats=9):
    durations = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        durations.append(time.process_time() - start)
    return 1000 * statistics.median(durations)


@torch.no_grad()
def time_frames(pipeline):
    """In a thread of its own and under a tracer, as the viewer draws."""

    def tracer(*_):
        return tracer

    model, camera = pipeline.model, pipeline.datamanager.view(0).camera.resized(1024, 768)
    model.set_background(torch.zeros(3))
    gaussians, cameras = model.gaussians(), to_nerfstudio([camera])
    print(f"{len(gaussians):,} Gaussians. In CPU time: building them {cpu_ms(model.gaussians):.0f} ms")
    print(f"render {cpu_ms(lambda: render(gaussians, camera)):.0f} ms")
    with SetTrace(tracer):
        print(f"frame {cpu_ms(lambda: model.get_outputs_for_camera(cameras)):.0f} ms")


def drag(trainer):
    """Move a camera 20 times a second, as a browser would, and count the frames that come back."""
    viewer, arrivals = trainer.viewer_state, []
    try:
        with connect(f"ws://127.0.0.1:{viewer.viser_server.get_port()}", max_size=None) as socket:

            def listen():
                for batch in socket:
                    if any(message["type"] == "BackgroundImageMessage" for message in msgspec.msgpack.decode(batch)):
                        arrivals.append(time.perf_counter())

            def move(east):
                pose = {"wxyz": (0, 1, 0, 0), "position": (east, 0, 8), "look_at": (east, 0, 0)}
                lens = {"fov": 0.9, "aspect": 1.5, "up_direction": (0, 1, 0)}
                socket.send(msgspec.msgpack.encode({"type": "ViewerCameraMessage", **pose, **lens}))

            threading.Thread(target=listen, daemon=True).start()
            move(0.0)
            time.sleep(DRAG_S)
            arrivals.clear()
            start, first_step = time.perf_counter(), trainer.step
            while (elapsed := time.perf_counter() - start) < DRAG_S:
                move(elapsed / 10)
                time.sleep(0.05)
            size, rate = viewer.stats_markdown.content.split()[-1], len(arrivals) / DRAG_S
            print(f"Dragging: first frame after {arrivals[0] - start:.2f} s, then {rate:.1f} a second at {size}")
            print(f"Training took {trainer.step - first_step} steps meanwhile")
    finally:
        trainer.stop_training = True


def main(config_path):
    config = yaml.load(config_path.read_text(), yaml.Loader)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        config.output_dir, config.load_dir, config.load_checkpoint = Path(folder), config_path.parent, None
        config.vis, config.max_num_iterations = "viewer", 10**6
        config.save_config()
        trainer = config.setup()
        trainer.setup()
        thread.submit(time_frames, trainer.pipeline).result()
        trainer.pipeline.get_average_eval_image_metrics(trainer.step)
        print(f"The first report, with its imports: {cpu_ms(lambda: save_report(trainer), 1):.0f} ms of CPU time")
        print(f"{(trainer.base_dir / 'report.html').stat().st_size / 1e6:.1f} MB")
        dragging = thread.submit(drag, trainer)
        trainer.train()
        dragging.result()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
