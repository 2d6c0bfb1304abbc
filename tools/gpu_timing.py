"""Clocks for work on a device, which runs behind the host."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator

import torch


@contextlib.contextmanager
def on_waiting(device: str, mode: str) -> Iterator[None]:
    """Make it an `error`, or `warn`, when the host waits for a GPU."""
    switch = torch.cuda.set_sync_debug_mode if device == "cuda" else lambda _: None
    switch(mode)
    try:
        yield
    finally:
        switch("default")


def seconds(work: Callable[[], object], device: str, repeats: int = 10) -> float:
    """The median of five runs of `repeats` calls, after one that warms up."""
    wait, times = torch.get_device_module(device).synchronize, []
    for _ in range(6):
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        wait()
        times.append((time.perf_counter() - start) / repeats)
    return statistics.median(times[1:])


def captured(step: Callable[[], torch.Tensor], warm_ups: int) -> Callable[[], torch.Tensor]:
    """Runs `step` so many times, as a capture needs, and returns a function that replays it as a CUDA graph."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(warm_ups):
            step()
    with torch.cuda.graph(graph, stream=stream):
        result = step()
    return lambda: graph.replay() or result


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
