"""The memory that a piece of work takes, whatever ran before it."""

import gc
import os
import tracemalloc
from unittest import mock

from inr.field import patches


def traced(work):
    """The bytes that `work()` keeps, with its result, and its peak.

    A first run is left out: it imports modules and loads kernels, which takes a megabyte or, to compile them, far more.
    One thread runs, because the peak of several depends on how their work happens to overlap.
    """
    with mock.patch.dict(os.environ, INR_THREADS="1"):
        work()
        patches._layout.cache_clear()  # These tables grow with the grid, so they count.
        gc.collect()
        tracemalloc.start()
        try:
            _result = work()
            return tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
