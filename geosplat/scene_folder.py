"""A prepared scene on disk: all that training and later commands need, whatever layout the input had."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal
from zipfile import BadZipFile

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image

from geosplat.camera import Camera
from geosplat.capture import Capture, View
from geosplat.errors import InputError
from geosplat.files import written_whole
from geosplat.geo.frame import EnuOrigin, SceneFrame
from geosplat.lens import Lens
from geosplat.maps.layers import MapLayers

FORMAT_VERSION = 1
_INDEX = "scene.json"
_POINTS = "points.npz"
_READ_ERRORS = (OSError, EOFError, BadZipFile, ValueError, KeyError, TypeError)

Split = Literal["train", "val", "test"]


@dataclass(frozen=True)
class Original:
    """The photo from which a working image was made. It may since have been moved or deleted."""

    path: Path
    lens: Lens
    """At the photo's full size."""
    exif_applied: bool = False
    """Whether `lens` describes the photo as a viewer shows it, rather than its stored pixels."""
    quarter_turns: int = 0
    """How often the undistorted image was turned anticlockwise to stand upright."""


@dataclass(frozen=True, eq=False)
class PreparedView:
    """A view without its pixels."""

    name: str
    """The photo's stem, lengthened only where two training views, or two held-out ones, would share it."""
    camera: Camera
    """In the scene frame, at the working size."""
    splits: tuple[Split, ...]
    """Either "train" alone, or one or both of "val" and "test"."""
    original: Original

    @property
    def trains(self) -> bool:
        return "train" in self.splits


@dataclass(frozen=True, eq=False)
class Points:
    """Sparse points and their colours."""

    xyz: Float[np.ndarray, "n 3"]
    rgb: UInt8[np.ndarray, "n 3"]

    @classmethod
    def none(cls) -> "Points":
        return cls(np.zeros((0, 3)), np.zeros((0, 3), np.uint8))


@dataclass(frozen=True)
class LeftOut:
    """An input file that the scene does not use."""

    path: Path
    reason: str


@dataclass(frozen=True, eq=False)
class PreparedScene:
    """The contents of a scene folder, with cameras and points in the scene frame."""

    folder: Path
    frame: SceneFrame
    views: tuple[PreparedView, ...]
    points: Points
    found: tuple[str, ...]
    """What the input held and what was assumed of it, one sentence each."""
    left_out: tuple[LeftOut, ...]

    def split(self, split: str) -> tuple[PreparedView, ...]:
        """The views of "train", "val" or "test". The last two may have none."""
        return tuple(view for view in self.views if split in view.splits)

    def image_path(self, view: PreparedView) -> Path:
        return _view_file(self.folder, "images", view)

    def mask_path(self, view: PreparedView) -> Path | None:
        """Either every view of a split has a mask, or none has."""
        path = _view_file(self.folder, "masks", view)
        return path if path.parent.is_dir() else None

    def load(self, view: PreparedView) -> View:
        """Decode one view's working image and mask."""
        mask_path = self.mask_path(view)
        mask = None if mask_path is None else _read_png(mask_path) > 0
        return View(
            view.name, view.camera, _read_png(self.image_path(view)), None if mask is None or mask.all() else mask
        )

    def maps(self) -> MapLayers:
        """Read the basemap and the DEM, where the scene has them."""
        try:
            return MapLayers.load(self.folder)
        except _READ_ERRORS as error:
            raise _damaged(self.folder, error) from error

    def capture(self) -> Capture:
        """The training views, the points and the map layers. No held-out image is opened."""
        views = tuple(self.load(view) for view in self.split("train"))
        return Capture(views, self.points.xyz, self.frame, self.maps())


ViewWithPixels = tuple[PreparedView, UInt8[np.ndarray, "height width 3"], Bool[np.ndarray, "height width"] | None]


def write_scene(
    folder: Path,
    frame: SceneFrame,
    views: Iterable[ViewWithPixels],
    points: Points,
    found: Sequence[str] = (),
    left_out: Sequence[LeftOut] = (),
    maps: MapLayers | None = None,
) -> None:
    """Create `folder`, whole or not at all. `views` is consumed one at a time, so it may be a generator."""
    with written_whole(folder) as draft:
        draft.mkdir()
        written = []
        for view, rgb, mask in views:
            _write_png(_view_file(draft, "images", view), rgb)
            if mask is not None:
                _write_png(_view_file(draft, "masks", view), mask)
            written.append(view)
        # nerfstudio wants a mask for every view of a split, or for none.
        for view in written:
            path = _view_file(draft, "masks", view)
            if path.parent.is_dir() and not path.exists():
                _write_png(path, np.ones((view.camera.height, view.camera.width), bool))
        np.savez(draft / _POINTS, xyz=points.xyz, rgb=points.rgb)
        if maps:
            maps.save(draft)
        index = {
            "version": FORMAT_VERSION,
            "found": list(found),
            "left_out": [asdict(entry) for entry in left_out],
            "frame": asdict(frame),
            "views": [asdict(view) for view in written],
        }
        (draft / _INDEX).write_text(json.dumps(index, indent=1, default=_plain), encoding="utf-8")


def read_scene(folder: Path) -> PreparedScene:
    """Read a scene folder, without decoding any image."""
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        if index["version"] != FORMAT_VERSION:
            raise InputError(
                f"{folder} is a scene of format {index['version']}, and this release reads format {FORMAT_VERSION}. "
                "Use the release that wrote it, or train again."
            )
        with np.load(folder / _POINTS) as arrays:
            points = Points(arrays["xyz"], arrays["rgb"])
        return PreparedScene(
            folder=folder.absolute(),
            frame=_frame_from(**index["frame"]),
            views=tuple(_view_from(**view) for view in index["views"]),
            points=points,
            found=tuple(index["found"]),
            left_out=tuple(LeftOut(Path(entry["path"]), entry["reason"]) for entry in index["left_out"]),
        )
    except _READ_ERRORS as error:
        raise _damaged(folder, error) from error


def _view_file(folder: Path, kind: str, view: PreparedView) -> Path:
    return folder / kind / ("train" if view.trains else "held_out") / f"{view.name}.png"


def _write_png(path: Path, pixels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Photos barely shrink at higher levels, which take several times as long.
    Image.fromarray(pixels).convert("RGB" if pixels.ndim == 3 else "L").save(path, compress_level=1)


def _read_png(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as image:
            return np.array(image)
    except OSError as error:
        raise _damaged(path, error) from error


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{path} is damaged or incomplete ({error}). Restore it, or delete the scene folder to have it prepared again."
    )


def _plain(value: Path | np.ndarray | np.generic) -> Any:
    return str(value) if isinstance(value, Path) else value.tolist()


def _frame_from(origin: dict | None, centre_world: list, rotation: list, scale: float) -> SceneFrame:
    return SceneFrame(EnuOrigin(**origin) if origin else None, np.array(centre_world), np.array(rotation), scale)


def _view_from(name: str, camera: dict, splits: list, original: dict) -> PreparedView:
    lens: dict = {key: tuple(value) if isinstance(value, list) else value for key, value in original["lens"].items()}
    camera["world_from_camera"] = np.array(camera["world_from_camera"])
    original.update(path=Path(original["path"]), lens=Lens(**lens))
    return PreparedView(name, Camera(**camera), tuple(splits), Original(**original))
