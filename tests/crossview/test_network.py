"""The network against VGGT, AnySplat and transformers' DINOv2."""

import csv
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from crossview_ns.network import weights
from crossview_ns.network.encoder import Encoder
from crossview_ns.network.model import HINTS, CrossViewNetwork, Images
from crossview_ns.network.sizes import SMALL, VGGT
from geosplat.errors import GeosplatError

SHRUNKEN = replace(
    VGGT, encoder_width=384, encoder_heads=6, encoder_blocks=12, width=384, heads=6, rounds=4, exchanges=2
)
SHRUNKEN = replace(SHRUNKEN, taps=(0, 1, 2, 3))


def seeded(key, shape):
    """The tensor that the reference outputs were computed with."""
    noise = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(tuple(shape))
    if len(shape) > 1:
        return torch.tensor(noise / np.sqrt(np.prod(shape[1:])), dtype=torch.float32)
    return torch.tensor(0.1 * noise + (not key.endswith("bias")), dtype=torch.float32)


def listed(path):
    with path.open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return {row["key"]: torch.empty([int(n) for n in row["shape"].split(",")], device="meta") for row in rows}


def random_images(count, rows, columns, size=SMALL):
    pixels = (rows * size.output_px_per_patch, columns * size.output_px_per_patch)
    patches = torch.randn(count, rows, columns, size.encoder_width)
    return Images(patches, torch.rand(count, 3, *pixels), torch.randn(count, HINTS, *pixels))


def disturbed(network):
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return network


@pytest.mark.parametrize(
    ("name", "unused"), [("vggt_1b", ("point_head.", "track_head.")), ("anysplat", ())], ids=["vggt", "anysplat"]
)
def test_the_full_size_takes_every_published_tensor(real_data, monkeypatch, name, unused):
    path = real_data / "vggt" / f"{name}_state_dict.tsv"
    monkeypatch.setattr(weights, "_read_tensors", listed)
    checkpoint = weights.read_checkpoint(str(path))
    with torch.device("meta"):
        network = CrossViewNetwork(VGGT)
    loaded = set(weights.load_backbone(network, checkpoint, name))
    loaded |= {f"aggregator.patch_embed.{key}" for key in weights.load_encoder(VGGT, checkpoint, name).state_dict()}
    assert {key for key in set(checkpoint) - loaded if not key.startswith(unused)} == {
        "aggregator.patch_embed.mask_token"  # Only DINOv2's own training uses it.
    }


def test_a_shrunken_checkpoint_gives_the_originals_outputs_with_or_without_a_tile(real_data, tmp_path):
    reference = {key: torch.tensor(v[0]) for key, v in np.load(real_data / "vggt/vggt_reference_outputs.npz").items()}
    network = CrossViewNetwork(SHRUNKEN)
    shapes = {key: tensor.shape for key, tensor in network.state_dict().items()}
    shapes |= {f"aggregator.patch_embed.{key}": value.shape for key, value in Encoder(SHRUNKEN).state_dict().items()}
    published = {key.removeprefix("encoder.") for key in listed(real_data / "vggt/anysplat_state_dict.tsv")}
    checkpoint = {key: seeded(key, shape) for key, shape in shapes.items() if key in published}
    weights.load_backbone(network, checkpoint, "seeded")
    rgb = reference["images"]
    photos = Images(weights.load_encoder(SHRUNKEN, checkpoint, "seeded")(rgb), rgb, torch.randn(2, HINTS, 42, 56))

    for tile in (None, random_images(1, 3, 3, SHRUNKEN)):
        places = torch.rand(2, 3, 4, 2)
        with torch.no_grad():
            tokens, output = network.aggregate(photos, tile, places).photos, network(photos, tile, places)
            gaussians = network.gaussian_param_head(tokens, (3, 4), rgb, photos.hints)
        ours = {
            "tokens_first": tokens[0],
            "tokens_last": tokens[-1],
            "pose": torch.cat([output.poses[:, :7], output.poses[:, 7:].relu()], dim=1),
            "depth": output.photos.geometry.exp()[..., None],
            "confidence": output.photos.confidence,
            "gaussian_raw_stride7": gaussians[..., ::7, ::7],
        }
        for key, value in ours.items():
            # Rounding in float32 through some thirty layers.
            torch.testing.assert_close(value, reference[key], rtol=1e-3, atol=2e-4, msg=lambda m, k=key: f"{k}: {m}")


def test_the_encoder_agrees_with_transformers(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=518)
    theirs = disturbed(Dinov2Model(config)).eval()
    theirs.save_pretrained(tmp_path)
    size = replace(SMALL, encoder_width=16, encoder_blocks=2, encoder_heads=2)
    ours = weights.load_encoder(size, weights.read_checkpoint(str(tmp_path)), "tiny")
    rgb = torch.rand(2, 3, 42, 70)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = theirs((rgb - mean) / deviation).last_hidden_state[:, 1:]
    torch.testing.assert_close(ours(rgb).flatten(1, 2), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("count", [1, 3])
def test_an_untrained_network_corrects_nothing(count):
    output = CrossViewNetwork(SMALL)(random_images(count, 2, 3), random_images(1, 4, 4), torch.rand(count, 2, 3, 2))
    assert output.photos.geometry.shape == (count, 16, 24)
    for dense in (output.photos, output.tile):
        assert not dense.geometry.any() and not dense.attributes.any()


def test_photos_and_tile_inform_each_other():
    torch.manual_seed(0)
    network, places = disturbed(CrossViewNetwork(SMALL)), torch.rand(2, 2, 3, 2)
    photos, tile = random_images(2, 2, 3), random_images(1, 4, 4)
    output = network(photos, tile, places)
    assert not torch.allclose(output.photos.geometry, network(photos, random_images(1, 4, 4), places).photos.geometry)
    assert not torch.allclose(output.tile.geometry, network(random_images(2, 2, 3), tile, places).tile.geometry)


def test_checkpointing_changes_no_gradient():
    torch.manual_seed(0)
    network = disturbed(CrossViewNetwork(SMALL))
    inputs = (random_images(2, 2, 3), random_images(1, 4, 4), torch.rand(2, 2, 3, 2))
    gradients = []
    for network.aggregator.checkpointing in (False, True):
        output = network(*inputs)
        total = output.photos.geometry.sum() + output.tile.geometry.sum()
        gradients.append(torch.autograd.grad(total, list(network.aggregator.parameters())))
    torch.testing.assert_close(*gradients)


def test_saved_weights_carry_their_size_and_encoder(tmp_path):
    network = disturbed(CrossViewNetwork(replace(SMALL, width=48, photo_patches=4)))
    weights.save_weights(network, "some/encoder", tmp_path / "w.safetensors")
    loaded, encoder = weights.load_weights(tmp_path / "w.safetensors")
    assert (loaded.size, encoder) == (network.size, "some/encoder")
    torch.testing.assert_close(loaded.state_dict(), network.state_dict())


def test_unusable_checkpoints_are_named(tmp_path):
    (tmp_path / "cut.safetensors").write_bytes(b"\x10\0\0")
    save_file({"aggregator.camera_token": torch.zeros(3)}, tmp_path / "other.safetensors")
    for name, cause in [("cut", "Cannot read"), ("absent", "no file"), ("other", r"camera_token has shape \(3,\)")]:
        path = str(tmp_path / f"{name}.safetensors")
        with pytest.raises(GeosplatError, match=cause) as error:
            weights.load_backbone(CrossViewNetwork(SMALL), weights.read_checkpoint(path), path)
        assert path in str(error.value)
