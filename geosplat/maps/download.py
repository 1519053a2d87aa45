"""Fetching tiles: cached, with time-outs and bounded retries, and without ever quoting an address."""

import hashlib
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
import requests
from appdirs import user_cache_dir
from jaxtyping import UInt8
from PIL import Image
from requests.adapters import HTTPAdapter, Retry

from geosplat.errors import InputError
from geosplat.files import written_whole
from geosplat.maps.addresses import silenced

TIMEOUT_S = 20.0
RETRIES = 3
BACKOFF_S = 0.5
MAX_TILE_BYTES = 16 << 20
MAX_TILE_SIDE_PX = 1024
_CONNECTIONS = 4
_KEEP_TILE_S = 30 * 86400
_KEEP_ABSENCE_S = 86400
_ABSENT = (204, 404)
_DECLINED = (400, 403, 422)
"""Some servers answer so for a wrong key, and others for a zoom that they lack."""

Tile = UInt8[np.ndarray, "side side 4"]


class Downloader:
    """Fetches from one provider, which messages call `name`. Close it after use."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.declined: int | None = None
        """A status that may have meant a wrong key."""
        self._cache = Path(user_cache_dir("geosplat")) / "tiles"
        self._session = requests.Session()
        self._session.headers["User-Agent"] = "nerfstudio-geosplat"
        retry = Retry(
            RETRIES,
            backoff_factor=BACKOFF_S,
            status_forcelist=(429, 500, 502, 503, 504),
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=retry))

    def close(self) -> None:
        self._session.close()

    def fetch(self, urls: Sequence[str]) -> list[Tile | None]:
        """Each RGBA tile, or None where the server has none. The first failure cancels the rest."""
        with silenced("urllib3"), ThreadPoolExecutor(_CONNECTIONS) as pool:
            return list(pool.map(self._tile, urls))

    def _tile(self, url: str) -> Tile | None:
        path = self._cache / hashlib.sha256(ascii(url).encode()).hexdigest()
        with suppress(OSError, InputError):
            content = path.read_bytes()
            if time.time() - path.stat().st_mtime < (_KEEP_TILE_S if content else _KEEP_ABSENCE_S):
                return self._decode(content)
        content, may_keep = self._download(url)
        tile = self._decode(content)
        if may_keep:
            with suppress(OSError), written_whole(path) as draft:
                draft.write_bytes(content)
        return tile

    def _download(self, url: str) -> tuple[bytes, bool]:
        """The answer, empty if there is no such tile, and whether it may be cached."""
        try:
            with self._session.get(url, timeout=TIMEOUT_S, stream=True) as response:
                status = response.status_code
                if status in _DECLINED:
                    self.declined = status
                    return b"", False
                if status != 200 and status not in _ABSENT:
                    remedy = "Check the key in the address" if status == 401 else "Check the address, or try later"
                    raise InputError(f"{self.name} answered with HTTP status {status}. {remedy}.")
                content = self._body(response) if status == 200 else b""
                return content, "no-store" not in response.headers.get("Cache-Control", "")
        except (requests.RequestException, ValueError) as error:
            raise InputError(
                f"Cannot download from {self.name} ({type(error).__name__}). Check the address and the connection, "
                "then run again: the tiles fetched so far are kept."
            ) from None

    def _body(self, response: requests.Response) -> bytes:
        content, deadline = bytearray(), time.monotonic() + 3 * TIMEOUT_S
        for chunk in response.iter_content(4096):
            content += chunk
            if time.monotonic() > deadline:
                raise requests.Timeout
            if len(content) > MAX_TILE_BYTES:
                raise InputError(f"{self.name} sent over {MAX_TILE_BYTES >> 20} MB for one tile. Check the address.")
        return bytes(content)

    def _decode(self, content: bytes) -> Tile | None:
        if not content:
            return None
        with (
            suppress(OSError, Image.DecompressionBombError),
            Image.open(BytesIO(content), formats=("PNG", "JPEG", "WEBP")) as image,
        ):
            if image.width == image.height <= MAX_TILE_SIDE_PX:
                return np.array(image.convert("RGBA"))
        raise InputError(
            f"{self.name} sent something other than a square PNG, JPEG or WebP tile of at most {MAX_TILE_SIDE_PX} "
            "pixels. Check the address and its key."
        )
