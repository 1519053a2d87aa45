"""Keeping the keys in web addresses out of configs, messages and logs.

A key may stand anywhere after the host, so all of that is withheld.
"""

import hashlib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from geosplat.errors import InputError

_HOST = re.compile(r"://(?:[^/?#]*@)?([\w.{}-]*(?::\d+)?)")
_WITHHELD = "withheld:"
_VARIABLE = "env:"
_addresses: dict[str, str] = {}


def is_remote(source: str) -> bool:
    """Whether a source is a URL, or one of GDAL's network paths."""
    return "://" in source or source.startswith("/vsicurl")


def public_name(source: str) -> str:
    """A file's path, or only the host of an address."""
    if not is_remote(source):
        return source
    host = _HOST.search(source)
    return host[1] if host and host[1] else "the given address"


def storable(source: str) -> str:
    """What a config may hold of a source: a file's absolute path, or a token that this process can `resolve`."""
    if not is_remote(source):
        return str(Path(source).absolute()) if source and os.path.exists(source) else source  # noqa: PTH110
    token = f"{_WITHHELD}{public_name(source)}:{hashlib.sha256(ascii(source).encode()).hexdigest()[:12]}"
    _addresses[token] = source
    return token


def resolve(source: str | Path) -> str:
    """The source that a token or `env:NAME` stands for. Any other is returned as it is."""
    source = str(source)
    if source.startswith(_VARIABLE):
        name = source.removeprefix(_VARIABLE)
        if not os.environ.get(name):
            raise InputError(f"The environment variable {name} is not set. Set it to the map layer's address.")
        return os.environ[name]
    if source.startswith(_WITHHELD) and source not in _addresses:
        raise InputError(
            f"The address of the map layer at {source.removeprefix(_WITHHELD).rpartition(':')[0]} was not saved, as "
            "it may hold a key. Give it on the command line again, or as env:NAME to read it from that variable."
        )
    return _addresses.get(source, source)


@contextmanager
def silenced(library: str) -> Iterator[None]:
    """Stop a library from logging, since it would quote the addresses it opens."""
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(level)
