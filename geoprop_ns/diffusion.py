"""Inpainting with diffusers pipelines."""

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Any

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float
from PIL import Image

from geosplat.camera import Camera
from geosplat.errors import ModelUnavailableError
from geosplat.filling import pull_push
from geosplat.pretrained import PretrainedModel, find_model, import_diffusers
from geosplat.progress import say

SHORT_NAMES = {
    "flux-kontext": "black-forest-labs/FLUX.1-Kontext-dev",
    "flux-fill": "black-forest-labs/FLUX.1-Fill-dev",
    "flux2-klein": "black-forest-labs/FLUX.2-klein-4B",
}

_KONTEXT, _FILL, _KLEIN = "FluxKontextInpaintPipeline", "FluxFillPipeline", "Flux2KleinInpaintPipeline"
_DESCRIPTION = "A sharp, seamless aerial photograph of one continuous landscape, in even natural light."
_INSTRUCTION = (
    "Replace the blurred parts of this aerial photograph with sharp, realistic terrain that continues its "
    "surroundings. Keep the viewpoint, scale, light and colours."
)
"""For editing models, which see the holes' smooth fill and would copy it unless told otherwise."""


@dataclass(frozen=True, eq=False)
class DiffusionInpainter:
    """Holds the pipeline's memory until it is dropped."""

    name: str
    pipeline: Any
    settings: Mapping[str, Any]
    side_px: int
    """Images are painted at the area of a square of this side, which the model was trained on."""

    def inpaint(
        self, rgb: Float[np.ndarray, "h w 3"], holes: Bool[np.ndarray, "h w"], camera: Camera | None = None
    ) -> Float[np.ndarray, "h w 3"]:
        """A copy of an image in [0, 1] with its holes painted, whatever they held. The same input paints the same."""
        if not holes.any():
            return rgb.astype(np.float32)
        # Black holes would bleed into their rims through the autoencoder.
        filled = np.where(holes[..., None], pull_push(rgb, ~holes), rgb).astype(np.float32)
        painted = self._paint(filled, holes)
        # The autoencoder shifts colours. Carrying the shift at each rim into the hole leaves no seam.
        painted = np.clip(painted + pull_push(filled - painted, ~holes), 0, 1)
        return np.where(holes[..., None], painted, filled)

    def _paint(self, rgb: np.ndarray, holes: np.ndarray) -> np.ndarray:
        width, height = self._working_size(*holes.shape[::-1])
        offered = {"width": width, "height": height, "max_area": width * height}
        accepted = signature(self.pipeline.__call__).parameters
        result = self.pipeline(
            image=Image.fromarray(np.rint(np.clip(_resized(rgb, width, height), 0, 1) * 255).astype(np.uint8)),
            mask_image=Image.fromarray(np.uint8(255) * (_resized(holes.astype(np.float32), width, height) > 0.25)),
            generator=torch.Generator().manual_seed(0),
            output_type="np",
            **{key: value for key, value in offered.items() if key in accepted},
            **self.settings,
        )
        if any(getattr(result, "nsfw_content_detected", None) or ()):
            say(f"The content filter of {self.name} withheld an image, so its holes are filled smoothly.")
            return rgb
        if not np.isfinite(result.images[0]).all():
            raise ModelUnavailableError(f"{self.name} overflowed on this device. Choose another inpainter.")
        return _resized(result.images[0].astype(np.float32), *holes.shape[::-1])

    def _working_size(self, width: int, height: int) -> tuple[int, int]:
        """Sides in whole patches of the latent image. Rounding down keeps clear of the pipelines' own rescaling."""
        patch_px = max(2 * getattr(self.pipeline, "vae_scale_factor", 8), 16)
        zoom = self.side_px / np.sqrt(width * height) / patch_px
        return max(int(width * zoom), 1) * patch_px, max(int(height * zoom), 1) * patch_px


def load_inpainter(name: str, device: torch.device | str) -> DiffusionInpainter:
    """An inpainter by one of `SHORT_NAMES`, or a diffusers pipeline by hub name or folder."""
    model = find_model(SHORT_NAMES.get(name, name))
    pipeline_class = _inpainting_class(model)
    kind = pipeline_class.__name__
    model.mention_licence("FLUX.1 [dev] Non-Commercial License" if kind in (_KONTEXT, _FILL) else "")
    pipeline = model.load_pipeline(pipeline_class, device)

    settings: dict[str, Any] = {"prompt": _INSTRUCTION if kind in (_KONTEXT, _KLEIN) else _DESCRIPTION}
    # Holes hold nothing worth keeping. SDXL's default lies just under 1, where it works better than at 1.
    if (strength := signature(pipeline.__call__).parameters.get("strength")) and strength.default < 0.99:
        settings["strength"] = 1.0
    if kind == _KLEIN:
        steps, guidance = (4, 1.0) if pipeline.config.is_distilled else (50, 4.0)
        settings |= {"num_inference_steps": steps, "guidance_scale": guidance}
    side_px = 1024
    if getattr(pipeline, "unet", None) is not None:
        side_px = int(np.max(pipeline.unet.config.sample_size)) * getattr(pipeline, "vae_scale_factor", 1)
    return DiffusionInpainter(model.name, pipeline, settings, side_px)


def _resized(image: np.ndarray, width: int, height: int) -> np.ndarray:
    shrinking = width * height < image.shape[0] * image.shape[1]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)


def _inpainting_class(model: PretrainedModel) -> Any:
    """The pipeline that the model was saved as, or its inpainting sibling: Kontext and klein are saved as editors."""
    if model.is_pipeline:
        diffusers, saved = import_diffusers(model.name), str(model.config["_class_name"])
        for kind in (saved, saved.removesuffix("Pipeline") + "InpaintPipeline"):
            if candidate := getattr(diffusers, kind, None):
                inputs = set(signature(candidate.__call__).parameters)
                if {"prompt", "image", "mask_image"} <= inputs and not {"control_image", "image_embeds"} & inputs:
                    return candidate
    raise ModelUnavailableError(
        f"{model.name} is not a diffusers pipeline that can inpaint from a prompt, an image and a mask. "
        f"Choose one that is, or one of {', '.join(SHORT_NAMES)}."
    )
