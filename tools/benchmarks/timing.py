"""Timers, for a call and for a process. All times are wall seconds."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple
from unittest import mock

# A child's peak memory starts from its parent's, so a small process stands between.
_WATCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def seconds(work: Callable[[], object], repeats: int = 3, at_least: float = 0, at_most: float = 60) -> float:
    """The quickest of `repeats` calls. More are made until `at_least` seconds are spent, and none after `at_most`."""
    times: list[float] = []
    while not times or ((len(times) < repeats or sum(times) < at_least) and sum(times) < at_most):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """For torch, and for our compiled loops."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with mock.patch.dict(os.environ, INR_THREADS="1"):
            yield
    finally:
        torch.set_num_threads(before)


class Process(NamedTuple):
    seconds: float
    megabytes: float
    """Peak resident memory."""
    output: str
    compiled: bool
    """Whether it had to compile a kernel."""


def python(*words: object, **environment: object) -> Process:
    """Runs Python with these arguments, and with these variables added to its environment."""
    line = [sys.executable, "-S", "-c", _WATCHER, sys.executable, *map(str, words)]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(line, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"python {' '.join(line[5:])} failed:\n{done.stderr}")
    output, _, figures = done.stdout.rstrip().rpartition("\n")
    elapsed, peak = map(float, figures.split())
    return Process(elapsed, peak, output, "inr: compiling" in done.stderr)


def command(*words: object, **environment: object) -> Process:
    """Runs `inr` with these arguments, warm: a run that had to compile is repeated."""
    first = python("-m", "inr", *words, **environment)
    return python("-m", "inr", *words, **environment) if first.compiled else first


def cold_command(*words: object) -> Process:
    """Runs `inr` with no compiled kernels."""
    with tempfile.TemporaryDirectory() as empty:
        return python("-m", "inr", *words, NUMBA_CACHE_DIR=empty)


def options(keys: Mapping[str, object]) -> list[str]:
    """A recipe's keys as the command line takes them."""
    return [f"--{key}={value}" for key, value in keys.items()]
