"""How long work tells the user what it is doing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


def say(message: str) -> None:
    """Print one line as plain text, so that brackets in file names are not taken for markup."""
    print(message, flush=True)


@contextmanager
def stage(title: str) -> Iterator[None]:
    """Announce a stage, and its duration once it has succeeded."""
    say(f"{title} ...")
    start = time.perf_counter()
    yield
    say(f"{title}: done in {time.perf_counter() - start:.1f} s")
