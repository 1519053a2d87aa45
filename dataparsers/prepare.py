"""From any reader's survey to a scene folder."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from dataparsers.framing import choose_frame
from dataparsers.survey import TRAINING, Survey
from dataparsers.working_image import WorkingImage
from geosplat.errors import InputError
from geosplat.maps.request import LayerRequest, describe
from geosplat.progress import say, stage
from geosplat.scene_folder import Points, PreparedView, ViewWithPixels, write_scene

MIN_IMAGE_SIZE_PX = 16
MAX_IMAGE_SIZE_PX = 8000
"""Undistortion may sample four times as finely, and OpenCV remaps at most 32,767 pixels a side."""


def check_image_size(max_image_size_px: int) -> None:
    if not MIN_IMAGE_SIZE_PX <= max_image_size_px <= MAX_IMAGE_SIZE_PX:
        raise InputError(
            f"--max-image-size is {max_image_size_px}. Give the long side in pixels, from {MIN_IMAGE_SIZE_PX} to "
            f"{MAX_IMAGE_SIZE_PX}."
        )


def with_height_datum(survey: Survey, datum: str | None) -> Survey:
    """What `--height-datum` means in every layout: it names the datum, and changes no height."""
    if not datum:
        return survey
    if survey.origin is None:
        return replace(survey, found=(*survey.found, "--height-datum is ignored, as the scene is not georeferenced."))
    found = (*survey.found, f"--height-datum names the height datum: {datum}.")
    return replace(survey, origin=replace(survey.origin, height_datum=datum), found=found)


def prepare_scene(survey: Survey, folder: Path, max_image_size_px: int, layers: LayerRequest | None = None) -> None:
    """Say what was found, and write `folder` whole or not at all."""
    check_image_size(max_image_size_px)
    images = [WorkingImage.plan(photo, max_image_size_px) for photo in survey.photos]
    training = [image for image in images if image.photo.splits == TRAINING]
    held_out = [image for image in images if image.photo.splits != TRAINING]
    frame, frame_account = choose_frame([image.camera for image in training], survey.points.xyz, survey.origin)
    found = (
        *survey.found,
        f"Photos: {len(training)} to train on and {len(held_out)} held out. Points: {len(survey.points.xyz):,}.",
        *_describe_sizes(images),
        frame_account,
    )
    for line in (*found, *(f"Left out {entry.path}: {entry.reason}." for entry in survey.left_out)):
        say(line)
    maps = (layers or LayerRequest()).read([frame.camera_in_scene(image.camera) for image in training], frame)
    for line in describe(maps):
        say(line)

    def views() -> Iterator[ViewWithPixels]:
        names = _view_names(training) | _view_names(held_out)
        for count, image in enumerate(images, 1):
            view = PreparedView(names[image], frame.camera_in_scene(image.camera), image.photo.splits, image.original)
            yield view, *image.pixels()
            if count % 50 == 0:
                say(f"  {count} of {len(images)}")

    points = Points(frame.scene_from_world(survey.points.xyz), survey.points.rgb)
    with stage("Preparing the photos"):
        write_scene(folder, frame, views(), points, (*found, *describe(maps)), survey.left_out, maps)


def _describe_sizes(images: Sequence[WorkingImage]) -> Iterator[str]:
    sizes = Counter(f"{image.camera.width} x {image.camera.height}" for image in images).most_common()
    yield f"Working size: {', '.join(size for size, _ in sizes[:3])}{' and others' if len(sizes) > 3 else ''}."
    if resized := [image for image in images if image.original.lens.width != image.photo.lens.width]:
        yield (
            f"Cameras were scaled to fit photos of another size: {resized[0].photo.path.name} and "
            f"{len(resized) - 1} more."
        )


def _view_names(images: Sequence[WorkingImage]) -> dict[WorkingImage, str]:
    """Stems, told apart by folder and then by number. Case is ignored, as some file systems ignore it."""
    stems = Counter(image.photo.path.stem.casefold() for image in images)
    taken, names = set(stems), {}
    for image in images:
        path = image.photo.path
        name = path.stem
        if stems[name.casefold()] > 1:
            name, number = f"{path.parent.name}_{path.stem}", 1
            while name.casefold() in taken:
                number += 1
                name = f"{path.parent.name}_{path.stem}_{number}"
            taken.add(name.casefold())
        names[image] = name
    return names
