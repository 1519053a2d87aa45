"""The config of a run, and the folder that it makes."""

import shutil
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, cast

import yaml
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, ViewerConfig
from nerfstudio.engine.trainer import TrainerConfig
from tyro.conf import Suppress

from geosplat.errors import InputError
from geosplat.files import written_whole
from geosplat.host import checkpoints, viewer
from geosplat.host.dataparser import PreparedDataParserConfig
from geosplat.host.pipeline import SplatPipeline, SplatPipelineConfig
from geosplat.host.process import flag_value, report_errors_plainly
from geosplat.host.trainer import SplatTrainer
from geosplat.progress import say
from geosplat.render import usable_device

CONFIG_FILE = "config.yml"
SCENE_FOLDER = "scene"

# Every `ns-*` command imports this module, so our parsers' errors read well under other methods too.
report_errors_plainly()


class _Dumper(yaml.Dumper):
    """Names every path `pathlib.Path`. Its concrete class lies in a module that other Python versions lack."""


_Dumper.add_multi_representer(
    Path,
    lambda dumper, path: dumper.represent_sequence("tag:yaml.org,2002:python/object/apply:pathlib.Path", [str(path)]),
)


@dataclass
class SplatTrainerConfig(TrainerConfig):
    """How a splat is trained, logged and saved."""

    _target: type = field(default_factory=lambda: SplatTrainer)
    pipeline: SplatPipelineConfig = field(default_factory=SplatPipelineConfig)
    """The photos and the model."""
    viewer: ViewerConfig = field(
        default_factory=lambda: ViewerConfig(websocket_host=viewer.LOOPBACK, quit_on_train_completion=True)
    )
    """The viewer that runs during training."""
    logging: LoggingConfig = field(
        default_factory=lambda: LoggingConfig(local_writer=LocalWriterConfig(enable=False), profiler="none")
    )
    """What is logged, and how often."""
    vis: Literal[
        "viewer", "wandb", "tensorboard", "comet", "viewer+wandb", "viewer+tensorboard", "viewer+comet", "viewer_legacy"
    ] = "viewer+tensorboard"
    """Where to show training."""
    max_num_iterations: int | None = None  # type: ignore[assignment]
    """Steps in all, counting those of a resumed run. By default, --steps-per-photo decides."""
    steps_per_photo: int = 30
    """Steps for each training photo, unless --max-num-iterations is given."""
    steps_per_eval_all_images: int = 5000
    """Steps between scores of all held-out views, which the last step gets too; 0 for none."""
    load_dir: Path | None = None
    """A run's folder, or its checkpoint folder, to resume from."""

    steps_per_eval_batch: Suppress[int] = 0
    prompt: Suppress[str | None] = None
    run_dir: Suppress[Path | None] = None
    """The run's folder, once it exists."""
    run_id: Suppress[str] = ""
    """Tells a copy of this run from any other run."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "viewer" and self.run_id:
            # This is `ns-viewer`, replacing the saved settings with its own.
            value = viewer.on_loopback(value)
            viewer.prepare_viser()
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Follow a run that has been moved or copied. nerfstudio does not tell us which file it has loaded."""
        vars(self).update(state)
        named = flag_value("--load-config") if self.run_id else None
        if named and Path(named).is_file() and self.run_id.encode() in Path(named).read_bytes():
            self._follow(Path(named))

    def _follow(self, config_path: Path) -> "SplatTrainerConfig":
        folder = config_path.resolve().parent
        if (folder / self.relative_model_dir).is_dir():
            self._place_at(folder)
        return self

    def _place_at(self, folder: Path) -> None:
        self.run_dir = self.pipeline.datamanager.run_dir = folder
        if isinstance(parser := self.pipeline.datamanager.dataparser, PreparedDataParserConfig):
            parser.scene_dir = folder / SCENE_FOLDER

    def get_base_dir(self) -> Path:
        return self.run_dir or super().get_base_dir()

    def setup(self, **kwargs: Any) -> SplatTrainer:
        """Make the trainer, and first the run's folder if `ns-train` has not, or if another run has used it."""
        saved = checkpoints.in_folder(self.get_checkpoint_dir()).values() if self.run_dir else ()
        if self.run_dir is None or (saved and self.load_checkpoint not in saved):
            self.save_config()
        return super().setup(**kwargs)

    def print_to_terminal(self) -> None:
        """Print nothing: the whole config would scroll away all else, and it is in `config.yml`."""

    def save_config(self) -> None:
        """Check the options, settle the device and every path, and make the run's folder."""
        self.check_devices()
        if self.run_id:
            say("Starting a new run with the options in --load-config; other flags are ignored. --load-dir resumes.")
            self.run_dir, self.timestamp = None, TrainerConfig.timestamp
        self.set_timestamp()
        self.machine.device_type = "cuda" if usable_device(self.machine.device_type) == "cuda" else "cpu"
        if isinstance(parser := self.pipeline.datamanager.dataparser, PreparedDataParserConfig):
            parser.device_type = self.machine.device_type
        source = self._find_run_to_resume()
        self._settle_data(source)
        self.output_dir = self.output_dir.resolve()
        folder = self.get_base_dir().resolve()
        self.run_id = uuid.uuid4().hex
        self._place_at(folder)
        try:
            if folder != source:
                self._make_folder(folder, source)
            with written_whole(folder / CONFIG_FILE) as draft:
                draft.write_text(yaml.dump(self, Dumper=_Dumper), "utf8")
        except OSError as error:
            raise InputError(
                f"Cannot write the run to {folder}: {error}. Free some disk space, or choose another --output-dir."
            ) from error

    def check_devices(self) -> None:
        """Refuse several devices. A method that can share its work overrides this."""
        if self.machine.num_devices * self.machine.num_machines != 1:
            raise InputError(
                f"{self.method_name} fits one scene on one device, and on a CPU it uses every core. "
                "Leave out --machine.num-devices and --machine.num-machines."
            )

    def _find_run_to_resume(self) -> Path | None:
        """Reduce the `--load-*` options to `load_checkpoint`, and return the run that holds it."""
        if self.load_dir is not None:
            inner = self.load_dir / self.relative_model_dir
            self.load_checkpoint = checkpoints.find(inner if inner.is_dir() else self.load_dir, self.load_step)
        # `ns-eval` and its siblings would look for `load_step` among the new run's checkpoints.
        self.load_dir = self.load_step = None
        if self.load_checkpoint is None:
            return None
        self.load_checkpoint = self.load_checkpoint.resolve()
        if not self.load_checkpoint.is_file():
            raise InputError(f"There is no checkpoint {self.load_checkpoint}. Give --load-dir a run's folder instead.")
        source = self.load_checkpoint.parent.parent
        # Another parser would put the cameras in another frame than the saved Gaussians.
        prepared = (source / SCENE_FOLDER).is_dir()
        if prepared != isinstance(self.pipeline.datamanager.dataparser, PreparedDataParserConfig):
            raise InputError(
                f"The run {source} {'has a' if prepared else 'has no'} {SCENE_FOLDER}/ folder, so it was not trained "
                "with this parser. Resume it with its own, which its config.yml names."
            )
        return source

    def _settle_data(self, source: Path | None) -> None:
        manager = self.pipeline.datamanager
        named = self.data or manager.data
        if named is None and source is not None and source.parent.name == self.method_name:
            self.experiment_name = self.experiment_name or source.parent.parent.name
        manager.data = manager.dataparser.data = (named or manager.dataparser.data).resolve()
        # Given `data`, the viewer would save its camera paths there.
        self.data = None
        if not manager.data.exists() and not (source and (source / SCENE_FOLDER).is_dir()):
            raise InputError(f"{manager.data} does not exist. Give --data the folder that holds the scene.")

    def _make_folder(self, folder: Path, source: Path | None) -> None:
        if checkpoints.in_folder(self.get_checkpoint_dir()):
            raise InputError(
                f"{folder} already holds a trained run. Resume it with --load-dir, delete it, or change --timestamp."
            )
        scene = folder / SCENE_FOLDER
        if (
            (folder / CONFIG_FILE).exists()
            and scene.is_dir()
            and not self.pipeline.datamanager.dataparser.data.is_relative_to(scene)
        ):
            # A run that stopped early left this, perhaps from other data.
            shutil.rmtree(scene)
        if source is not None and (source / SCENE_FOLDER).is_dir():
            with written_whole(scene) as draft:
                shutil.copytree(source / SCENE_FOLDER, draft)


def load_run(config_path: Path) -> SplatPipeline:
    """The trained pipeline of a run, wherever it lies now. Reading a `config.yml` can run code: load trusted ones."""
    # This import discovers the plugins, which import this module.
    from nerfstudio.utils.eval_utils import eval_setup

    if not config_path.is_file():
        raise InputError(f"There is no file {config_path}. Give --load-config the {CONFIG_FILE} in a run's folder.")

    def follow(config: TrainerConfig) -> TrainerConfig:
        if not isinstance(config, SplatTrainerConfig):
            raise InputError(
                f"{config_path} is a run of {config.method_name}. Give one of a nerfstudio-geosplat method."
            )
        checkpoints.find(config._follow(config_path).get_checkpoint_dir())
        return config

    return cast(SplatPipeline, eval_setup(config_path, update_config_callback=follow)[1])
