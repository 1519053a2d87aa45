"""How long work tells the user what it is doing. A run's report is made from a record of the same lines."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(eq=False)
class Stage:
    """A stretch of work, with the lines and the stages within it in their order."""

    title: str
    seconds: float = 0.0
    """While it lasts, the time up to its latest line."""
    events: "list[Stage | str]" = field(default_factory=list)

    @property
    def stages(self) -> "list[Stage]":
        return [event for event in self.events if isinstance(event, Stage)]

    def lines(self) -> Iterator[str]:
        """All that was said, in inner stages too."""
        for event in self.events:
            yield from event.lines() if isinstance(event, Stage) else (event,)


_open_stages: dict[Stage, float] = {}
"""When each began, from the outermost inward."""


def say(message: str) -> None:
    """Print one line as plain text, so that brackets in file names are not taken for markup."""
    print(message, flush=True)
    _record(message)


@contextmanager
def stage(title: str) -> Iterator[None]:
    """Announce a stage, and its duration once it has succeeded."""
    print(f"{title} ...", flush=True)
    with recorded(Stage(title)) as record:
        yield
    print(f"{title}: done in {record.seconds:.1f} s", flush=True)


@contextmanager
def recorded(record: Stage) -> Iterator[Stage]:
    """Time the block and keep what any thread says meanwhile, without announcing it."""
    _record(record)
    _open_stages[record] = time.perf_counter()
    try:
        yield record
    finally:
        record.seconds = time.perf_counter() - _open_stages.pop(record)


def _record(event: Stage | str) -> None:
    if began := list(_open_stages.items()):
        began[-1][0].events.append(event)
        for record, start in began:
            record.seconds = time.perf_counter() - start
