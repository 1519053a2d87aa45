"""What users may choose. Every `ns-*` command imports this module, so it loads no library."""

from dataclasses import dataclass

from geosplat.errors import InputError

UNTRAINED = "none"


@dataclass
class SplatterOptions:
    """The network, and the priors that it corrects."""

    weights: str = UNTRAINED
    """A weights.safetensors that ns-train saved; VGGT-1B or AnySplat by hub name or file, which selects the paper's
    size; or "none" for the small network untrained, which gives the priors' scene."""
    encoder: str | None = None
    """Where DINOv2 is, as a hub name, folder or file. By default, where it was when the weights were trained."""
    depth_model: str | None = None
    """A monocular depth model for the priors, by hub name or folder."""
    sky_model: str | None = None
    """A semantic segmenter with a sky class, by hub name or folder. Without one, geometry and colour find the sky."""
    correct_poses: bool = True
    """Whether to correct GPS and heading against the tile and between photos, where the evidence is strong."""
    photo_side_px: int = 518
    """The longest side at which photos become Gaussians."""
    tile_side_px: int = 518
    """The longest side at which the tile becomes Gaussians."""
    bfloat16: bool = True
    """Whether the network computes in bfloat16 on processors that have it."""

    def check(self) -> None:
        for name in ("photo_side_px", "tile_side_px"):
            require_between(name, getattr(self, name), 16, 4096)


@dataclass
class LossWeights:
    """The weight of each loss; 0 turns it off. The paper does not give its own."""

    depth: float = 0.3
    """Confidence-weighted depth of the input photos, where true depth is given."""
    depth_slope: float = 0.6
    """The differences of that depth between neighbouring pixels, as in VGGT's training."""
    prior_depth: float = 10.0
    """Without true depth: the departure from the priors' depth, as far as they are confident."""
    camera: float = 0.2
    """Position, orientation and focal length of the input photos."""
    consistency: float = 0.01
    """Agreement of the ground Gaussians' rendered depth with the predicted depth."""
    ground_colour: float = 0.5
    """Squared error of the ground Gaussians in an input photo."""
    perceptual: float = 0.1
    """LPIPS, on a random crop of each photo that the ground or the combined colour loss compares."""
    height: float = 0.4
    """Confidence-weighted height of the tile, where true heights are given."""
    satellite_colour: float = 0.25
    """Squared error of the tile's Gaussians in input photos and in those between them, sky aside."""
    combined_colour: float = 1.0
    """Squared error of all Gaussians in a photo, which is not an input if the scene has others."""
    orthographic: float = 0.25
    """Squared error of all Gaussians, seen from above, against the tile."""
    sky_depth: float = 0.05
    """How far the sky falls short of being far away."""
    sky_opacity: float = 0.01
    """How far the sky falls short of being opaque."""
    confidence_alpha: float = 0.2
    """The α of C |error| − α log C. The network gains by raising C where its error is below α."""
    perceptual_crop_px: int = 160
    """Side of the crop that LPIPS compares, which is most of a CPU's work when large."""

    def check(self) -> None:
        for name, value in vars(self).items():
            require_between(f"losses.{name}", value, 16 if name.endswith("_px") else 0, 1e6)


@dataclass
class ExampleOptions:
    """How scenes are cut into training examples."""

    photo_side_px: int = 256
    """The longest side of photos in training. The network's resolution is its own, whatever this is."""
    tile_side_px: int = 352
    """The longest side of the tile in training."""
    most_photos: int = 8
    """The most input photos in one example."""
    per_scene: int = 3
    """With many scenes: how many different choices of input photos each one gives."""
    dsm_share: float = 0.3
    """With many scenes: the share of examples that are given their DSM. For the rest it is only a label."""
    cached: int = 4096
    """The most examples whose priors and encoded images are kept. They never take more than half the free memory."""

    def check(self) -> None:
        limits = {"photo_side_px": (16, 4096), "tile_side_px": (16, 4096), "most_photos": (1, 256)}
        limits |= {"per_scene": (1, 10**6), "dsm_share": (0, 1), "cached": (0, 10**6)}
        for name, (low, high) in limits.items():
            require_between(f"examples.{name}", getattr(self, name), low, high)


def require_between(option: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"The option {option.replace('_', '-')} is {value:g}. Give from {low:g} to {high:g}.")
