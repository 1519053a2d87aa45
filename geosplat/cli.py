"""The `geosplat` command. A subcommand's module is imported only when it is chosen, so that `--help` is quick."""

import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, make_dataclass
from importlib import import_module
from pathlib import Path

import tyro

from geosplat.errors import GeosplatError
from geosplat.export import ExportOptions, Format, Reconstruction, check_export, export

SUBCOMMANDS = {
    "demo": ("geosplat.demo", "Demo", "Generate a town, train on some photos of it and score the others."),
    "export": ("geosplat.cli", "Export", "Write a run as a splat, 3D Tiles, a map, a point cloud or a dataset."),
}
"""Each name's module, its dataclass of options with a `main()` method, and a summary."""
_INTERRUPTED_STATUS = 130


@dataclass(frozen=True)
class Export:
    """Write a trained run in a format for maps or viewers."""

    format: tyro.conf.Positional[Format]
    """A splat (ply, spz, 3dtiles), an orthophoto, a surface model, coloured points, or a nerfstudio dataset."""
    load_config: Path
    """The config.yml in the run's folder."""
    output: Path
    """The file to write; for 3dtiles and dataset, a new folder."""
    options: tyro.conf.OmitArgPrefixes[ExportOptions] = field(default_factory=ExportOptions)

    def main(self) -> None:
        check_export(self.format, self.output, self.options)
        export(load_reconstruction(self.load_config), self.format, self.output, self.options)


def load_reconstruction(config_path: Path) -> Reconstruction:
    """The result of a run of either method."""
    import torch

    from geosplat.host.config import load_run

    pipeline = load_run(config_path)
    with torch.no_grad():
        gaussians, origins = pipeline.model.gaussians(), pipeline.model.origins()
    if scene := pipeline.datamanager.train_dataparser_outputs.metadata.get("scene"):
        return Reconstruction(gaussians, origins, scene.frame, scene)
    capture = pipeline.datamanager.capture()
    return Reconstruction(gaussians, origins, capture.frame, views=capture.views)


def main(arguments: Sequence[str] | None = None) -> None:
    run_subcommand("geosplat", "Georeferenced splats from few pictures.", SUBCOMMANDS, arguments)


def run_subcommand(
    program: str, description: str, subcommands: dict[str, tuple[str, str, str]], arguments: Sequence[str] | None
) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    summaries: dict[str, Callable[..., object]] = {
        name: make_dataclass(name, [], namespace={"__doc__": summary}) for name, (*_, summary) in subcommands.items()
    }
    chosen = tyro.extras.subcommand_cli_from_dict(summaries, prog=program, description=description, args=arguments[:1])
    name = type(chosen).__name__
    module, options, _ = subcommands[name]
    # nerfstudio's use of deprecated PyTorch calls is nothing that a user can act on.
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"(nerfstudio|torch\.jit)\.")
    try:
        tyro.cli(getattr(import_module(module), options), prog=f"{program} {name}", args=arguments[1:]).main()
    except GeosplatError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_STATUS)
