"""Finding, reading and safely writing checkpoints, in the layout that nerfstudio's tools expect."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from geosplat.errors import GeosplatError, InputError
from geosplat.files import written_whole

FORMAT_VERSION = 1
VERSION_KEY = "geosplat_format_version"
"""Lies in the checkpoint's "pipeline" entry, which is all that nerfstudio hands to us outside training."""


def in_folder(folder: Path) -> dict[int, Path]:
    """The checkpoints in a folder, by step."""
    paths = folder.glob(f"step-{'[0-9]' * 9}.ckpt")
    return {int(path.stem.removeprefix("step-")): path for path in paths}


def find(folder: Path, step: int | None = None) -> Path:
    """The checkpoint of a step, by default the last."""
    found = in_folder(folder)
    if not found:
        raise InputError(
            f"There is no checkpoint in {folder}. Give --load-dir the folder that holds a run's config.yml."
        )
    if step is not None and step not in found:
        raise InputError(f"There is no checkpoint of step {step} in {folder}. Give --load-step one of {sorted(found)}.")
    return found[max(found) if step is None else step]


def read(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged file can fail anywhere in the archive reader or the unpickler.
        raise InputError(
            f"Cannot read the checkpoint {path} ({type(error).__name__}). Copy it again, or resume from another."
        ) from error


def write(folder: Path, state: dict[str, Any], *, keep_others: bool) -> None:
    """Add the checkpoint of `state["step"]`. Until it is whole, the folder does not change."""
    path = folder / f"step-{state['step']:09d}.ckpt"
    others = [other for _, other in sorted(in_folder(folder).items()) if other != path]
    try:
        # nerfstudio takes every file in the folder for a checkpoint, so the draft lies outside it.
        with written_whole(path, scratch=folder.parent) as draft, draft.open("wb") as file:
            torch.save({**state, "pipeline": {**state["pipeline"], VERSION_KEY: FORMAT_VERSION}}, file)
    except (OSError, RuntimeError) as error:
        with suppress(OSError):
            folder.rmdir()  # nerfstudio explains a missing folder, but crashes on an empty one.
        # PyTorch wraps the system's error in one about its archive.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        remains = f" The last good one is {others[-1]}." if others else ""
        raise GeosplatError(f"Cannot write the checkpoint {path}: {cause}. Free some disk space.{remains}") from error
    if not keep_others:
        for other in others:
            other.unlink()


def without_version(pipeline_state: dict[str, Any]) -> dict[str, Any]:
    """The tensors of a checkpoint's "pipeline" entry, if it is in the format that this release reads."""
    tensors = dict(pipeline_state)
    version = tensors.pop(VERSION_KEY, None)
    if version is None:
        raise InputError("The checkpoint was not written by nerfstudio-geosplat. Load it with the method that made it.")
    if version != FORMAT_VERSION:
        raise InputError(
            f"The checkpoint has format {version}, and this release of nerfstudio-geosplat reads {FORMAT_VERSION}. "
            "Use the release that wrote it, or train again."
        )
    return tensors
