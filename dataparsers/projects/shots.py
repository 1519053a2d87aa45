"""From a project's named cameras to a survey: finding the photos, splitting them, and seeding points."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from dataparsers.georeference import evidence_files
from dataparsers.listing import list_photos
from dataparsers.ply_points import MAX_POINTS
from dataparsers.projects.seed_points import triangulated_points
from dataparsers.survey import TRAINING, Photo, Survey, check_photo_count, splits_from_indices
from geosplat.errors import InputError
from geosplat.lens import Lens
from geosplat.scene_folder import LeftOut, Points


@dataclass(frozen=True, eq=False)
class Shot:
    name: str
    """The photo's path within the folder of photos, perhaps without its suffix."""
    lens: Lens
    world_from_camera: Float[np.ndarray, "4 4"]


def pose_from_extrinsics(
    rotation: Float[np.ndarray, "3 3"], translation: Float[np.ndarray, "3"]
) -> Float[np.ndarray, "4 4"]:
    """World from camera, given the rotation and translation of camera from world."""
    return np.vstack([np.column_stack([rotation.T, -rotation.T @ translation]), [0, 0, 0, 1]])


def thinned_points(xyz_rgb: Float[np.ndarray, "n 6"]) -> Points:
    rows = xyz_rgb[:: max(1, -(-len(xyz_rgb) // MAX_POINTS))]
    rows = rows[np.isfinite(rows).all(axis=1)]
    return Points(rows[:, :3], np.clip(np.rint(rows[:, 3:]), 0, 255).astype(np.uint8))


def child(folder: Path, name: str) -> Path | None:
    """The folder's entry of this lower-case name, in any case."""
    entries = sorted(folder.iterdir(), reverse=True) if folder.is_dir() else []
    return next((entry for entry in entries if entry.name.lower() == name), None)


def common_files(root: Path) -> list[Path]:
    """The photos, their masks, and files that may place them on Earth."""
    paths = [*list_photos(root).photos, *sorted((root / "masks").rglob("*.png")), *evidence_files(root).values()]
    return [path for path in paths if path.is_file()]


def survey_of(
    shots: Sequence[Shot],
    points: Callable[[], Points],
    root: Path,
    source: Path,
    train_indices: Sequence[int] | None,
    found: Sequence[str],
) -> Survey:
    """`source` lists the shots, and `root` holds `images/` or the photos. `points` is called only if they are used."""
    check_photo_count(len(shots), source)
    if not shots:
        raise InputError(f"{source} has no posed photo. Solve the project again, or point --data at the photos alone.")
    listing, folder = list_photos(root), child(root, "images") or root
    located: dict[Path, Shot] = {}
    left_out = []
    for shot, path in zip(shots, _locate(shots, folder, listing.photos), strict=True):
        if path is None:
            left_out.append(LeftOut(folder / shot.name, f"{source.name} names it, but there is no such photo"))
        elif located.setdefault(path, shot) is not shot:
            raise InputError(f"{source} has two poses for {path}. Remove one.")
    if not located:
        raise InputError(
            f"{folder} holds none of the photos that {source} names, such as {shots[0].name}. Put them in "
            f"{root / 'images'}."
        )
    splits = splits_from_indices(list(located), range(len(located)) if train_indices is None else train_indices)
    photos = tuple(
        Photo(path, located[path].lens, located[path].world_from_camera, split, _mask(path, folder, root))
        for path, split in splits.items()
    )
    unposed = set(listing.photos) - set(located) - {photo.mask_path for photo in photos}
    left_out += [LeftOut(path, f"{source.name} has no pose for it") for path in sorted(unposed)]

    training = [photo for photo in photos if photo.splits == TRAINING]
    has_split = len(training) < len(photos)
    seeds = Points.none() if has_split else points()
    if not len(seeds.xyz):
        seeds = triangulated_points(training)
        reason = "so that held-out photos give none" if has_split else "since the project has none"
        found = [*found, f"Points were triangulated from the training photos, {reason}."]
    return Survey(photos, seeds, None, tuple(found), (*left_out, *listing.left_out))


def _locate(shots: Sequence[Shot], folder: Path, photos: Sequence[Path]) -> Iterator[Path | None]:
    """Projects move between systems that differ in slashes, case and accents, and photos get converted."""

    def key(path: Path) -> str:
        return unicodedata.normalize("NFC", str(path)).casefold()

    index = defaultdict(list)
    for photo in photos:
        for form in (photo, photo.with_suffix("")):
            index[key(form)].append(photo)
    for shot in shots:
        path = folder / shot.name.replace("\\", "/")
        forms = (path, path.with_suffix(""), folder / path.name)
        alike = next((index[key(form)] for form in forms if key(form) in index), [])
        yield path if path.is_file() else alike[0] if len(alike) == 1 else None


def _mask(photo: Path, folder: Path, root: Path) -> Path | None:
    """As COLMAP and OpenSfM name them, as nerfstudio does, and as ODM does."""
    within = root / "masks" / (photo.relative_to(folder) if photo.is_relative_to(folder) else photo.name)
    beside = photo.with_stem(f"{photo.stem}_mask")
    candidates = (Path(f"{within}.png"), within.with_suffix(".png"), beside, beside.with_suffix(".png"))
    return next((path for path in candidates if path.is_file()), None)
