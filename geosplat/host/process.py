"""How the process of an `ns-*` command behaves. nerfstudio owns its `main` and offers no hooks."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType, TracebackType

from geosplat.errors import GeosplatError


@cache
def report_errors_plainly() -> None:
    """Let an uncaught `GeosplatError` end the process with its message alone. Other errors keep their traceback."""
    previous, previous_in_threads = sys.excepthook, threading.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if isinstance(error, GeosplatError):
            print(f"Error: {error}", file=sys.stderr)
        else:
            previous(kind, error, traceback)

    def report_in_thread(failure: threading.ExceptHookArgs) -> None:
        # TensorBoard's writer hands its error to the training thread too, which reports it.
        if not (isinstance(failure.exc_value, OSError) and type(failure.thread).__module__.startswith("tensorboard.")):
            previous_in_threads(failure)

    sys.excepthook, threading.excepthook = report, report_in_thread


def flag_value(flag: str) -> str | None:
    """What the command line gives for a flag such as "--load-config", in any spelling that nerfstudio accepts."""
    for argument, following in zip(sys.argv[1:], [*sys.argv[2:], None], strict=False):
        name, equals, value = argument.partition("=")
        if name.replace("_", "-") == flag:
            return value if equals else following
    return None


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect the first Ctrl-C or termination request in the yielded list. A second has its usual effect."""
    received: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if on_main_thread}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def collect(number: int, _: FrameType | None) -> None:
        received.append(number)
        restore()

    for number in previous:
        signal.signal(number, collect)
    try:
        yield received
    finally:
        restore()
