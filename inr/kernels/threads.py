"""Threads for compiled loops.

numba's own threading layers reset torch's thread count, kill forked children and clash with torch's OpenMP on macOS.
Plain threads around functions that release the GIL have none of those faults.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait


def thread_count() -> int:
    """The cores that this process may use, or `INR_THREADS` if that is set."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(os.environ.get("INR_THREADS") or cores or 1))


@functools.cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="inr")


def in_parallel(work: Callable[[int, int], object], count: int, grain: int = 1) -> None:
    """Call `work(start, stop)` on consecutive pieces of `range(count)`, `grain` long, as threads become free.

    The pieces do not depend on the number of threads. `work` must not call `in_parallel` itself.
    """
    starts = range(0, count, grain)
    pending = iter(starts)

    def drain() -> None:
        for start in pending:
            work(start, min(start + grain, count))

    threads = thread_count()
    helpers = [_pool(os.getpid(), threads - 1).submit(drain) for _ in range(min(threads, len(starts)) - 1)]
    try:
        drain()
    finally:
        for _ in pending:  # After an error or Ctrl-C, leave the helpers nothing more to start.
            pass
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
