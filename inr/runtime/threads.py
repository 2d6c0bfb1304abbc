"""Threads for compiled loops, and for linear algebra.

numba's own threading layers reset torch's thread count, kill forked children and clash with torch's OpenMP on macOS.
Plain threads around functions that release the GIL have none of those faults.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from inr.errors import InrError

_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_FIRST_PROCESS = os.getpid()
_this_thread = threading.local()


def thread_count() -> int:
    """The cores that this process may use, or `INR_THREADS` if that is set. Inside `borrowing`, at most its team."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    setting = os.environ.get("INR_THREADS", "").strip()
    if setting and not setting.isdecimal():
        raise InrError(f"INR_THREADS is {setting!r}; set it to a whole number, or unset it")
    count = max(1, int(setting or cores or 1))
    return min(count, getattr(_this_thread, "size", None) or count)


def in_parallel(work: Callable[[int, int], object], count: int, grain: int = 1) -> None:
    """Call `work(start, stop)` on consecutive pieces of `range(count)`, `grain` long, as threads become free.

    The pieces do not depend on the number of threads. If `work` calls `in_parallel` too, that keeps to its thread.
    """
    starts, is_nested = range(0, count, grain), getattr(_this_thread, "busy", False)
    pending, errors = iter(starts), []

    def drain(is_one_of_many: bool = True) -> None:
        try:
            _this_thread.busy = is_one_of_many
            for start in pending:
                work(start, min(start + grain, count))
        except BaseException as error:
            errors.append(error)
            for _ in pending:  # After an error or Ctrl-C, leave the others nothing more to start.
                pass
        finally:
            _this_thread.busy = is_nested  # No other thread takes part in a nested call.

    if len(starts) < 2 or is_nested or (threads := min(thread_count(), len(starts))) == 1:
        drain(is_nested)
    elif getattr(_this_thread, "library", None):
        # The whole team is started, since OpenMP ends the threads that a smaller one leaves out.
        tickets = iter(range(1, threads + 1))
        on_team(_this_thread.library, _this_thread.size, lambda: drain() if next(tickets, 0) else None)
    else:
        pool = _pool(os.getpid(), max(threads, os.cpu_count() or 1))
        helpers = [pool.submit(drain) for _ in range(threads - 1)]
        try:
            drain()
        finally:
            wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[0]


@contextlib.contextmanager
def borrowing(library: str, size: int) -> Iterator[None]:
    """Run `in_parallel` on the OpenMP team of `size` threads that the shared `library` uses, if it has one.

    Between torch's operations its threads spin, so threads of our own would have to fight them for the cores.
    """
    _this_thread.library, _this_thread.size = library if _team_starter(library, os.getpid()) else None, size
    try:
        yield
    finally:
        _this_thread.library = _this_thread.size = None


def on_team(library: str, size: int, task: Callable[[], object]) -> None:
    """Have each of `size` threads of the OpenMP that `library` uses call `task`. Without one, nothing happens."""
    if start := _team_starter(library, os.getpid()):
        start(_TASK(lambda _: task()), None, size, 0)


@functools.cache
def _team_starter(library: str, process: int) -> Any:
    if process == _FIRST_PROCESS:  # A forked child inherits the team without its threads, and would wait for ever.
        with contextlib.suppress(OSError, AttributeError):
            prototype = ctypes.CFUNCTYPE(None, _TASK, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
            return prototype(("GOMP_parallel", ctypes.CDLL(library)))
    return None


@functools.cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="inr")


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy and SciPy each have a pool of spinning threads. On small matrices these gain nothing, and beside other
    work they were twenty times slower than one thread."""
    with _controller().limit(limits=1, user_api="blas"):
        yield


@functools.cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  (The controller sees only the libraries that are loaded.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
