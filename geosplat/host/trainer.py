"""The one trainer: starts or resumes a splat, steps it, and leaves a good checkpoint however it ends."""

import shlex
import signal
import time
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from nerfstudio.engine.callbacks import TrainingCallbackLocation
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils import writer
from nerfstudio.utils.misc import step_check
from nerfstudio.utils.writer import EventName
from nerfstudio.viewer.viewer import Viewer
from torch import Tensor

from geosplat.errors import GeosplatError, InputError
from geosplat.host import checkpoints
from geosplat.host.optimisers import DecaySchedulerConfig
from geosplat.host.pipeline import SplatPipeline
from geosplat.host.process import deferred_signals
from geosplat.host.reporting import save_journal, save_report
from geosplat.host.viewer import prepare_viser
from geosplat.progress import Stage, recorded, say
from geosplat.report.journal import SETTING_UP, earlier_stages

if TYPE_CHECKING:
    from geosplat.host.config import SplatTrainerConfig

PROGRESS_INTERVAL_S = 5.0


class SplatTrainer(Trainer):
    config: "SplatTrainerConfig"
    pipeline: SplatPipeline

    def __init__(self, config: "SplatTrainerConfig", local_rank: int = 0, world_size: int = 1) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*GradScaler", FutureWarning)
            super().__init__(config, local_rank, world_size)
        self.stop_training = False
        self.held_out_scores: dict[str, float] = {}
        """Mean PSNR and SSIM at the latest step that scored all held-out views."""
        self.journal = Stage("Run")
        """What this run, and those that it resumes, have said."""
        self.steps_done = 0
        self._resumed: dict[str, Any] | None = None
        self._saved_step: int | None = None

    # Setting up

    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        prepare_viser()
        checkpoint = self.config.load_checkpoint
        try:
            with recorded(self.journal), recorded(Stage("Resuming" if checkpoint else SETTING_UP)):
                if checkpoint:
                    self.journal.events[:0] = earlier_stages(checkpoint.parent.parent)
                super().setup(test_mode)
        except KeyboardInterrupt:
            # nerfstudio would print a traceback and report success.
            say("Interrupted before training began.")
            raise SystemExit(128 + signal.SIGINT) from None
        if isinstance(self.viewer_state, Viewer):
            say(self.viewer_state.viewer_info[0])

    def setup_optimizers(self) -> Optimizers:
        """Give the model its Gaussians, and then make optimisers for them."""
        if self.config.max_num_iterations is None:
            self.config.max_num_iterations = self.config.steps_per_photo * len(self.pipeline.datamanager.train_dataset)
        if self.config.load_checkpoint is None:
            self.pipeline.model.start_from(self.pipeline.datamanager.capture())
        else:
            self._resumed = checkpoints.read(self.config.load_checkpoint)
            self.steps_done = self._start_step = self._resumed["step"] + 1
            if self._start_step >= self.config.max_num_iterations:
                raise InputError(
                    f"{self.config.load_checkpoint} has already had {self._start_step} steps. "
                    "To train it further, set --max-num-iterations above that."
                )
            self.pipeline.load_pipeline(self._resumed["pipeline"], self._resumed["step"])
        groups = {name: dict(group) for name, group in self.config.optimizers.items()}
        for group in groups.values():
            if isinstance(decay := group["scheduler"], DecaySchedulerConfig) and decay.max_steps is None:
                group["scheduler"] = replace(decay, max_steps=self.config.max_num_iterations)
        return Optimizers(groups, self.pipeline.get_param_groups())

    def _load_checkpoint(self) -> None:
        """Restore what remains of a resumed run, now that there are optimisers."""
        state, self._resumed = self._resumed, None
        if state is None:
            return
        self.optimizers.load_optimizers(state["optimizers"])
        if self.config.load_scheduler:
            self.optimizers.load_schedulers(state["schedulers"])
        self.grad_scaler.load_state_dict(state["scalers"])
        say(f"Resuming from {self.config.load_checkpoint}")

    # Training

    def train(self) -> None:
        """Train until `max_num_iterations` steps have been done in all. A signal ends the process once it is safe."""
        self.pipeline.datamanager.train_dataparser_outputs.save_dataparser_transform(
            self.base_dir / "dataparser_transforms.json"
        )
        self._init_viewer_state()
        with deferred_signals() as signals:
            try:
                with recorded(self.journal), recorded(Stage("Training")):
                    self._run_steps(signals)
                    self.save_checkpoint(self.step)
                save_report(self)
            finally:
                self._write_logs(close=True)
                if signals or self.config.viewer.quit_on_train_completion:
                    self._stop_viewer()
        if signals:
            say(f"Stopped and saved. To go on, repeat the command with --load-dir {shlex.quote(str(self.base_dir))}")
            raise SystemExit(128 + signals[0])
        self._after_train()

    def _run_steps(self, signals: list[int]) -> None:
        total = self.config.max_num_iterations
        assert total is not None, "setup settles the run's length"
        say(f"Training {self.pipeline.model.num_points:,} Gaussians on the {self.device.upper()} ...")
        self.pipeline.train()
        started = reported = time.perf_counter()
        for step in range(self._start_step, total):
            while self.training_state == "paused" and not (signals or self.stop_training):
                time.sleep(0.01)
            last = step == total - 1
            logged = last or step_check(step, self.config.logging.steps_per_log, run_at_zero=True)
            with self.train_lock:
                loss = self._run_step(step, logged)
            now = time.perf_counter()
            if last or step == self._start_step or now - reported > PROGRESS_INTERVAL_S:
                reported = now
                say(f"Step {step + 1} of {total}: loss {loss.item():.4f}, {now - started:.1f} s")
            self._serve_viewer(step)
            self._evaluate(step, last)
            if step_check(step, self.config.steps_per_save) and not last:
                try:
                    self.save_checkpoint(step)
                except GeosplatError as error:
                    say(f"{error} Training goes on, and will try again.")
            if logged:
                self._write_logs()
            if signals or self.stop_training:
                return

    def _run_step(self, step: int, logged: bool) -> Tensor:
        start = time.perf_counter()
        self.pipeline.wants_training_metrics = logged
        self._run_callbacks(step, TrainingCallbackLocation.BEFORE_TRAIN_ITERATION)
        loss, losses, scores = self.train_iteration(step)
        self._run_callbacks(step, TrainingCallbackLocation.AFTER_TRAIN_ITERATION)
        self.step, self.steps_done = step, step + 1
        self.pipeline.model.display.forget()
        # Densifying replaces parameters inside the optimisers, but not in the lists by which gradients are clipped.
        for name, optimiser in self.optimizers.optimizers.items():
            self.optimizers.parameters[name] = [one for group in optimiser.param_groups for one in group["params"]]
        if logged:
            duration = time.perf_counter() - start
            writer.put_time(EventName.ITER_TRAIN_TIME, duration, step, update_eta=True)
            # The viewer paces itself by this rate, and the first step may have compiled kernels.
            if step > self._start_step:
                rays = self.pipeline.datamanager.get_train_rays_per_batch()
                writer.put_time(EventName.TRAIN_RAYS_PER_SEC, rays / duration, step)
            writer.put_scalar("Train Loss", loss.item(), step)
            writer.put_dict("Train Loss Dict", {name: term.detach() for name, term in losses.items()}, step)
            writer.put_dict("Train Metrics Dict", scores, step)
        return loss

    def _run_callbacks(self, step: int, location: TrainingCallbackLocation) -> None:
        for callback in self.callbacks:
            callback.run_callback_at_location(step, location=location)

    def _evaluate(self, step: int, last: bool) -> None:
        def is_due(interval: int) -> bool:
            return interval > 0 and (last or step_check(step, interval))

        if not self.pipeline.datamanager.eval_dataset:
            return
        if is_due(self.config.steps_per_eval_image):
            with self.train_lock:
                scores, images = self.pipeline.get_eval_image_metrics_and_images(step)
            writer.put_dict("Eval Images Metrics", scores, step)
            for name, image in images.items():
                writer.put_image(f"Eval Images/{name}", image, step)
        if is_due(self.config.steps_per_eval_all_images):
            with self.train_lock:
                scores = self.held_out_scores = self.pipeline.get_average_eval_image_metrics(step)
            writer.put_dict("Eval Images Metrics Dict (all images)", scores, step)
            say(f"Held-out views: PSNR {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.3f}")

    def _after_train(self) -> None:
        self.training_state = "completed"
        self._run_callbacks(self.step, TrainingCallbackLocation.AFTER_TRAIN)
        say(f"Done. To see it: ns-viewer --load-config {shlex.quote(str(self.base_dir / 'config.yml'))}")
        if not self.config.viewer.quit_on_train_completion:
            with suppress(KeyboardInterrupt):
                self._train_complete_viewer()
            self._stop_viewer()

    # The viewer

    def _serve_viewer(self, step: int) -> None:
        self._update_viewer_state(step)
        if isinstance(self.viewer_state, Viewer) and self.viewer_state.render_statemachines:
            # The lock is not fair: without a pause, the next step would take it before a waiting frame wakes.
            time.sleep(0.001)

    def _stop_viewer(self) -> None:
        """Let frames finish, since a thread that is inside PyTorch when the interpreter exits aborts the process."""
        if isinstance(self.viewer_state, Viewer):
            self.viewer_state.ready = False
            for thread in list(self.viewer_state.render_statemachines.values()):
                thread.running = False
                thread.join()

    # Files

    def save_checkpoint(self, step: int) -> None:
        if step == self._saved_step:
            return
        state = {
            "step": step,
            "pipeline": self.pipeline.state_dict(),
            "optimizers": {name: optimiser.state_dict() for name, optimiser in self.optimizers.optimizers.items()},
            "schedulers": {name: scheduler.state_dict() for name, scheduler in self.optimizers.schedulers.items()},
            "scalers": self.grad_scaler.state_dict(),
        }
        checkpoints.write(self.checkpoint_dir, state, keep_others=not self.config.save_only_latest_checkpoint)
        self._saved_step = step
        save_journal(self)

    def _write_logs(self, close: bool = False) -> None:
        """nerfstudio itself never flushes TensorBoard's file, and would log this process's next run into it too."""
        try:
            writer.write_out_storage()
            while close and writer.EVENT_WRITERS:
                if isinstance(log := writer.EVENT_WRITERS.pop(), writer.TensorboardWriter):
                    log.tb_writer.close()
        except OSError as error:
            say(f"Cannot write the logs in {self.base_dir}: {error}. Going on without them.")
            writer.EVENT_WRITERS.clear()
