"""Multi-view stereo: the depth that overlapping photos measure."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from geosplat.capture import View
from geosplat.depth import patchmatch
from geosplat.depth.parallax import ParallaxFrame, transfer
from geosplat.depth.relief import Relief
from geosplat.depth.sampling import Sources
from geosplat.depth.sweep import sweep
from geosplat.depth.tie_points import grey_levels

_MOST_SOURCES = 4
_SWEEP_PIXELS = 50_000
_MOST_PLANES = 256
_GRID = 24
_ROUNDS = 4
_SMOOTHNESS = 0.12
_COLOUR_SCALE = 35.0
_AGREEMENT_PX = 2.0
_LEAST_EVIDENCE = 0.1
_LEAST_SUPPORT = 0.1


@dataclass(frozen=True, eq=False)
class _Photo:
    view: View
    frame: ParallaxFrame
    grey: np.ndarray

    def shrunk(self, factor: float) -> tuple[ParallaxFrame, np.ndarray]:
        size = (max(round(self.grey.shape[1] / factor), 1), max(round(self.grey.shape[0] / factor), 1))
        return self.frame.resized(*size), cv2.resize(self.grey, size, interpolation=cv2.INTER_AREA)


@dataclass(frozen=True)
class _Partner:
    """A photo that overlaps the reference."""

    index: int
    shift_px: float
    """How far a point moves in it, per unit of the reference's parallax."""
    zoom: float
    """Its pixels per pixel of the reference."""
    merit: float


def measure_depth(views: Sequence[View], relief: Relief) -> list[Float[np.ndarray, "height width"]]:
    """A depth map for each view, NaN wherever no other photo confirms it."""
    photos = [_Photo(view, relief.frame(view.camera), grey_levels(view)) for view in views]
    partners = [_partners(photo, photos) for photo in photos]
    planes = [_match(photo, photos, chosen, relief) for photo, chosen in zip(photos, partners, strict=True)]
    depths = []
    for index, photo in enumerate(photos):
        confirmed = _confirmed(index, photos, partners[index], planes)
        depth = photo.frame.depth(planes[index][..., patchmatch.PARALLAX])
        depths.append(np.where(confirmed, depth, np.nan).astype(np.float32))
    return depths


def _partners(photo: _Photo, photos: Sequence[_Photo]) -> list[_Partner]:
    """The photos that see most of this one's ground, from far enough away to measure it and near enough to match."""
    grid = photo.frame.resized(_GRID, _GRID)
    step = photo.frame.camera.width / _GRID
    level_ground, near = np.zeros((_GRID, _GRID)), grid.depth(np.zeros((_GRID, _GRID))) < grid.far
    partners, covers = [], []
    for index, other in enumerate(photos):
        matrix, camera = grid.into(other.frame), other.frame.camera
        level, raised = transfer(matrix, level_ground), transfer(matrix, level_ground + 1)
        seen = near & camera.contains(np.moveaxis(level[:2], 0, -1), level_ground + 1)
        if other is photo or seen[:, 1:].sum() < 4:
            continue
        zoom = np.nanmedian(np.linalg.norm(np.diff(level[:2], axis=2), axis=0)[seen[:, 1:]]) / step
        shift = np.nanmedian(np.linalg.norm(raised[:2] - level[:2], axis=0)[seen])
        baseline = shift / zoom
        if baseline > 0.005:
            merit = min(baseline / 0.12, 1) * min(0.5 / baseline, 1) * min(zoom, 1 / zoom)
            partners.append(_Partner(index, float(shift), float(zoom), float(merit)))
            covers.append(seen)
    chosen: list[_Partner] = []
    need = np.ones((_GRID, _GRID))
    while partners and len(chosen) < _MOST_SOURCES:
        best = int(np.argmax([p.merit * need[cover].sum() for p, cover in zip(partners, covers, strict=True)]))
        chosen.append(partners.pop(best))
        need[covers.pop(best)] *= 1 - 0.6 * chosen[-1].merit
    return chosen


def _match(photo: _Photo, photos: Sequence[_Photo], partners: Sequence[_Partner], relief: Relief) -> np.ndarray:
    """Sweep a small copy of the photo, then refine its planes on ever larger ones."""
    if not partners:
        return np.zeros((*photo.grey.shape, 4), np.float32)
    low, high = relief.search_range(photo.frame)
    baseline = np.average([p.shift_px / p.zoom for p in partners], weights=[p.merit for p in partners])
    coarsest = max(np.sqrt(photo.grey.size / _SWEEP_PIXELS), 1.0)
    planes = np.zeros((0, 0, 4), np.float32)
    for factor in np.geomspace(coarsest, 1, int(np.ceil(np.log2(coarsest) - 0.1)) + 1):
        frame, grey = photo.shrunk(factor)
        # A sharper source is reduced to the reference's resolution, or sampling it would alias.
        others = [photos[p.index].shrunk(factor * p.zoom if factor * p.zoom > 1.3 else 1.0) for p in partners]
        sources = Sources.of([image for _, image in others], [frame.into(other) for other, _ in others])
        pixel = factor / baseline
        if planes.size == 0:
            planes = np.zeros((*grey.shape, 4), np.float32)
            count = int(np.clip(1.3 * (high - low) / pixel, 32, _MOST_PLANES))
            planes[..., patchmatch.PARALLAX] = sweep(grey, sources, low, high, count)
        else:
            planes = _enlarged(planes, *grey.shape)
        rgb = cv2.resize(photo.view.rgb, grey.shape[::-1], interpolation=cv2.INTER_AREA)
        settings = patchmatch.Settings(pixel, low, high, _SMOOTHNESS, _COLOUR_SCALE)
        planes = patchmatch.refine(grey, rgb, sources, planes, _ROUNDS, settings)
    return planes


def _enlarged(planes: np.ndarray, height: int, width: int) -> np.ndarray:
    """Each new pixel takes the plane of the old one that it lies in."""
    zoom_y, zoom_x = height / planes.shape[0], width / planes.shape[1]
    v, u = (np.arange(height) + 0.5) / zoom_y, (np.arange(width) + 0.5) / zoom_x
    planes = planes[v.astype(int)][:, u.astype(int)]
    planes[..., patchmatch.PARALLAX] += planes[..., patchmatch.SLOPE_U] * (u % 1 - 0.5)
    planes[..., patchmatch.PARALLAX] += planes[..., patchmatch.SLOPE_V] * (v % 1 - 0.5)[:, None]
    planes[..., patchmatch.SLOPE_U] /= zoom_x
    planes[..., patchmatch.SLOPE_V] /= zoom_y
    return planes


def _confirmed(
    index: int, photos: Sequence[_Photo], partners: Sequence[_Partner], planes: Sequence[np.ndarray]
) -> np.ndarray:
    """Where a photo matched well, a partner found the same surface, and the agreement is more than a speck."""
    photo, parallax = photos[index], planes[index][..., patchmatch.PARALLAX]
    votes = np.zeros(parallax.shape, np.uint8)
    for partner in partners:
        other = photos[partner.index]
        u, v, there = transfer(photo.frame.into(other.frame), parallax)
        theirs = np.where(other.view.usable, planes[partner.index][..., patchmatch.PARALLAX], np.float32(np.nan))
        u, v = np.nan_to_num(u - 0.5, nan=-9), np.nan_to_num(v - 0.5, nan=-9)
        found = cv2.remap(theirs, u, v, cv2.INTER_NEAREST, borderMode=cv2.BORDER_CONSTANT, borderValue=(np.nan,))
        votes += np.abs(found - there) * float(np.clip(partner.shift_px / partner.zoom, 0.15, 1.0)) < _AGREEMENT_PX
    evidence = planes[index][..., patchmatch.EVIDENCE]
    confirmed = (votes > 0) & (evidence > _LEAST_EVIDENCE) & photo.view.usable
    support = cv2.blur(confirmed * evidence * np.sqrt(votes, dtype=np.float32), (11, 11))
    return confirmed & (support > _LEAST_SUPPORT)
