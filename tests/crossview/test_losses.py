"""The losses, and the examples that they are computed on."""
# ruff: noqa: F811

from dataclasses import fields, replace

import numpy as np
import pytest
import torch

from crossview_ns.examples import ManyScenes, OneScene
from crossview_ns.losses import confidence_weighted, losses
from crossview_ns.options import ExampleOptions, LossWeights
from crossview_ns.priors import assemble
from tests.crossview.learning import kit  # noqa: F401

HEADS = {
    "depth": "depth_head",
    "depth_slope": "photo_attributes",
    "camera": "camera_head",
    "consistency": "photo_attributes",
    "ground_colour": "photo_attributes",
    "perceptual": "photo_attributes",
    "height": "height_head",
    "satellite_colour": "tile_attributes",
    "combined_colour": "tile_attributes",
    "orthographic": "tile_attributes",
    "sky_depth": "photo_attributes",
    "sky_opacity": "photo_attributes",
}
"""A part of the network that each loss must reach."""
OTHER_OPTIONS = {"prior_depth", "confidence_alpha", "perceptual_crop_px"}


def pixel_distance(first, second, normalize):
    return (first - second).abs().mean()


def terms(model, example, weights=None, prediction=None):
    prediction = prediction or model.predict(example.scene)
    return losses(prediction, example.labels, weights or LossWeights(), np.random.default_rng(0), pixel_distance)


def first_example(model, scene):
    return ManyScenes(model, ExampleOptions(dsm_share=0), [scene], 0).get(0)


def test_every_loss_has_a_weight_and_reaches_its_head(kit):
    assert set(HEADS) == {field.name for field in fields(LossWeights)} - OTHER_OPTIONS
    model = kit.splatter()
    example = first_example(model, kit.scene())
    # Call the road sky, so that the priors have certainly put some of it too near.
    inputs = tuple(replace(target, sky=target.sky | target.sky.flip(0)) for target in example.labels.inputs)
    example = replace(example, labels=replace(example.labels, inputs=inputs))
    usual = terms(model, example)
    for name, head in HEADS.items():
        alone = terms(model, example, LossWeights(**dict.fromkeys(HEADS, 0.0) | {name: 2 * getattr(LossWeights, name)}))
        if name != "perceptual":  # It follows the two colour losses.
            assert set(alone) == {name}
        if name not in ("perceptual", "satellite_colour"):
            assert alone[name].item() == pytest.approx(2 * usual[name].item(), rel=1e-5)
        parameters = list(getattr(model.network, head).parameters())
        gradients = torch.autograd.grad(usual[name], parameters, retain_graph=True, materialize_grads=True)
        assert 0 < sum(gradient.abs().sum() for gradient in gradients) < torch.inf, name


def test_losses_without_labels_or_a_tile_are_left_out(kit):
    model = kit.splatter()
    found = terms(model, first_example(model, replace(kit.scene(use_tile=False), labels={})))
    assert set(HEADS) - set(found) == {"depth", "depth_slope", "height", "satellite_colour", "orthographic"}


def test_without_true_depth_the_priors_hold_the_prediction(kit):
    model = kit.splatter()
    example = first_example(model, replace(kit.scene(), labels={}))
    assert terms(model, example)["prior_depth"] == 0
    model.network.photo_attributes.bias.data[0] = 1
    assert terms(model, example)["prior_depth"] > 0.001


def test_confidence_is_best_at_alpha_over_the_error_and_ignores_unknowns():
    confidence = torch.tensor([4.0, 2.0, 7.0], requires_grad=True)
    loss = confidence_weighted(torch.tensor([0.05, -0.1, torch.nan]), confidence, 0.2)
    assert loss.item() == pytest.approx(0.2 - 0.1 * np.log(8), abs=1e-6)
    assert torch.autograd.grad(loss, confidence)[0].abs().max() < 1e-6


def test_the_orthographic_loss_sees_the_tile_and_not_the_sky(kit):
    model = kit.splatter()
    example = first_example(model, kit.scene())
    tile, prediction = example.scene.priors.tile, model.predict(example.scene)
    mirrored = assemble(replace(example.scene.priors, tile=replace(tile, rgb=1 - tile.rgb)))
    wrong = terms(model, example, prediction=replace(prediction, assembly=mirrored))
    assert terms(model, example)["orthographic"] < 0.5 * wrong["orthographic"]


def test_height_labels_lie_on_the_tiles_pixels(kit):
    model, scene = kit.splatter(), kit.scene()
    example = first_example(model, scene)
    expected_m = scene.true_heights.up_m
    assert np.nanmax(np.abs(example.labels.height.numpy() / scene.capture.frame.scale - expected_m)) < 0.05


def test_adapting_predicts_each_photo_from_the_others_and_never_sees_a_held_out_one(kit):
    scene = kit.scene()
    examples = OneScene(kit.splatter(), ExampleOptions(), scene)
    positions = [tuple(view.camera.position) for view in scene.capture.views]
    assert examples.count == 2
    for number in range(2):
        labels = examples.get(number).labels
        assert [tuple(target.camera.position) for target in labels.others] == [positions[number]]
        assert [tuple(target.camera.position) for target in labels.inputs] == [positions[1 - number]]


def test_examples_are_kept_only_while_memory_is_plentiful(kit, monkeypatch):
    monkeypatch.setattr("geosplat.memory.free_bytes", lambda device: 8e9)
    examples = ManyScenes(kit.splatter(), ExampleOptions(), [kit.scene()], 0)
    assert examples.get(0) is examples.get(0)
    monkeypatch.setattr("geosplat.memory.free_bytes", lambda device: 3e9)
    assert examples.get(1) is not examples.get(1)
