"""Which device a fit runs on, and the processes that share a gradient fit.

Lightning would start those by running the user's whole script again, which fails in a notebook, repeats whatever else
the script does and allows one fit only. Here they are workers that are handed the job, train and end.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import torch
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from inr.errors import InrError
from inr.recipes.plan import Job
from inr.recipes.schema import Recipe
from inr.runtime.messages import one_line
from inr.runtime.surroundings import environment
from inr.runtime.threads import thread_count

READY = b"ready\n"
_GRACE = 10


@dataclass(frozen=True)
class Place:
    """One process among those of a fit."""

    device: torch.device
    devices: int = 1
    nodes: int = 1
    node: int = 0
    local: int = 0
    meeting: str = ""
    """The `init_method` of torch.distributed."""

    @property
    def world(self) -> int:
        return self.devices * self.nodes

    @property
    def rank(self) -> int:
        return self.node * self.devices + self.local

    def trainer_arguments(self) -> dict[str, Any]:
        if self.device.type not in ("cpu", "cuda", "mps"):
            return {"strategy": SingleDeviceStrategy(self.device, _AnyDevice()), "devices": 1}
        indices = self.devices if self.device.index is None else [self.device.index + n for n in range(self.devices)]
        arguments = {"accelerator": self.device.type, "devices": indices, "num_nodes": self.nodes}
        return arguments if self.world == 1 else arguments | {"strategy": DDPStrategy()}


class _AnyDevice(CPUAccelerator):
    """For a torch device that Lightning has no name for."""

    def setup_device(self, device: torch.device) -> None:
        pass


class Cluster(LightningEnvironment):
    """Tells Lightning the place, so that it neither starts processes nor reads or changes the environment."""

    def __init__(self, place: Place) -> None:
        super().__init__()
        self._place = place

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self._place.local

    def node_rank(self) -> int:
        return self._place.node

    def teardown(self) -> None:
        pass


def first_place(recipe: Recipe) -> Place:
    """The place of the process that the user started on this machine."""
    place = Place(_device(recipe), recipe.devices, recipe.nodes)
    if place.world == 1:
        return place
    if recipe.method != "gradient":
        raise InrError(
            f"devices and nodes are for gradient recipes; the method {recipe.method} runs in one process, so drop them"
        )
    if place.device.type not in ("cpu", "cuda"):
        raise InrError(f"several processes need the device cpu or cuda, not {place.device}")
    if place.device.type == "cuda" and (place.device.index or 0) + place.devices > torch.cuda.device_count():
        raise InrError(f"devices is {place.devices}, but this machine has {torch.cuda.device_count()} GPUs; lower it")
    if torch.distributed.is_initialized() or "LOCAL_RANK" in os.environ:
        raise InrError("inr starts its own processes: run it once on each machine, outside torchrun or a process group")
    if place.nodes == 1:
        return place
    node = os.environ.get("NODE_RANK", "")
    if not (node.isdecimal() and int(node) < place.nodes and {"MASTER_ADDR", "MASTER_PORT"} <= set(os.environ)):
        raise InrError(
            f"with nodes, set MASTER_ADDR, MASTER_PORT and NODE_RANK (0 to {place.nodes - 1}) on each machine"
        )
    return replace(place, node=int(node), meeting="env://")


def _device(recipe: Recipe) -> torch.device:
    """The solver makes its own choice, and a PDE's steps wait for the host at each iteration."""
    if recipe.device != "auto":
        return named_device(recipe.device)
    return torch.device("cuda" if recipe.method == "gradient" and torch.cuda.is_available() else "cpu")


def named_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InrError(f"the device {name} is not available here; use auto or cpu") from error
    return torch.device("cpu") if device.type == "cpu" else device


class Team:
    """The other processes on this machine. They end with the block, or when this process does."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self._workers: list[tuple[subprocess.Popen[bytes], IO[bytes]]] = []

    @contextlib.contextmanager
    def started(self, job: Job, checkpoint: Path | None, resume: bool) -> Iterator[None]:
        if self.place.world == 1:
            yield
            return
        with contextlib.ExitStack() as stack:
            threads = str(max(1, thread_count() // self.place.devices))
            settings = {"INR_THREADS": threads, "OMP_NUM_THREADS": threads, "PYTHONPATH": os.pathsep.join(sys.path)}
            if self.place.nodes == 1:  # Nothing need listen on the network.
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                self.place = replace(self.place, meeting=(folder / "meeting").as_uri())
                loopback = socket.if_indextoname(1)
                settings |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
            stack.enter_context(environment(**settings))
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(int(threads))
            for _ in range(1, self.place.devices):
                errors = stack.enter_context(tempfile.TemporaryFile())
                # In a session of its own, a worker is not sent the terminal's Ctrl-C: it hears of it from this process.
                command, pipe = [sys.executable, "-P", "-m", "inr.recipes.worker"], subprocess.PIPE
                worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, start_new_session=True)
                stack.callback(_end, worker)
                self._workers.append((worker, errors))
            try:
                for local, (worker, _) in enumerate(self._workers, 1):
                    assert worker.stdin is not None
                    pickle.dump((job, replace(self.place, local=local), checkpoint, resume), worker.stdin, protocol=5)
                    worker.stdin.flush()
                yield
            except (RuntimeError, BrokenPipeError) as error:
                raise InrError(f"a process of the fit failed: {self._complaint() or one_line(error)}") from error

    def wait_until_ready(self) -> None:
        """Otherwise a worker that failed to start would be waited for until torch's time ran out."""
        for worker, _ in self._workers:
            assert worker.stdout is not None
            if READY not in iter(worker.stdout.readline, b""):
                raise BrokenPipeError("it ended before the first step")

    def _complaint(self) -> str:
        for worker, errors in self._workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                if status := worker.wait(1):
                    errors.seek(0)
                    last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                    return last if status > 0 else f"it was killed by signal {-status}"
        return ""


def _end(worker: subprocess.Popen[bytes]) -> None:
    try:
        worker.communicate(timeout=_GRACE)  # It leaves when its input is closed.
    except (subprocess.TimeoutExpired, BrokenPipeError):
        worker.kill()
        worker.wait()


@contextlib.contextmanager
def process_group(place: Place) -> Iterator[None]:
    if place.world == 1:
        yield
        return
    backend = "nccl" if place.device.type == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, place.meeting, world_size=place.world, rank=place.rank)
    try:
        yield
        torch.distributed.barrier()
    finally:
        torch.distributed.destroy_process_group()
