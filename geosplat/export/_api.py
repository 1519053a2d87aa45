"""Checks a request, and hands it to the format's writer."""

import math
from dataclasses import dataclass, fields
from importlib import import_module
from pathlib import Path
from typing import Literal

from geosplat.errors import InputError
from geosplat.export.options import ExportOptions
from geosplat.export.reconstruction import Reconstruction
from geosplat.progress import say

Format = Literal["ply", "spz", "3dtiles", "ortho", "dsm", "laz", "dataset"]


@dataclass(frozen=True)
class _Writer:
    module: str
    """In this package. Its `write(reconstruction, path, options)` returns a description of what it wrote."""
    suffixes: tuple[str, ...]
    """Empty for a folder."""
    options: tuple[str, ...]


_MAP_OPTIONS = ("crs", "include_inferred")
_WRITERS: dict[Format, _Writer] = {
    "ply": _Writer("ply", (".ply",), ("hide_invented",)),
    "spz": _Writer("spz", (".spz",), ("hide_invented",)),
    "3dtiles": _Writer("tileset", (), ("hide_invented", "geoid_height")),
    "ortho": _Writer("ortho", (".tif", ".tiff"), (*_MAP_OPTIONS, "resolution")),
    "dsm": _Writer("dsm", (".tif", ".tiff"), (*_MAP_OPTIONS, "resolution")),
    "laz": _Writer("laz", (".laz", ".las"), _MAP_OPTIONS),
    "dataset": _Writer("dataset", (), ("hide_invented",)),
}
_DEFAULTS = ExportOptions()


def export(
    reconstruction: Reconstruction, format: Format | None, path: Path, options: ExportOptions = _DEFAULTS
) -> None:
    """Write `path` whole or not at all, and say what it holds. Without a `format`, the suffix of `path` decides."""
    from geosplat.gaussians import Origin

    writer = _WRITERS[check_export(format, path, options)]
    for view in reconstruction.scene.views if reconstruction.scene else ():
        if view.original.path.resolve() == path.resolve():
            raise InputError(f"--output is {path}, which is one of the scene's photos. Choose another name.")
    reconstruction = reconstruction.finite_on_cpu()
    if options.hide_invented:
        reconstruction = reconstruction.only(reconstruction.origins != Origin.INVENTED)
    if len(reconstruction.gaussians) == 0:
        cause = "only invented ones. Leave out --hide-invented" if options.hide_invented else "none. Train it again"
        raise InputError(f"There are no Gaussians to write to {path}: the scene has {cause}.")
    try:
        description = import_module(f"geosplat.export.{writer.module}").write(reconstruction, path.resolve(), options)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error}. Free some disk space, or choose another --output.") from error
    say(f"Wrote {path}: {description}")


def check_export(format: Format | None, path: Path, options: ExportOptions = _DEFAULTS) -> Format:
    """The format to write. Raises what `export` would about its arguments, so call it before any long work."""
    format = format or _format_of(path)
    writer = _WRITERS[format]
    if writer.suffixes and path.suffix.lower() not in writer.suffixes:
        raise InputError(f"--output is {path}, but {format} is a file whose name ends in {writer.suffixes[0]}.")
    if writer.suffixes and path.is_dir():
        raise InputError(f"--output is {path}, which is a folder. Give a file's name.")
    if not writer.suffixes and path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"--output is {path}, which exists, and {format} needs a new or empty folder. Name another.")
    for option in fields(options):
        if getattr(options, option.name) != option.default and option.name not in writer.options:
            takers = ", ".join(name for name, other in _WRITERS.items() if option.name in other.options)
            raise InputError(f"--{option.name.replace('_', '-')} applies to {takers}, not to {format}. Leave it out.")
    if options.resolution is not None and not 0 < options.resolution < math.inf:
        raise InputError(f"--resolution is {options.resolution}. Give a pixel's side in metres, such as 0.05.")
    if options.geoid_height is not None and not math.isfinite(options.geoid_height):
        raise InputError(f"--geoid-height is {options.geoid_height}. Give a number of metres.")
    if options.crs is not None:
        from geosplat.export.map_frame import parse_map_crs

        parse_map_crs(options.crs)
    return format


def _format_of(path: Path) -> Format:
    matches = [name for name, writer in _WRITERS.items() if path.suffix.lower() in writer.suffixes]
    if len(matches) != 1:
        raise InputError(
            f"The name {path} does not say which format to write. Name one of {', '.join(matches or _WRITERS)}."
        )
    return matches[0]
