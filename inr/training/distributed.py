"""A fit's devices as arguments of a Trainer. Lightning's DDP starts the workers, unless torchrun or SLURM has."""

from __future__ import annotations

import atexit
import contextlib
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.plugins import environments
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from inr.errors import InrError
from inr.runtime.messages import one_line
from inr.runtime.surroundings import environment, is_slurm_job

_LAUNCHER = "INR_LAUNCHER"
"""Holds the process id of the worker that started the others."""
_LOOPBACK = "127.0.0.1"


def trainer_arguments(device: torch.device, devices: int = 1, nodes: int = 1) -> dict[str, Any]:
    """For `devices` processes on each of `nodes` machines. On GPUs, they take consecutive ones from `device` on."""
    if devices * nodes == 1:
        return {"strategy": SingleDeviceStrategy(device, _OneDevice()), "devices": 1, "plugins": [_Alone()]}
    if device.type not in ("cpu", "cuda"):
        raise InrError(f"several processes need the device cpu or cuda, not {device}")
    if device.type == "cuda" and device.index + devices > torch.cuda.device_count():
        raise InrError(f"devices is {devices}, but this machine has {torch.cuda.device_count()} GPUs; lower it")
    cluster = _cluster(devices, nodes)
    is_local = nodes == 1 and type(cluster) is environments.LightningEnvironment
    return {
        "accelerator": device.type,
        "devices": devices if device.type == "cpu" else list(range(device.index, device.index + devices)),
        "num_nodes": nodes,
        "strategy": _LoopbackDDP() if is_local else DDPStrategy(),
        "plugins": [cluster],
    }


def _cluster(devices: int, nodes: int) -> environments.ClusterEnvironment:
    if environments.TorchElasticEnvironment.detect():
        here, in_all = int(os.environ["LOCAL_WORLD_SIZE"]), int(os.environ["WORLD_SIZE"])
        if (here, in_all) != (devices, devices * nodes):
            raise InrError(f"torchrun started {here} processes here and {in_all} in all; match devices and nodes")
        return environments.TorchElasticEnvironment()
    # A job of one task on each machine is left to start its own workers.
    if is_slurm_job(devices * nodes):
        try:
            cluster = environments.SLURMEnvironment(auto_requeue=False)
            cluster.validate_settings(devices, nodes)
        except (RuntimeError, ValueError) as error:
            raise InrError(f"SLURM's tasks cannot share this fit: {one_line(error)}") from error
        return cluster
    node = os.environ.get("NODE_RANK", "")
    if nodes > 1 and not (node.isdecimal() and int(node) < nodes and {"MASTER_ADDR", "MASTER_PORT"} <= set(os.environ)):
        raise InrError(f"with nodes, set MASTER_ADDR, MASTER_PORT and NODE_RANK (0 to {nodes - 1}) on each machine")
    if "LOCAL_RANK" not in os.environ and not os.path.isfile(getattr(sys.modules["__main__"], "__file__", "")):
        raise InrError("each worker runs the program again, which a notebook cannot; use a script or `inr fit`")
    return environments.LightningEnvironment()


@contextlib.contextmanager
def workers(processes: int) -> Iterator[None]:
    """Around a Trainer's `fit`. The workers, their group and their variables stay for the program's next fit."""
    if processes == 1:
        yield
        return
    if (launcher := os.environ.get(_LAUNCHER)) and int(launcher) != os.getpid():
        threading.Thread(target=_end_with, args=[int(launcher)], daemon=True).start()
    try:
        with environment(**{_LAUNCHER: launcher or str(os.getpid())}):
            yield
    except RuntimeError as error:
        raise InrError(f"a process of the fit failed: {one_line(error)}") from error


def _end_with(parent: int) -> None:
    """A worker that waits for a killed parent would otherwise do so for half an hour."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


class SameFit(pl.Callback):
    """Refuses processes that were given different inputs or options, whose gradients would be averaged."""

    def __init__(self, fingerprint: Callable[[], str]) -> None:
        self._fingerprint = fingerprint

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        is_same = trainer.world_size == 1 or trainer.strategy.broadcast(self._fingerprint()) == self._fingerprint()
        if not trainer.strategy.reduce_boolean_decision(is_same):
            raise InrError("the processes of one fit have different inputs or options: give each task its own job step")


class _LoopbackDDP(DDPStrategy):
    """torch's rendezvous listens on every interface and authenticates nobody. One machine needs only its loopback."""

    def setup_distributed(self) -> None:
        if not dist.is_initialized():
            assert self.cluster_environment is not None
            self.set_world_ranks()
            port, rank = self.cluster_environment.main_port, self.global_rank
            listener = None if rank else socket.create_server((_LOOPBACK, port)).detach()
            store = dist.TCPStore(_LOOPBACK, port, self.world_size, rank == 0, master_listen_fd=listener)
            os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
            backend = dist.get_default_backend_for_device(self.root_device)
            dist.init_process_group(backend, store=store, rank=rank, world_size=self.world_size)
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        super().setup_distributed()


class _Alone(environments.LightningEnvironment):
    """For a fit of one process, which may be one of many tasks that each have their own."""

    def teardown(self) -> None:
        """Lightning would delete WORLD_SIZE."""


class _OneDevice(CPUAccelerator):
    """For any torch device. Lightning's accelerator for CUDA changes the current device and the environment."""

    def setup_device(self, device: torch.device) -> None:
        pass
