"""Typed values from a JSON file, with errors that say where the fault lies."""

import json
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from geosplat.errors import InputError

MAX_JSON_BYTES = 200_000_000


def read_json(path: Path, max_bytes: int) -> Any:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes. Split the site.")
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON ({error}). Correct it, or export it again.") from error


@dataclass(frozen=True)
class Fields:
    """One JSON object. A null counts as absent."""

    values: Mapping[str, Any]
    where: str
    """The file, and the place in it."""

    @classmethod
    def of(cls, value: Any, where: str) -> "Fields":
        if not isinstance(value, dict):
            raise InputError(f"{where} is {reprlib.repr(value)}. Make it an object, in braces.")
        return cls({key: entry for key, entry in value.items() if entry is not None}, where)

    @classmethod
    def read(cls, path: Path) -> "Fields":
        return cls.of(read_json(path, MAX_JSON_BYTES), str(path))

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def wrong(self, key: str, expected: str) -> InputError:
        found = f"is {reprlib.repr(self.values[key])}" if key in self else "is missing"
        return InputError(f'{self.where}: "{key}" {found}. Set it to {expected}.')

    def array(self, key: str, shapes: tuple[tuple[int, ...], ...], expected: str) -> np.ndarray:
        """Finite float64 numbers, in one of these shapes."""
        try:
            array = np.array(self.values[key], np.float64)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise self.wrong(key, expected) from None
        if array.shape not in shapes or not np.isfinite(array).all():
            raise self.wrong(key, expected)
        return array

    def number(
        self, key: str, expected: str, default: float | None = None, low: float = -np.inf, high: float = np.inf
    ) -> float:
        if key not in self and default is not None:
            return default
        value = float(self.array(key, ((),), expected))
        if not low <= value <= high:
            raise self.wrong(key, expected)
        return value

    def text(self, key: str, expected: str, default: str | None = None) -> str:
        value = self.values.get(key, default)
        if not isinstance(value, str) or not value or "\0" in value:
            raise self.wrong(key, expected)
        return value

    def items(self, key: str, kind: type, expected: str) -> list:
        value = self.values.get(key)
        if not isinstance(value, list) or not all(isinstance(item, kind) for item in value):
            raise self.wrong(key, expected)
        return value
