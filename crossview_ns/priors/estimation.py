"""From a capture to its priors."""

from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np
import torch

from crossview_ns.priors import colours
from crossview_ns.priors.casting import FAR_M, RAISED_M, Profiles, first_hits
from crossview_ns.priors.facades import guess_ranges, seen_skyline
from crossview_ns.priors.model import PhotoPrior, Priors, TilePrior
from crossview_ns.priors.patches import merge_pixels, redundant
from crossview_ns.priors.shots import rescaled, resized_mask, shots_of, stations
from crossview_ns.priors.sky import SkySegmenter, find_sky
from crossview_ns.priors.terrain import terrain_of
from crossview_ns.priors.tune import T
from geosplat.capture import Capture
from geosplat.depth.monocular import DepthPrior
from geosplat.gaussians import Origin
from geosplat.street_scene import HAND_HEIGHT_M

SKY_M = 1500.0



def estimate_priors(
    capture: Capture,
    camera_heights_m: Mapping[str, float] | None = None,
    *,
    photo_side_px: int = 518,
    tile_side_px: int = 518,
    sky_masks: Mapping[str, np.ndarray] | None = None,
    segmenter: SkySegmenter | None = None,
    monocular: DepthPrior | None = None,
    stereo: bool = True,
) -> Priors:
    """Depth for every photo, and height and colour for the tile, in the capture's scene frame.

    Args:
        camera_heights_m: Each photo's height above the street, by name. Hand height by default.
        photo_side_px: Larger photos are reduced to this longest side; `tile_side_px` does the same for the tile.
        sky_masks: Known skies, by name. Otherwise the `segmenter` finds them, and without one, geometry and colour.
    """
    shots, scale = shots_of(capture, photo_side_px), capture.frame.scale
    groups = stations(shots)
    feet = np.array([shots[group[0]].view.camera.position for group in groups])
    feet[:, 2] -= [(camera_heights_m or {}).get(shots[g[0]].view.name, HAND_HEIGHT_M) for g in groups]
    skies = []
    for shot in shots:
        if sky_masks and shot.view.name in sky_masks:
            skies.append(resized_mask(sky_masks[shot.view.name], shot.view.rgb.shape[1::-1]))
        else:
            skies.append(segmenter(shot.view.rgb) if segmenter else find_sky(shot))
    terrain = terrain_of(capture, feet, tile_side_px)
    if e := T("erode", 0):
        relief = terrain.top - terrain.street
        terrain = replace(terrain, top=terrain.street + np.minimum(relief, 0) + cv2.erode(np.maximum(relief, 0), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * e + 1,) * 2)))

    depths, grounds, confidences = [None] * len(shots), [None] * len(shots), [None] * len(shots)
    for group in groups:
        profiles = Profiles.around(shots[group[0]].view.camera.position, terrain)
        skyline, _ = seen_skyline([shots[i] for i in group], [skies[i] for i in group])
        _, ranges = profiles.skyline()
        reach = np.where(profiles.measured.any(axis=1), np.float32(100), 0)
        behind = np.where(np.isfinite(ranges), ranges, np.maximum(guess_ranges(skyline), reach)).astype(np.float32)
        for i in group:
            shot = shots[i]
            hits = first_hits(shot, profiles.top)
            distance = np.minimum(hits, behind[shot.azimuth])
            points = shot.rays * (distance / shot.reach)[..., None] + shot.view.camera.position.astype(np.float32)
            above = points[..., 2] - colours_sample(terrain, points)
            grounds[i] = (above < 0.15) & ~skies[i] & shot.view.usable
            depths[i] = np.where(skies[i], SKY_M / np.linalg.norm(shot.rays, axis=-1), distance / shot.reach).astype(np.float32)
            confidences[i] = np.where(hits <= distance, 0.6, 0.2).astype(np.float32)

    photos, solid = [], []
    for i, shot in enumerate(shots):
        rgb = shot.view.rgb / np.float32(255)
        opacity = np.where(shot.view.usable & ~redundant(i, shots, depths, skies), np.float32(T("op", 0.95)), np.float32(0))
        if capture.maps.imagery:
            opacity = np.where(grounds[i] & (-shot.slope < T("graze", 0.0)), np.float32(0), opacity)
        patches, patch_rgb, patch_opacity = merge_pixels(rgb, depths[i], opacity)
        origin = np.full(opacity.shape, Origin.ONE_PHOTO, np.uint8)
        arrays = (rgb, depths[i] * np.float32(scale), confidences[i], skies[i], origin, patches, patch_rgb, patch_opacity)
        photos.append(PhotoPrior(shot.view.name, rescaled(shot.view.camera, scale), *map(torch.from_numpy, arrays)))

    tile = None
    if capture.maps.imagery:
        near = [g & (-s.slope > 0.1) for g, s in zip(grounds, shots)]
        street = colours.from_above(terrain, shots, depths, near)
        walls = colours.from_above(terrain, shots, depths, [~g & ~s for g, s in zip(grounds, skies)])
        rgb = colours.matched_tile(terrain, street)
        wall_rgb = colours.spread(walls, T("ws", 8.0) / terrain.pixel_m)
        relief = np.maximum(terrain.top - terrain.street, 0)
        k = T("inset", 2)
        inset = relief - cv2.erode(relief, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * k + 1,) * 2))
        clearance = T("sink", 0.4) + np.where(inset > RAISED_M, inset, 0)
        arrays = (rgb, (terrain.top - clearance + T("sink", 0.4)) * scale, np.where(terrain.measured, 0.8, 0.1), terrain.imaged, wall_rgb, np.full_like(relief, T("sink", 0.4) * scale))
        tile = TilePrior(rescaled(terrain.camera, scale), *(torch.from_numpy(a if a.dtype == bool else a.astype(np.float32)) for a in arrays))
    return Priors(tuple(photos), tile, colours.backdrop(shots, skies, 1.6 * SKY_M * scale), scale)


def colours_sample(terrain, points):
    from crossview_ns.priors.shots import sample

    return sample(terrain.street, terrain.pixels(points[..., :2]))
