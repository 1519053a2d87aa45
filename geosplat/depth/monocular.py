"""Networks that guess depth from one photo."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image

from geosplat.errors import ModelUnavailableError
from geosplat.pretrained import PretrainedModel, import_diffusers, load_named_or_default

DEFAULT_DEPTH_MODEL = "depth-anything/Depth-Anything-V2-Small-hf"


@dataclass(frozen=True, eq=False)
class DepthPrior:
    """A guess at the shape of what a photo shows, of unknown scale and shift."""

    name: str
    inverse: bool
    """Whether it predicts inverse depth, which grows toward the camera, or else depth."""
    predict: Callable[[UInt8[np.ndarray, "h w 3"]], Float[np.ndarray, "h w"]]


def load_depth_prior(name: str | None, device: torch.device | str) -> DepthPrior | None:
    """A transformers depth-estimation model or a Marigold pipeline, by hub name or folder.

    No name means the default model, and None, after a line that says why, if that cannot be had.
    """

    def load(model: PretrainedModel) -> DepthPrior:
        model.mention_licence()
        return _marigold(model, device) if model.is_pipeline else _network(model, device)

    return load_named_or_default(name, DEFAULT_DEPTH_MODEL, load, "Going on without monocular depth")


def _network(model: PretrainedModel, device: torch.device | str) -> DepthPrior:
    from transformers import AutoImageProcessor, AutoModelForDepthEstimation
    from transformers.models.auto.modeling_auto import MODEL_FOR_DEPTH_ESTIMATION_MAPPING_NAMES

    kind = str(model.config.get("model_type"))
    heads = model.config.get("architectures") or ["DepthEstimation"]
    if kind not in MODEL_FOR_DEPTH_ESTIMATION_MAPPING_NAMES or not heads[0].endswith(("Estimation", "Prediction")):
        raise _not_for_depth(model, kind)
    network = model.load_network(AutoModelForDepthEstimation, device)
    processor = model.load_processor(AutoImageProcessor)
    # ZoeDepth pads its input, and needs the photo's size to crop that off again.
    sizes = {"source_sizes", "target_sizes"} & set(signature(processor.post_process_depth_estimation).parameters)

    @torch.inference_mode()
    def predict(rgb: np.ndarray) -> np.ndarray:
        outputs = network(**processor(images=Image.fromarray(rgb), return_tensors="pt").to(device))
        (result,) = processor.post_process_depth_estimation(outputs, **{key: [rgb.shape[:2]] for key in sizes})
        return result["predicted_depth"].reshape(rgb.shape[:2]).numpy(force=True)

    return DepthPrior(model.name, _predicts_inverse_depth(model.config), predict)


def _predicts_inverse_depth(config: Mapping[str, Any]) -> bool:
    match config["model_type"]:
        case "depth_anything":
            return config.get("depth_estimation_type", "relative") == "relative"
        case "dpt":  # MiDaS, except for the metric heads that were published with DINOv2.
            return (config.get("backbone_config") or {}).get("model_type") != "dinov2"
        case "chmv2":  # Canopy height, which also grows toward the camera.
            return True
        case _:
            return False


def _marigold(model: PretrainedModel, device: torch.device | str) -> DepthPrior:
    kind, space = model.config["_class_name"], model.config.get("prediction_type") or "depth"
    if kind not in ("MarigoldDepthPipeline", "MarigoldPipeline") or space not in ("depth", "disparity"):
        raise _not_for_depth(model, kind)
    pipeline = model.load_pipeline(import_diffusers(model.name).MarigoldDepthPipeline, device)

    def predict(rgb: np.ndarray) -> np.ndarray:
        result = pipeline(
            Image.fromarray(rgb),
            num_inference_steps=pipeline.default_denoising_steps or 10,
            processing_resolution=pipeline.default_processing_resolution or 768,
            generator=torch.Generator().manual_seed(0),
            output_type="pt",
        )
        return result.prediction[0, 0].float().numpy(force=True)

    return DepthPrior(model.name, space == "disparity", predict)


def _not_for_depth(model: PretrainedModel, kind: object) -> ModelUnavailableError:
    return ModelUnavailableError(
        f"{model.name} is a {kind} model that does not estimate depth. Choose a depth-estimation model in the format "
        f"of transformers, such as {DEFAULT_DEPTH_MODEL}, or Marigold."
    )
