"""The memory that a piece of work takes, whatever ran before it."""

import gc
import os
import tracemalloc
from unittest import mock

from inr.codec.patches import levels
from inr.kernels import crowding


def traced(work):
    """The bytes that `work()` keeps, with its result, and its peak.

    A first run is left out: it imports modules and loads kernels, which takes a megabyte or, to compile them, far more.
    One thread runs, because the peak of several depends on how their work happens to overlap.
    No idle threads are started either: one that enters Python just as tracing stops can crash CPython 3.11.
    """
    with mock.patch.dict(os.environ, INR_THREADS="1"), mock.patch.object(crowding, "_CROWDED", float("inf")):
        work()
        levels._layout.cache_clear()  # These tables grow with the grid, so they count.
        gc.collect()
        tracemalloc.start()
        try:
            _result = work()
            return tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
