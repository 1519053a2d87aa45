"""Sparse points for posed photos that come without any."""

from collections.abc import Iterator, Sequence

import numpy as np

from dataparsers.survey import Photo
from dataparsers.working_image import WorkingImage
from geosplat.capture import View
from geosplat.progress import stage
from geosplat.scene_folder import Points

_SIZE_PX = 800
_PHOTOS_AT_ONCE = 64


def triangulated_points(photos: Sequence[Photo]) -> Points:
    """In the photos' world coordinates. There may be none."""
    from geosplat.depth.tie_points import triangulate

    images = [WorkingImage.plan(photo, _SIZE_PX) for photo in photos]
    with stage("Triangulating points"):
        parts = [triangulate([_view(image) for image in group]) for group in _neighbourhoods(images)]
    return Points(np.concatenate([xyz for xyz, _ in parts]), np.concatenate([rgb for _, rgb in parts]))


def _view(image: WorkingImage) -> View:
    return View(image.photo.path.name, image.camera, *image.pixels())


def _neighbourhoods(images: Sequence[WorkingImage]) -> Iterator[Sequence[WorkingImage]]:
    """Halve the site along its longest side until each part's photos fit in memory together."""
    if len(images) <= _PHOTOS_AT_ONCE:
        yield images
        return
    positions = np.array([image.camera.position for image in images])
    for half in np.array_split(np.argsort(positions[:, np.ptp(positions, axis=0).argmax()], kind="stable"), 2):
        yield from _neighbourhoods([images[index] for index in half])
