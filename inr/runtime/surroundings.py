"""The process that a fit runs in: what it imports, and changes to its state that last only as long as the fit."""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from types import ModuleType

from inr.errors import InrError

_IMPORTED_BY = os.getpid()
_SPINS = "2000"
"""A training step takes about 6% longer on idle cores, and twice as long, not tens of times, beside a busy program."""


def is_forked() -> bool:
    """Whether this process is a fork of one that may have used OpenMP."""
    multiprocessing = sys.modules.get("multiprocessing")
    is_worker = multiprocessing and multiprocessing.parent_process() and multiprocessing.get_start_method() == "fork"
    return os.getpid() != _IMPORTED_BY or bool(is_worker)


def is_slurm_job(processes: int) -> bool:
    """Whether SLURM has started the processes of a fit. In any other job, each task has its own fit."""
    is_interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")  # As Lightning tells it.
    return os.environ.get("SLURM_NTASKS") == str(processes) and not is_interactive


def is_first_process(processes: int) -> bool:
    """Of those that share a fit, whether Lightning, torchrun or SLURM started them."""
    names = ["SLURM_PROCID"] if is_slurm_job(processes) else ["LOCAL_RANK", "NODE_RANK"]
    names = ["RANK"] if "TORCHELASTIC_RUN_ID" in os.environ else names
    return processes == 1 or all(os.environ.get(name, "0") == "0" for name in names)


@contextlib.contextmanager
def environment(**values: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


def import_torch() -> None:
    """With a short spin for its threads, unless it is loaded already or the user has chosen one.

    GNU OpenMP reads this only when it is loaded. By default its threads spin for milliseconds while they wait for each
    other, so that one other busy program makes a training step tens of times slower.
    """
    is_chosen = {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
    with contextlib.nullcontext() if is_chosen else environment(GOMP_SPINCOUNT=_SPINS):
        import torch  # noqa: F401


@contextlib.contextmanager
def quiet_lightning() -> Iterator[None]:
    """Its notes and tips are about a Trainer that the user did not make."""
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        warnings.filterwarnings("ignore", "Grad strides do not match")  # DDP copies the padded gradients of a level.
        for logger in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InrError(f"{extra.upper()} files need {module}: run pip install 'inr[{extra}]'") from error


def is_instance(value: object, module: str, name: str) -> bool:
    """Of a library's class, without importing it: a library that has not been imported has made no values."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
