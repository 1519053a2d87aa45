"""How Numba kernels are compiled and run."""

import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from geosplat.progress import say

# Contraction gives fused multiply-adds. The other fast-math flags would let LLVM drop the tests for NaN.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "nogil": True}
# Without reference counts, handing an array to a helper costs no atomic operation on a line that all threads share.
_HELPER: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

kernel: Callable[[Callable[..., Any]], Any] = numba.njit(cache=True, parallel=True, **_OPTIONS)
"""Decorates a function with `prange` loops, cached on disk. Run it with `launch`."""
serial: Callable[[Callable[..., Any]], Any] = numba.njit(cache=True, **_OPTIONS)
"""Decorates a single-threaded function, cached on disk."""
routine: Callable[[Callable[..., Any]], Any] = numba.njit(**_OPTIONS, **_HELPER)
"""Decorates a part of a kernel. It may not allocate."""
inline: Callable[[Callable[..., Any]], Any] = numba.njit(forceinline=True, **_OPTIONS, **_HELPER)
"""Decorates a small `routine` that is merged into its callers."""

_ONE_AT_A_TIME = threading.RLock()

# Open3D brings an old TBB. Numba then takes another threading layer, which serves as well.
warnings.filterwarnings("ignore", "(?s).*TBB threading layer", numba.NumbaWarning)


class _CompileNotice(event.Listener):
    """Explains the pause, the first time that a kernel is missing from the disk cache."""

    said = False

    def on_start(self, event: event.Event) -> None:
        if not self.said and event.data["dispatcher"].py_func.__module__.startswith("geosplat"):
            self.said = True
            say("Compiling kernels for this processor. This happens once: they are kept on disk.")

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def worker_count() -> int:
    """The number of threads that kernels use; `NUMBA_NUM_THREADS` sets it."""
    return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def launch(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a kernel, from any thread.

    Numba's fallback threading layer aborts the process when two threads enter it at once, hence the lock. nerfstudio's
    viewer cancels a frame by raising from a trace function at any line, which could leave that lock or Numba's compiler
    lock held, so tracing is suspended.
    """
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        with _ONE_AT_A_TIME:
            return function(*arguments)
    finally:
        sys.settrace(tracer)
