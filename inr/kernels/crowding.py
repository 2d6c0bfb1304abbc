"""Keeps torch quick on a machine that other programs are using too.

GNU OpenMP's threads spin for milliseconds while they wait for each other. When two of them share a core, each parallel
operation then costs a time slice, and a training step takes tens of times as long. The spin cannot be set once torch
is loaded, but OpenMP cuts it short by itself while it has more threads than cores: so it is given some idle ones.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import torch

from inr.kernels.internals import openmp_library
from inr.runtime.threads import on_team

_LOOK, _HOLD = 0.03, 1.0
"""Seconds between looks, and for which the spin stays short."""
_CROWDED = 0.2
"""The share of its time that a thread may spend waiting for a core."""


@contextlib.contextmanager
def sharing_cores() -> Iterator[None]:
    """Inside this, torch's threads stop spinning whenever the calling thread has to queue for a core."""
    statistics, done = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat"), threading.Event()
    if not statistics.exists():  # Only Linux has it, and only there does torch use GNU OpenMP.
        yield
        return
    idle = max(2, len(os.sched_getaffinity(0)) - torch.get_num_threads() + 2)

    def queued() -> float:
        return int(statistics.read_text().split()[1]) * 1e-9

    def hold() -> None:
        on_team(openmp_library(), idle, lambda: None)
        done.wait(_HOLD)  # A team lasts as long as the thread that started it.

    def watch() -> None:
        before = queued()
        while not done.wait(_LOOK):
            waited, before = queued() - before, queued()
            if waited > _CROWDED * _LOOK:
                holder = threading.Thread(target=hold, name="inr-idle", daemon=True)
                holder.start()
                holder.join()
                before = queued()

    watcher = threading.Thread(target=watch, name="inr-watch", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
