"""From a trainer to its journal and its report. Neither may ever cost the checkpoint or the exit status."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING

from nerfstudio.models.base_model import ModelConfig
from nerfstudio.utils import comms

from geosplat.host.cameras import camera_from_nerfstudio
from geosplat.progress import say
from geosplat.report import journal
from geosplat.report.contents import Run, pictured

if TYPE_CHECKING:
    from geosplat.host.trainer import SplatTrainer


def save_journal(trainer: "SplatTrainer") -> None:
    try:
        if comms.is_main_process():
            journal.write(trainer.base_dir, trainer.journal)
    except OSError as error:
        say(f"Cannot write {trainer.base_dir / journal.FILE}: {error}. Going on without it.")


def save_report(trainer: "SplatTrainer") -> None:
    if not comms.is_main_process():
        return
    save_journal(trainer)
    try:
        from geosplat.report.page import write_report

        with trainer.train_lock:
            say(f"Report: {write_report(_run_of(trainer), trainer.base_dir)}")
    except Exception as error:  # Whatever went wrong, the trained scene is saved and usable.
        say(f"Cannot write the report in {trainer.base_dir} ({type(error).__name__}: {error}). The checkpoint is safe.")


def _run_of(trainer: "SplatTrainer") -> Run:
    config, pipeline = trainer.config, trainer.pipeline
    manager, model = pipeline.datamanager, pipeline.model
    held_out_count = len(manager.eval_dataset)
    scored_step, held_out = pipeline.latest_held_out
    if scored_step != trainer.step:
        held_out = pipeline.score_held_out(pictured(held_out_count))
    names = manager.photo_names("train")
    # nerfstudio's parsers get their final cameras only once their photos are loaded.
    manager.view(0)
    cameras = manager.train_dataset.cameras
    return Run(
        name=config.experiment_name or trainer.base_dir.name,
        method=str(config.method_name),
        device="GPU" if model.device.type == "cuda" else "CPU",
        steps=trainer.steps_done,
        planned_steps=config.max_num_iterations or 0,
        gaussians=model.gaussians().map(lambda attribute: attribute.detach()),
        origins=model.origins(),
        frame=manager.scene_frame(),
        names=names,
        cameras=[camera_from_nerfstudio(cameras[index : index + 1]) for index in range(len(names))],
        view=manager.view,
        journal=trainer.journal,
        held_out=held_out,
        held_out_count=held_out_count,
        scene=manager.scene,
        options=dict(_options(model.config)),
    )


def _options(config: object, prefix: str = "") -> Iterator[tuple[str, object]]:
    """By their names on the command line, without those of nerfstudio's base model."""
    stock = {option.name for option in fields(ModelConfig)}
    for name, value in vars(config).items():
        flag = prefix + name.replace("_", "-")
        if is_dataclass(value):
            yield from _options(value, f"{flag}.")
        elif name not in stock:
            yield flag, value
