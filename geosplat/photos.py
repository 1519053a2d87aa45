"""Decoding photos and masks at a chosen size, with a clear message when a file is unusable."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, UInt8
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import STRIPBYTECOUNTS, STRIPOFFSETS, TILEBYTECOUNTS, TILEOFFSETS, TiffImageFile

from geosplat.errors import InputError

MAX_PHOTO_PIXELS = 500_000_000
# Pillow's own guard starts at 89 megapixels, which survey cameras exceed.
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PHOTO_PIXELS) if Image.MAX_IMAGE_PIXELS else None

_SHOWN_FROM_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_STORED_FROM_SHOWN = _SHOWN_FROM_STORED | {6: Image.Transpose.ROTATE_90, 8: Image.Transpose.ROTATE_270}

Size = tuple[int, int]
"""Width and height, in pixels."""


@dataclass(frozen=True)
class Header:
    """What a photo says of itself without being decoded."""

    stored_size: Size
    orientation: int
    """The EXIF tag, from 1 to 8."""

    def size(self, exif_applied: bool) -> Size:
        width, height = self.stored_size
        return (height, width) if exif_applied and self.orientation >= 5 else (width, height)

    @property
    def is_mirrored(self) -> bool:
        """Whether the stored pixels are a mirror image of the scene."""
        return self.orientation in (2, 4, 5, 7)

    def shown_from_stored(self, pixel: tuple[float, float]) -> tuple[float, float]:
        """Where a position among the stored pixels lies in the photo as a viewer shows it."""
        (x, y), (width, height) = pixel, self.stored_size
        x = width - x if self.orientation in (2, 3, 7, 8) else x
        y = height - y if self.orientation in (3, 4, 6, 7) else y
        return (y, x) if self.orientation >= 5 else (x, y)

    @property
    def quarter_turns_to_upright(self) -> int:
        """Anticlockwise. A mirroring tag only turns the photo's top upward, since no pose takes a mirrored picture."""
        return {3: 2, 4: 2, 5: 3, 6: 3, 7: 1, 8: 1}.get(self.orientation, 0)


def same_shape(a: Size, b: Size) -> bool:
    """Whether one could be a reduction of the other, with each side rounded either way."""
    return abs(a[0] * b[1] - a[1] * b[0]) < max(sum(a), sum(b))


def fitted(size: Size, long_side_px: int) -> Size:
    """The size, reduced if its long side is longer than this."""
    scale = min(1.0, long_side_px / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def read_header(path: Path) -> Header:
    with opened(path) as image:
        return _header(image)


def check_whole(path: Path) -> None:
    """Refuse a file that was cut short. Only its two ends are read, so thousands take a second."""
    with opened(path) as image, path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if isinstance(image, JpegImageFile):
            # The thumbnail, among the leading segments, has an end marker of its own.
            whole = data.rfind(b"\xff\xd9", 2 + sum(len(segment) + 4 for _, segment in image.applist)) >= 0
        elif isinstance(image, TiffImageFile):
            tags = image.tag_v2
            starts = tags.get(TILEOFFSETS) or tags.get(STRIPOFFSETS, ())
            lengths = tags.get(TILEBYTECOUNTS) or tags.get(STRIPBYTECOUNTS, ())
            whole = all(start + length <= len(data) for start, length in zip(starts, lengths, strict=False))
        else:
            whole = image.format != "PNG" or data.rfind(b"IEND") >= 0
        if not whole:
            raise OSError("the file is cut short")


def read_photo(
    path: Path, size: Size, exif_applied: bool, margin: int = 2
) -> tuple[UInt8[np.ndarray, "height width 3"], Bool[np.ndarray, "height width"] | None]:
    """Colours at `size`, and where the photo is opaque if it has transparency.

    A JPEG is reduced while it is decoded, so memory follows `size`; other formats are decoded whole. That reduction
    aliases, so it stops at `margin` times `size` and leaves the rest to a proper filter.
    """
    with opened(path) as image:
        header = _header(image)
        # Pillow turns a TIFF, and nothing else, as it loads it.
        is_shown = image.format == "TIFF"
        if is_shown == exif_applied:
            turn = None
        else:
            turn = (_STORED_FROM_SHOWN if is_shown else _SHOWN_FROM_STORED).get(header.orientation)
        if turn is not None and header.orientation >= 5:
            size = size[1], size[0]
        draft = image.draft(None, (margin * size[0], margin * size[1]))
        image.load()
        layers = [_eight_bit(image, path).resize(size, Image.Resampling.LANCZOS, draft[1] if draft else None)]
        if image.has_transparency_data:
            layers.append(_shrunk_mask(_alpha(image), 128, size))
        rgb, *opaque = (layer if turn is None else layer.transpose(turn) for layer in layers)
        return np.asarray(rgb.convert("RGB")), np.asarray(opaque[0]) > 0 if opaque else None


def read_mask(path: Path, size: Size) -> Bool[np.ndarray, "height width"]:
    """True where the mask is neither black nor transparent, over the whole of each pixel at `size`."""
    with opened(path) as image:
        # Any level but zero keeps a pixel, as in nerfstudio; but JPEG noise lifts black above zero.
        keep = _shrunk_mask(image.convert("L"), 128 if image.format == "JPEG" else 1, size)
        if image.has_transparency_data:
            return (np.asarray(keep) > 0) & (np.asarray(_shrunk_mask(_alpha(image), 128, size)) > 0)
        return np.asarray(keep) > 0


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """The image, not yet decoded. Any fault in reading it, here or in the block, becomes an `InputError`."""
    too_large = InputError(f"{path} has more than the limit of {MAX_PHOTO_PIXELS:,} pixels. Reduce or crop it.")
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PHOTO_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Restore it, or correct or remove the entry that names it.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read as an image ({error}). Copy it again, convert it to JPEG, PNG or TIFF, "
            "or leave it out."
        ) from error


def _header(image: Image.Image) -> Header:
    # The PNG class would decode the whole image, in search of tags behind it.
    tags = Image.Image.getexif(image)
    orientation = tags.get(ExifTags.Base.Orientation)
    size = (tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]) if image.format == "TIFF" else image.size
    return Header(size, int(orientation) if orientation in _SHOWN_FROM_STORED else 1)


def _eight_bit(image: Image.Image, path: Path) -> Image.Image:
    """As grey or RGB. Pillow itself reduces 16-bit colour, but would clip 16-bit grey."""
    if image.mode.startswith("I;16"):
        return Image.fromarray(cv2.convertScaleAbs(np.asarray(image, np.uint16), alpha=1 / 257))
    if image.mode in ("I", "F"):
        raise InputError(f"{path} has signed or 32-bit samples, which have no set white. Convert it to 8 or 16 bits.")
    if image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _alpha(image: Image.Image) -> Image.Image:
    return (image if image.mode in ("RGBA", "LA") else image.convert("RGBA")).getchannel("A")


def _shrunk_mask(levels: Image.Image, least: int, size: Size) -> Image.Image:
    """White where all levels under a pixel are at least `least`. A box filter would miss those on its border."""
    kept = levels.point(lambda level: 255 * (level >= least))
    return kept.resize(size, Image.Resampling.BILINEAR).point(lambda level: 255 * (level == 255))
