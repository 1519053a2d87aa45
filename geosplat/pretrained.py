"""The one way to get a pretrained model, by its name on the Hugging Face hub or from a folder.

`find_model` reads only the model's configuration, so that callers can refuse it before any weights are fetched. A whole
copy in the cache is used without asking the hub. Code that comes with a model is neither fetched nor run.
"""

import json
import re
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from concurrent.futures import TimeoutError as NoAnswerError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, TypeVar

import torch

from geosplat import memory
from geosplat.errors import GeosplatError, ModelUnavailableError
from geosplat.progress import say

Result = TypeVar("Result")

_PIPELINE_INDEX = "model_index.json"
_CONFIG = "config.json"
_CARD = "README.md"
_WEIGHTS = re.compile(r"(?:diffusion_)?(?:pytorch_)?model(\.fp16)?(?:-\d+-of-(\d+))?\.(safetensors|bin)")
_FORMATS = ((None, "safetensors"), (".fp16", "safetensors"), (None, "bin"), (".fp16", "bin"))
"""Variants and file types, best first."""
_SETTINGS = (".json", ".txt", ".model", ".jinja")
_PATIENCE_S = 10.0
_DEFAULT_MODEL_PATIENCE_S = 1.0
_GPU_WORKSPACE_BYTES = 3e9
"""Left beside the weights for activations."""


@dataclass(frozen=True, eq=False)
class PretrainedModel:
    """A model that can be had, though its weights may not have been fetched yet."""

    name: str
    folder: Path
    config: Mapping[str, Any]
    """Its `config.json`, or the `model_index.json` of a diffusers pipeline."""
    weight_bytes: Mapping[str, int]
    """The size of each file of weights that loading reads."""
    missing_bytes: Mapping[str, int]
    """The size of each file still to fetch, in order."""

    @property
    def is_pipeline(self) -> bool:
        return "_class_name" in self.config

    def fetch(self) -> Path:
        """The folder with the whole model, after downloading what it lacks."""
        missing = {file: size for file, size in self.missing_bytes.items() if not (self.folder / file).is_file()}
        if not missing:
            return self.folder
        from huggingface_hub import hf_hub_download

        size, free = sum(missing.values()), shutil.disk_usage(self.folder).free
        if size > free:
            raise ModelUnavailableError(
                f"{self.name} needs {memory.amount(size)} of disk, and {self.folder} has {memory.amount(free)} free. "
                "Make room, or set HF_HOME to a folder on a larger disk."
            )
        say(f"Downloading {self.name} ({memory.amount(size)})")
        with _hub_failures(self.name):
            for file in missing:
                hf_hub_download(self.name, file, revision=self.folder.name)
        return self.folder

    def load_network(self, network_class: Any, device: torch.device | str) -> Any:
        """A transformers model in float32, ready for inference. `network_class` may be one of the Auto classes."""
        self._require_memory(memory.free_bytes(torch.device(device)))
        return self._load(network_class, dtype=torch.float32, variant=self._variant).to(device).eval()

    def load_processor(self, processor_class: Any) -> Any:
        """The transformers processor that prepares the model's inputs."""
        return self._load(processor_class)

    def load_pipeline(self, pipeline_class: Any, device: torch.device | str) -> Any:
        """A diffusers pipeline, in a precision that suits the device, and offloaded if a GPU cannot hold it."""
        device = torch.device(device)
        size, host, room = (
            sum(self.weight_bytes.values()),
            memory.free_bytes(torch.device("cpu")),
            memory.free_bytes(device),
        )
        if device.type == "cuda":
            room -= _GPU_WORKSPACE_BYTES
        self._require_memory(max(host, room))
        # U-Nets want the finer steps of float16, and transformers overflow it. Files may hold only half the bits.
        half = torch.float16 if "unet" in self.config else torch.bfloat16
        dtype = half if device.type != "cpu" else torch.float32 if 2 * size < host else torch.bfloat16
        pipeline = self._load(pipeline_class, dtype=dtype, variant=self._variant)
        pipeline.set_progress_bar_config(leave=False, disable=None)
        if device.type != "cuda" or size <= room:
            return pipeline.to(device)
        parts = [part for part in pipeline.components.values() if isinstance(part, torch.nn.Module)]
        if max(sum(weight.nbytes for weight in part.parameters()) for part in parts) < room:
            pipeline.enable_model_cpu_offload(device=device)
        else:
            say(f"{self.name} does not fit the GPU, so its layers take turns there, which is slow.")
            pipeline.enable_sequential_cpu_offload(device=device)
        return pipeline

    def mention_licence(self, known: str = "") -> None:
        """Say so if the model is not for commercial use, by its card or else by the licence that the caller knows."""
        from huggingface_hub import metadata_load

        card: dict[str, Any] = {}
        with suppress(Exception):  # A missing or malformed card is no reason to refuse a model.
            card = metadata_load(self.folder / _CARD) or {}
        for licence in (str(card.get("license_name") or card.get("license")), known):
            if re.search(r"non-?commercial|\bnc\b", licence, re.IGNORECASE):
                return say(f"{self.name} is for non-commercial use only ({licence}). Read its terms before use.")

    @property
    def _variant(self) -> str | None:
        return "fp16" if any(".fp16" in file for file in self.weight_bytes) else None

    def _require_memory(self, free_bytes: float) -> None:
        if (size := sum(self.weight_bytes.values())) > free_bytes:
            raise ModelUnavailableError(
                f"{self.name} needs at least {memory.amount(size)} of memory, and {memory.amount(free_bytes)} is free. "
                "Choose a smaller model, close other programs, or use a larger machine."
            )

    def _load(self, loader: Any, **options: Any) -> Any:
        folder = self.fetch()
        try:
            return loader.from_pretrained(str(folder), local_files_only=True, trust_remote_code=False, **options)
        except Exception as error:  # The libraries, their file readers and PyTorch share no base class.
            raise ModelUnavailableError(
                f"{self.name} could not be loaded ({_first_line(error)}). If {folder} is damaged, delete it and "
                "download it again. Models that bring their own code are not supported."
            ) from error


def find_model(name: str, patience_s: float = _PATIENCE_S) -> PretrainedModel:
    """Look in a folder of this name, then the cache, then on the hub, which gets `patience_s` to answer."""
    if name and (folder := Path(name).expanduser()).is_dir():
        if model := _stored(name, folder):
            return model
        raise ModelUnavailableError(
            f"The folder {name} holds no whole model. It needs {_CONFIG} or {_PIPELINE_INDEX} and all the weights, "
            "as `hf download NAME --local-dir FOLDER` or `save_pretrained` writes them."
        )
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name) or Path(name).exists():
        raise ModelUnavailableError(f"{name!r} is neither a folder nor a hub name, such as facebook/dinov2-small.")
    from huggingface_hub import try_to_load_from_cache

    with _hub_failures(name):
        for manifest in (_PIPELINE_INDEX, _CONFIG):
            cached = try_to_load_from_cache(name, manifest)
            if isinstance(cached, str) and (model := _stored(name, Path(cached).parent)):
                return model
        return _on_hub(name, patience_s)


def load_named_or_default(
    name: str | None, default: str, load: Callable[[PretrainedModel], Result], without: str
) -> Result | None:
    """Load the model that the user named, or raise. With no name, load the default, or say why not and return None.

    `without` starts that line, and tells how the work goes on.
    """
    if name is not None:
        return load(find_model(name))
    try:
        return load(find_model(default, _DEFAULT_MODEL_PATIENCE_S))
    except ModelUnavailableError as error:
        say(f"{without}: {error}")
        return None


def import_diffusers(name: str) -> ModuleType:
    """The optional library that runs the pipeline of this name."""
    if not (find_spec("diffusers") and find_spec("accelerate")):
        raise ModelUnavailableError(
            f"{name} needs diffusers and accelerate. Run `pip install 'nerfstudio-geosplat[diffusion]'`."
        )
    import diffusers

    return diffusers


def _stored(name: str, folder: Path) -> PretrainedModel | None:
    """The model in a folder, unless some of it is missing."""
    paths = [path for path in (*folder.glob("*"), *folder.glob("*/*")) if path.is_file()]
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths}
    if not (manifest := _manifest(sizes)):
        return None
    config = _read_config(folder / manifest)
    weights = _choose_weights(config, sizes)
    return PretrainedModel(name, folder, config, weights, {}) if weights else None


def _on_hub(name: str, patience_s: float) -> PretrainedModel:
    import huggingface_hub as hub

    hub.get_session()  # Reading certificates is not the hub's delay.
    api = hub.HfApi()
    _within(patience_s, lambda: api.model_info(name))  # Unlike the listing, this is not retried when it fails.
    entries = _within(_PATIENCE_S, lambda: list(api.list_repo_tree(name, recursive=True)))
    sizes = {entry.path: entry.size for entry in entries if isinstance(entry, hub.RepoFile)}
    manifest, any_weights = _manifest(sizes), [file for file in sizes if _WEIGHTS.fullmatch(PurePosixPath(file).name)]
    if manifest and any_weights:
        # The hub lists the files of a gated model to anyone, and refuses only when asked for one.
        _within(_PATIENCE_S, lambda: hub.get_hf_file_metadata(hub.hf_hub_url(name, any_weights[0])))
        path = Path(hub.hf_hub_download(name, manifest))
        config = _read_config(path)
        if weights := _choose_weights(config, sizes):
            parts = {".", *_parts(config)}
            settings = {file: sizes[file] for file in sizes if file.endswith(_SETTINGS) and _part_of(file) in parts}
            if _CARD in sizes:
                hub.hf_hub_download(name, _CARD, revision=path.parent.name)
            # Weights come last, so a copy that has them all is whole.
            return PretrainedModel(name, path.parent, config, weights, settings | weights)
    raise ModelUnavailableError(
        f"{name} is not in the format of transformers or diffusers. Look for a converted copy, often named with -hf."
    )


def _manifest(files: Mapping[str, int]) -> str | None:
    return next((file for file in (_PIPELINE_INDEX, _CONFIG) if file in files), None)


def _read_config(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(config := json.loads(path.read_bytes()), dict):
            return config
    raise ModelUnavailableError(f"{path} is not a model's configuration in JSON. Delete it and download it again.")


def _parts(config: Mapping[str, Any]) -> list[str]:
    """The subfolders of a pipeline's components, or the folder itself for a single network."""
    if "_class_name" not in config:
        return ["."]
    pairs = {key: value for key, value in config.items() if isinstance(value, list) and not key.startswith("_")}
    return [key for key, value in pairs.items() if len(value) == 2 and isinstance(value[0], str)]


def _part_of(file: str) -> str:
    return str(PurePosixPath(file).parent)


def _choose_weights(config: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[str, int]:
    """One whole set of weights for each network, from repositories that often hold several. Empty if one has none."""
    chosen: dict[str, int] = {}
    for part in _parts(config):
        files = {PurePosixPath(file).name: file for file in sizes if _part_of(file) == part}
        if files and (_CONFIG not in files or "tokenizer" in part or "processor" in part):
            continue  # Not a network.
        matches = [match for file in files if (match := _WEIGHTS.fullmatch(file))]
        for variant_and_type in _FORMATS:
            shards = [match for match in matches if match.group(1, 3) == variant_and_type]
            if shards and len(shards) >= int(shards[0][2] or 1):
                chosen |= {files[shard.string]: sizes[files[shard.string]] for shard in shards}
                break
        else:
            return {}
    return chosen


def _within(limit_s: float, request: Callable[[], Result]) -> Result:
    """Give up on a request in time. The client's own timeouts cover neither name look-ups nor its retries."""
    answer: Future[Result] = Future()

    def ask() -> None:
        try:
            answer.set_result(request())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return answer.result(limit_s)


@contextmanager
def _hub_failures(name: str) -> Iterator[None]:
    from huggingface_hub import errors

    elsewhere = f"Run `hf download {name}` once where the hub can be reached, or give a folder that holds the model."
    try:
        yield
    except GeosplatError:
        raise
    except Exception as error:  # The hub raises its HTTP client's errors, which differ between releases.
        if isinstance(error, errors.GatedRepoError):
            fault = f"is gated. Accept its terms at https://huggingface.co/{name}, then run `hf auth login`."
        elif isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            fault = "is neither a folder nor on the hub. Check the name; if the model is private, run `hf auth login`."
        elif isinstance(error, errors.OfflineModeIsEnabled):
            fault = f"is not in the cache, and HF_HUB_OFFLINE is set. {elsewhere}"
        elif isinstance(error, errors.HfHubHTTPError):
            fault = f"was refused by the hub (HTTP {error.response.status_code}). {elsewhere}"
        elif isinstance(error, NoAnswerError):
            fault = f"is not in the cache, and the hub did not answer in time. {elsewhere}"
        else:
            fault = f"could not be downloaded ({_first_line(error)}). {elsewhere}"
        raise ModelUnavailableError(f"{name} {fault}") from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
