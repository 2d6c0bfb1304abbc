"""Which torch device can be used."""

from __future__ import annotations

import contextlib
import warnings

import torch

from inr.errors import InrError


def named_device(name: str) -> torch.device:
    """`cuda` stands for the current GPU, whose index the result has."""
    try:
        # This runs a kernel, which fails on a GPU that torch sees but was not built for.
        (probe := torch.ones(1, device=name) + 1).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InrError(f"the device {name} is not available here; use auto or cpu") from error
    return probe.device


def usable_gpu() -> torch.device | None:
    """The current CUDA device, if there is one and torch can compute on it."""
    with contextlib.suppress(InrError), warnings.catch_warnings(action="ignore"):  # Of a GPU that is then passed over.
        return named_device("cuda") if torch.cuda.is_available() else None
    return None
