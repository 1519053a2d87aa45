"""The method as a library: load it once, then turn any number of scenes into splats."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from crossview_ns.alignment import correct_poses
from crossview_ns.budget import require_memory_to_splat
from crossview_ns.inputs import SceneInput, scene_input
from crossview_ns.network import sizes, weights
from crossview_ns.network.encoder import Encoder
from crossview_ns.network.model import CrossViewNetwork
from crossview_ns.options import UNTRAINED, SplatterOptions
from crossview_ns.precision import reduced_precision
from crossview_ns.prediction import Prediction, predict
from crossview_ns.priors import Priors, assemble, estimate_priors
from crossview_ns.priors.sky import load_sky_segmenter
from geosplat.depth.monocular import load_depth_prior
from geosplat.export import Reconstruction
from geosplat.pretrained import load_named_or_default
from geosplat.progress import say
from geosplat.render import usable_device
from geosplat.street_scene import StreetScene

DEFAULT_ENCODER = "facebook/dinov2-small"


class Splatter:
    """A network, its frozen encoder, and the models that the priors use."""

    def __init__(self, options: SplatterOptions | None = None, device: torch.device | str | None = None) -> None:
        self.options = options = options or SplatterOptions()
        options.check()
        self.device = torch.device(device or usable_device("cuda"))
        self._loaded: tuple[CrossViewNetwork, Encoder | None, str] | None = None
        if options.weights != UNTRAINED or options.encoder is not None:
            self._models()
        self._segmenter = load_sky_segmenter(options.sky_model, self.device) if options.sky_model else None
        self._monocular = load_depth_prior(options.depth_model, self.device) if options.depth_model else None

    def _models(self) -> tuple[CrossViewNetwork, Encoder | None, str]:
        """An untrained network changes nothing, so it and its encoder are loaded only if they are asked for."""
        if self._loaded is None:
            network, encoder, source = _load(self.options)
            network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            self._loaded = network, encoder and encoder.to(self.device), source
        return self._loaded

    @property
    def network(self) -> CrossViewNetwork:
        return self._models()[0]

    @property
    def encoder_source(self) -> str:
        """The name by which saved weights can find their encoder again: empty without one."""
        return self._models()[2]

    @torch.no_grad()
    def __call__(self, scene: StreetScene) -> Reconstruction:
        """One forward pass over the scene's training photos and tile. No label and no held-out view is read."""
        require_memory_to_splat(scene.capture, self.options, self.device)
        scene = self.aligned(scene)
        priors = self.priors(scene)
        assembly = assemble(priors) if self._loaded is None else self.predict(self.encode(priors)).assembly
        return Reconstruction(assembly.combined, assembly.origins, scene.capture.frame, views=scene.capture.views)

    def aligned(self, scene: StreetScene) -> StreetScene:
        """The scene with its training photos' positions and headings corrected. Each decision is reported."""
        if not self.options.correct_poses:
            return scene
        capture, corrections = correct_poses(scene.capture, scene.camera_heights_m, segmenter=self._segmenter)
        for correction in corrections:
            say(str(correction))
        return replace(scene, capture=capture)

    def priors(self, scene: StreetScene, photo_side_px: int | None = None, tile_side_px: int | None = None) -> Priors:
        return estimate_priors(
            scene.capture,
            scene.camera_heights_m,
            photo_side_px=photo_side_px or self.options.photo_side_px,
            tile_side_px=tile_side_px or self.options.tile_side_px,
            segmenter=self._segmenter,
            monocular=self._monocular,
        ).to(self.device)

    def encode(self, priors: Priors) -> SceneInput:
        return scene_input(priors, self.network.size, self._patches)

    def predict(self, scene: SceneInput) -> Prediction:
        return predict(self.network, scene, self.options.bfloat16)

    def _patches(self, rgb: Tensor) -> Tensor:
        if (encoder := self._models()[1]) is None:
            rows, columns = (side // sizes.PATCH_PX for side in rgb.shape[2:])
            return rgb.new_zeros(len(rgb), rows, columns, self.network.size.encoder_width)
        with reduced_precision(self.device, self.options.bfloat16):
            return encoder(rgb)


def _load(options: SplatterOptions) -> tuple[CrossViewNetwork, Encoder | None, str]:
    source = options.weights
    if source == UNTRAINED:
        network, trained_with = CrossViewNetwork(sizes.SMALL), DEFAULT_ENCODER
    elif ours := weights.load_weights(Path(source).expanduser()):
        network, trained_with = ours
    else:
        checkpoint = weights.read_checkpoint(source)
        encoder = weights.load_encoder(sizes.VGGT, checkpoint, source)
        network = CrossViewNetwork(sizes.VGGT)
        weights.load_backbone(network, checkpoint, source)
        return network, encoder, _lasting(source)

    name = options.encoder or trained_with
    if options.encoder is None and source == UNTRAINED:
        without = "Going on without an image encoder"
        if load_named_or_default(None, name, lambda model: model.fetch(), without) is None:
            name = ""
    if not name:
        return network, None, ""
    return network, weights.load_encoder(network.size, weights.read_checkpoint(name), name), _lasting(name)


def _lasting(source: str) -> str:
    path = Path(source).expanduser()
    return str(path.resolve()) if path.exists() else source
