"""Reading DINOv2, VGGT and AnySplat checkpoints, and reading and writing our own weights."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from crossview_ns.network.encoder import Encoder
from crossview_ns.network.model import CrossViewNetwork
from crossview_ns.network.sizes import NetworkSize
from geosplat.errors import InputError, ModelUnavailableError
from geosplat.files import written_whole
from geosplat.pretrained import find_model

FORMAT_VERSION = 2
_METADATA_KEY = "crossview_splatter"
_ENCODER_PREFIX = "aggregator.patch_embed."
_FROM_TRANSFORMERS = {
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.": "",
    "encoder.layer.": "blocks.",
    "attention.output.dense": "attn.proj",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


def read_checkpoint(source: str) -> dict[str, Tensor]:
    """The tensors of a file, a model's folder or a hub name, without AnySplat's prefix. No stored code is run."""
    path = Path(source).expanduser()
    if path.is_file():
        files = [path]
    elif path.suffix in (".safetensors", ".pt", ".pth", ".ckpt"):
        raise InputError(f"There is no file {source}. Check the path, or give a hub name such as facebook/VGGT-1B.")
    else:
        model = find_model(source)
        model.mention_licence()
        files = [model.fetch() / name for name in model.weight_bytes]
    tensors = {key: tensor for file in files for key, tensor in _read_tensors(file).items()}
    if any(key.startswith("encoder.aggregator.") for key in tensors):
        return {key.removeprefix("encoder."): tensor for key, tensor in tensors.items()}
    return tensors


def load_encoder(size: NetworkSize, checkpoint: Mapping[str, Tensor], source: str) -> Encoder:
    """The DINOv2 inside a VGGT or AnySplat checkpoint, or one in the format of transformers."""
    tensors = {
        key.removeprefix(_ENCODER_PREFIX): tensor
        for key, tensor in checkpoint.items()
        if key.startswith(_ENCODER_PREFIX)
    } or _from_transformers(checkpoint)
    tensors.setdefault("register_tokens", torch.zeros(1, 0, size.encoder_width))
    with torch.device("meta"):
        encoder = Encoder(size)
    encoder.load_state_dict(_fitting(encoder.state_dict(), tensors, source), assign=True)
    return encoder.eval()


def load_backbone(network: CrossViewNetwork, checkpoint: Mapping[str, Tensor], source: str) -> list[str]:
    """Fill the layers that VGGT or AnySplat has, and return their names. The point and track heads are not used."""
    wanted = {key: tensor for key, tensor in network.state_dict().items() if network.is_backbone(key)}
    if not any(key.startswith("gaussian_param_head.") for key in checkpoint):
        wanted = {key: tensor for key, tensor in wanted.items() if not key.startswith("gaussian_param_head.")}
    network.load_state_dict(_fitting(wanted, checkpoint, source), strict=False)
    return list(wanted)


def save_weights(network: CrossViewNetwork, encoder: str, path: Path, dtype: torch.dtype = torch.float32) -> None:
    """Write the network with its dimensions and the name of its encoder, which is not included."""
    from safetensors.torch import save

    about = {"version": FORMAT_VERSION, "encoder": encoder, "size": asdict(network.size)}
    tensors = {key: tensor.to("cpu", dtype).contiguous() for key, tensor in network.state_dict().items()}
    try:
        with written_whole(path) as draft:
            draft.write_bytes(save(tensors, {_METADATA_KEY: json.dumps(about)}))
    except OSError as error:
        raise InputError(f"Cannot write the weights {path}: {error}. Free some disk space.") from error


def load_weights(path: Path) -> tuple[CrossViewNetwork, str] | None:
    """The network that `save_weights` wrote and the name of its encoder, or None for any other checkpoint."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {})[_METADATA_KEY])
    except (OSError, SafetensorError, KeyError):
        return None
    if about["version"] != FORMAT_VERSION:
        raise InputError(
            f"{path} has format {about['version']}, and this release of nerfstudio-geosplat reads {FORMAT_VERSION}. "
            "Use the release that wrote it, or train again."
        )
    size = {name: tuple(value) if isinstance(value, list) else value for name, value in about["size"].items()}
    network = CrossViewNetwork(NetworkSize(**size))  # type: ignore[arg-type]
    network.load_state_dict(_fitting(network.state_dict(), _read_tensors(path), str(path)))
    return network, about["encoder"]


def _read_tensors(path: Path) -> dict[str, Tensor]:
    from safetensors.torch import load_file

    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        return dict(stored.get("state_dict", stored))
    except Exception as error:  # A damaged file can fail anywhere in the archive reader or the unpickler.
        raise ModelUnavailableError(
            f"Cannot read weights from {path} ({type(error).__name__}). Give a whole .safetensors or .pt file."
        ) from error


def _from_transformers(checkpoint: Mapping[str, Tensor]) -> dict[str, Tensor]:
    tensors = {}
    for key, tensor in checkpoint.items():
        if ".query." in key:
            tensor = torch.cat([checkpoint[key.replace("query", part)] for part in ("query", "key", "value")])
            key = key.replace("attention.attention.query", "attn.qkv")
        for theirs, ours in _FROM_TRANSFORMERS.items():
            key = key.replace(theirs, ours)
        tensors[key] = tensor
    return tensors


def _fitting(wanted: Mapping[str, Tensor], offered: Mapping[str, Tensor], source: str) -> dict[str, Tensor]:
    """Each wanted tensor from those offered. A partial load would leave random layers unnoticed."""
    for key, tensor in wanted.items():
        if key not in offered or offered[key].shape != tensor.shape:
            fault = (
                f"has shape {tuple(offered[key].shape)}, not {tuple(tensor.shape)}" if key in offered else "is missing"
            )
            raise ModelUnavailableError(
                f"{source} does not fit this network: {key} {fault}. The small size takes facebook/dinov2-small, and "
                "the vggt size VGGT-1B or AnySplat. Either takes a weights.safetensors that it has trained."
            )
    return {key: offered[key].float() for key in wanted}
