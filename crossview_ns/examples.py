"""Training examples: some of a scene's photos as input, the rest as targets, and whatever labels exist."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from crossview_ns.inputs import SceneInput
from crossview_ns.losses import Labels, Target
from crossview_ns.options import ExampleOptions
from crossview_ns.priors import Priors
from crossview_ns.priors.shots import resized_mask, sample, shrunk
from crossview_ns.splatter import Splatter
from geosplat import memory
from geosplat.capture import View
from geosplat.street_scene import StreetScene

_SAME_SPOT_M = 1.0
_MOST_TARGETS = 16


@dataclass(frozen=True, eq=False)
class Example:
    scene: SceneInput
    labels: Labels


class Examples:
    """Examples by number, each made when it is first wanted and the same every time."""

    def __init__(self, splatter: Splatter, options: ExampleOptions, count: int) -> None:
        options.check()
        self.splatter, self.options, self.count = splatter, options, count
        self._kept: dict[int, Example] = {}
        self._reserve_bytes = memory.free_bytes(splatter.device) / 2

    def get(self, number: int) -> Example:
        """Every pass takes each example once, so the first ones made are as good to keep as any."""
        example = self._kept.get(number) or self._make(number)
        if len(self._kept) < self.options.cached and memory.free_bytes(self.splatter.device) > self._reserve_bytes:
            self._kept[number] = example
        return example

    def _make(self, number: int) -> Example:
        raise NotImplementedError

    def _example(self, scene: StreetScene, inputs: Sequence[View], others: Sequence[View]) -> Example:
        given = replace(scene, capture=replace(scene.capture, views=tuple(inputs)))
        priors = self.splatter.priors(given, self.options.photo_side_px, self.options.tile_side_px)
        seen, novel = (tuple(self._target(scene, view) for view in views) for views in (inputs, others[:_MOST_TARGETS]))
        return Example(self.splatter.encode(priors), Labels(seen, novel, _true_height(scene, priors)))

    def _target(self, scene: StreetScene, view: View) -> Target:
        truth = scene.labels_of(view)
        small = shrunk(replace(view, camera=truth.camera or view.camera), self.options.photo_side_px)
        size = (small.camera.width, small.camera.height)
        sky = None if truth.sky is None else resized_mask(truth.sky, size)
        depth = None if truth.depth is None else cv2.resize(truth.depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
        arrays = (small.rgb / np.float32(255), small.usable, sky, depth)
        tensors = [None if array is None else torch.tensor(array, device=self.splatter.device) for array in arrays]
        return Target(small.camera, *tensors)  # type: ignore[arg-type]


class OneScene(Examples):
    """Adaptation: the photos of each spot are predicted from those taken elsewhere. Held-out views play no part."""

    def __init__(self, splatter: Splatter, options: ExampleOptions, scene: StreetScene) -> None:
        self.scene = replace(scene, held_out=())
        self.spots = _spots(scene.capture.views, scene.capture.frame.scale)
        super().__init__(splatter, options, len(self.spots))

    def _make(self, number: int) -> Example:
        targets = self.spots[number]
        elsewhere = [view for view in self.scene.capture.views if view not in targets]
        inputs = _nearest(elsewhere or targets, targets[0])[: self.options.most_photos]
        return self._example(self.scene, inputs, targets if elsewhere else ())


class ManyScenes(Examples):
    """Learning to transfer. Every view of these scenes may be an input or a target, so none of them is ever scored."""

    def __init__(self, splatter: Splatter, options: ExampleOptions, scenes: Sequence[StreetScene], seed: int) -> None:
        super().__init__(splatter, options, len(scenes) * options.per_scene)
        self.scenes, self.seed = scenes, seed

    def _make(self, number: int) -> Example:
        variant, index = divmod(number, len(self.scenes))
        random, scene = np.random.default_rng([self.seed, number]), self.scenes[index]
        capture, views = scene.capture, [*scene.capture.views, *scene.held_out]
        inputs = list(capture.views)
        if variant > 0 or not scene.held_out or len(inputs) > self.options.most_photos:
            count = random.integers(1, max(min(len(views) // 2, self.options.most_photos), 1) + 1)
            inputs = _nearest(views, views[random.integers(len(views))])[: 2 * count]
            inputs = [inputs[chosen] for chosen in random.permutation(len(inputs))[:count]]
        maps = capture.maps if random.random() < self.options.dsm_share else replace(capture.maps, heights=None)
        heights_m = dict(scene.camera_heights_m)
        if heights_m:
            heights_m = (
                dict.fromkeys((view.name for view in views), float(np.median([*heights_m.values()]))) | heights_m
            )
        scene = replace(
            scene,
            capture=replace(capture, maps=maps),
            camera_heights_m=heights_m,
            true_heights=scene.true_heights or capture.maps.heights,
        )
        return self._example(scene, inputs, _nearest([view for view in views if view not in inputs], inputs[0]))


def _spots(views: Sequence[View], units_per_m: float) -> list[list[View]]:
    spots: list[list[View]] = []
    for view in views:
        near = (spot for spot in spots if _distance(spot[0], view) < _SAME_SPOT_M * units_per_m)
        if (spot := next(near, None)) is None:
            spots.append(spot := [])
        spot.append(view)
    return spots


def _distance(first: View, second: View) -> float:
    return float(np.linalg.norm(first.camera.position - second.camera.position))


def _nearest(views: Sequence[View], to: View) -> list[View]:
    return sorted(views, key=lambda view: _distance(view, to))


def _true_height(scene: StreetScene, priors: Priors) -> torch.Tensor | None:
    if scene.true_heights is None or priors.tile is None:
        return None
    camera, frame, truth = priors.tile.camera, scene.capture.frame, scene.true_heights
    places = frame.world_from_scene(camera.unproject(camera.pixel_centres(), np.zeros((camera.height, camera.width))))
    pixels = truth.grid.camera(0.0).project(places)[0]
    up_m = sample(np.pad(truth.up_m.astype(np.float32), 1, constant_values=np.nan), pixels + 1)
    return priors.tile.height.new_tensor((up_m - frame.centre_world[2]) * frame.scale)
