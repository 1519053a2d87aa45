"""The lines of text files that people may have edited."""

from collections.abc import Iterator
from pathlib import Path

from geosplat.errors import InputError


def text_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank or a comment, after its place for messages."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if (text := line.strip()) and not text.startswith("#"):
                    yield f"{path}, line {number}", text
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Save it as UTF-8 text.") from error


def wrong_line(where: str, text: str, form: str) -> InputError:
    return InputError(f'{where} is {text[:80]!r}. Write "{form}", with decimal points.')
