"""A photo's EXIF and XMP as one table of text, wherever the file keeps them."""

import math
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring
from PIL import ExifTags, Image

from geosplat.photos import opened

_GDAL_METADATA = 42112
_GDAL_NAMES = {"PixelXDimension": "ExifImageWidth", "PixelYDimension": "ExifImageHeight"}
_XMP_PREFIXES = {
    "www.dji.com/drone-dji/1.0": "dji",
    "pix4d.com/camera/1.0": "Camera",
    "pix4d.com/1.0": "Camera",
}
_XMP_NAME = re.compile(r"\{https?://(.*?)/?\}(.*)")


@dataclass(frozen=True)
class Tags:
    """EXIF goes by Pillow's names, and XMP by "dji:" or "Camera:" and its name, whatever prefix the file uses."""

    values: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> "Tags":
        values: dict[str, str] = {}
        with warnings.catch_warnings(), opened(path) as image:
            warnings.simplefilter("ignore")
            # The PNG class would decode the whole image, in search of tags behind it.
            exif = Image.Image.getexif(image)
            for source in (_gdal_tags(exif.get(_GDAL_METADATA)), _exif_tags(exif), _xmp_tags(image.info.get("xmp"))):
                with suppress(ParseError, ValueError, TypeError, OSError, SyntaxError, struct.error):
                    values.update(source)
        return cls(values)

    def text(self, name: str) -> str:
        return self.values.get(name, "").strip("\0 \t\r\n")

    def numbers(self, name: str) -> list[float]:
        return parse_numbers(self.text(name))

    def number(self, *names: str) -> float | None:
        """The first of these tags that holds one number."""
        return next((numbers[0] for name in names if len(numbers := self.numbers(name)) == 1), None)


def parse_numbers(text: str) -> list[float]:
    """Empty unless the whole text is finite numbers."""
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def _exif_tags(exif: Image.Exif) -> Iterator[tuple[str, str]]:
    for directory in (None, ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
        names = ExifTags.GPSTAGS if directory == ExifTags.IFD.GPSInfo else ExifTags.TAGS
        for tag, value in (exif if directory is None else exif.get_ifd(directory)).items():
            if tag in names and not (isinstance(value, bytes) and len(value) > 4):
                yield names[tag], " ".join(map(str, value)) if isinstance(value, tuple | bytes) else str(value)


def _gdal_tags(xml: str | None) -> Iterator[tuple[str, str]]:
    """GDAL moves EXIF into a tag of its own, with rationals in brackets and bytes in hexadecimal."""
    for item in fromstring(xml) if xml else ():
        name, text = item.get("name", ""), item.text or ""
        if name.startswith("EXIF_"):
            name = name.removeprefix("EXIF_")
            text = re.sub(r"\b0x([0-9a-f]{2})\b", lambda byte: str(int(byte[1], 16)), re.sub(r"[()]", "", text))
            yield _GDAL_NAMES.get(name, name), text


def _xmp_tags(packet: bytes | str | None) -> Iterator[tuple[str, str]]:
    if not packet:
        return
    data = packet.encode() if isinstance(packet, str) else packet
    root: Element = fromstring(data[data.find(b"<") : data.rfind(b">") + 1])
    for element in root.iter():
        for qualified, text in (*element.attrib.items(), (element.tag, None)):
            name = _XMP_NAME.fullmatch(qualified)
            if name and (prefix := _XMP_PREFIXES.get(name[1].lower())):
                yield f"{prefix}:{name[2]}", " ".join(element.itertext()) if text is None else text
