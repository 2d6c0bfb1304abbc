"""Check and time all that runs on a GPU: the Triton kernels, fits by gradient descent, and queries.

python tools/check_gpu.py [--data DIR]       on a GPU: check, then time; DIR is as for tools/bench.py
    --peer PATH                              also build tiny-cuda-nn from this folder or archive, and race it
python tools/check_gpu.py --interpret        without one: check the kernels in Triton's interpreter
python tools/check_gpu.py --compile          without one: compile them for an H100, and report registers and spills
python tools/check_gpu.py --rehearse         without one: run what else can run on the CPU, at a small size

Each job has its own process, so one that fails does not stop the others. They check and compile side by side. A job
that times something yields when it is ready to, and goes on when it has the machine to itself.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

if "--interpret" in sys.argv:
    os.environ["TRITON_INTERPRET"] = "1"  # Read when Triton is imported, which torch may do.

import gpu_kernels
import gpu_race
import torch

from inr.kernels import autograd
from inr.kernels.crowding import sharing_cores

Job = Callable[[], Iterator[None] | None]
PATIENCE = 600
"""Seconds to wait for a job's next report."""
BUDGETS = {"params": 80_000, "train.steps": 20}, {"params": 100_000}
"""Of the timed shape: a fit in a hurry, and a full one."""


def gpu_jobs(data: Path | None, site: Path | None) -> dict[str, Job]:
    import gpu_fits

    cases, counts = list(gpu_kernels.CASES), (0, 1, 45, 20_011)
    jobs: dict[str, Job] = {
        **{f"kernels {n + 1}": partial(gpu_kernels.check, "cuda", counts, cases[n::4]) for n in range(4)},
        "many axes": partial(gpu_kernels.check_many_axes, "cuda"),
        "encoding": partial(gpu_kernels.check_encoding, "cuda"),
        "hashed encoding": partial(gpu_kernels.check_encoding, "cuda", params=20_000, hidden=(8,)),
        "graph": gpu_kernels.check_graph,
        "waits in a step": gpu_kernels.check_no_waiting,
        "waits in a fit": partial(gpu_fits.count_waits, "cuda", 200),
        "queries": partial(gpu_fits.check_queries, "cuda"),
        "shape to a tolerance": partial(gpu_fits.check_shape_fit, "cuda"),
        "shape to a budget": partial(gpu_fits.check_shape_fit, "cuda", params=20_000),
        "current device": gpu_fits.check_current_device,
        "no kernels": gpu_fits.check_gpu_without_kernels,
        "grid": partial(gpu_fits.check_grid_fit, "cuda"),
        "mixed precision": partial(gpu_fits.check_mixed_precision, "cuda"),
        "own model": partial(gpu_fits.check_own_model, "cuda"),
        "layer speed": partial(gpu_kernels.time_layer, "cuda", 1 << 20, (64, 256)),
        "encoding speed": partial(gpu_kernels.time_encoding, "cuda", (1 << 14, 1 << 18, 1 << 20)),
    }
    if torch.cuda.device_count() > 1:
        jobs["two GPUs"] = gpu_fits.check_two_gpus
    if data:
        mesh = data / "meshes" / "armadillo.obj"
        jobs["shape speed"] = partial(gpu_fits.time_shape, mesh, "cuda", BUDGETS, 1 << 24)
    if data and site:
        jobs |= {f"race, {name}": partial(gpu_race.race, name, data, site, "cuda") for name in gpu_race.TASKS}
    return jobs


def rehearsal_jobs(data: Path | None) -> dict[str, Job]:
    import gpu_fits

    jobs: dict[str, Job] = {
        "waits in a fit": partial(gpu_fits.count_waits, "cpu", 10),
        "queries": partial(gpu_fits.check_queries, "cpu"),
        "many axes": partial(gpu_kernels.check_many_axes, "cpu"),
        "shape to a budget": partial(gpu_fits.check_shape_fit, "cpu", params=20_000),
        "grid": partial(gpu_fits.check_grid_fit, "cpu"),
        "mixed precision": partial(gpu_fits.check_mixed_precision, "cpu"),
        "own model": partial(gpu_fits.check_own_model, "cpu"),
        "layer speed": partial(gpu_kernels.time_layer, "cpu", 1 << 12, (64,)),
        "encoding speed": partial(gpu_kernels.time_encoding, "cpu", (256,)),
    }
    if data:
        jobs["shape speed"] = partial(gpu_fits.time_shape, data / "meshes" / "armadillo.obj", "cpu", BUDGETS[:1], 999)
        jobs |= {f"race, {name}": partial(gpu_race.race, name, data, None, "cpu") for name in gpu_race.TASKS}
    return jobs


def _work(job: Job, pipe: Connection) -> None:
    """Sends the job's state, which is ready, passed or FAILED, with what it has printed since the last one."""
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed), sharing_cores():
            for _ in job() or ():
                pipe.send(("ready", ""))
                pipe.recv()
        pipe.send(("passed", printed.getvalue()))
    except Exception:
        pipe.send(("FAILED", printed.getvalue() + traceback.format_exc()))


def run(jobs: dict[str, Job]) -> list[str]:
    """Returns the names of the jobs that failed."""
    context, start, workers, states = multiprocessing.get_context("spawn"), time.perf_counter(), {}, {}
    for name, job in jobs.items():
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(job, theirs))
        process.start()
        theirs.close()
        workers[name] = process, ours

    def hear(name: str) -> None:
        process, pipe = workers[name]
        states[name], text = "FAILED", "its process hung or died\n"
        with contextlib.suppress(EOFError):
            if pipe.poll(PATIENCE):
                states[name], text = pipe.recv()
        if states[name] != "ready":
            process.kill()
            process.join()
            print(f"\n## {name}: {states[name]}, by {time.perf_counter() - start:.0f} s\n{text}", end="", flush=True)

    for name in jobs:
        hear(name)
    for name in jobs:
        while states[name] == "ready":
            workers[name][1].send("go on")
            hear(name)
    return [name for name, state in states.items() if state == "FAILED"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, metavar="DIR")
    parser.add_argument("--peer", type=Path, metavar="PATH", help="the source of tiny-cuda-nn; needs --data and nvcc")
    parser.add_argument("--only", nargs="+", metavar="WORD", help="run the jobs whose names have one of these words")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--interpret", action="store_true")
    modes.add_argument("--compile", nargs="*", metavar="CASE")
    modes.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if options.peer and not (options.data and options.peer.exists()):
        parser.error("--peer must be a folder or an archive that exists, and needs --data")
    if options.interpret or options.compile is not None:
        with mock.patch.object(autograd, "_on_cpu", autograd._on_cuda), sharing_cores():
            if options.compile is not None:
                return gpu_kernels.compile_only(options.compile)
            gpu_kernels.check("cpu", (0, 45), list(gpu_kernels.CASES))
            return gpu_kernels.check_encoding("cpu")
    if options.rehearse:
        print("A rehearsal on the CPU: these are not GPU figures.")
    elif torch.cuda.is_available() and autograd.suits_triton(torch.zeros(1, device="cuda")):
        print(f"{torch.cuda.get_device_name()} and {os.cpu_count()} CPUs, with torch {torch.__version__}")
    else:
        sys.exit("there is no GPU that Triton can use; try --interpret, --compile or --rehearse")
    if options.rehearse:
        jobs = rehearsal_jobs(options.data)
    else:
        jobs = gpu_jobs(options.data, options.peer and gpu_race.built_peer(options.peer))
    if failed := run({name: job for name, job in jobs.items() if any(word in name for word in options.only or [""])}):
        sys.exit(f"\nfailed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
