"""The usual optimiser, and the schedule of the learning rate."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

Optimiser = Callable[[nn.Module, float], torch.optim.Optimizer]
"""(model, lr) -> its optimiser"""
ADAM: dict[str, Any] = {"betas": (0.9, 0.99), "eps": 1e-15, "fused": True}
"""Instant-NGP's settings. A coefficient that few samples reach has a tiny gradient, which a usual eps would swamp."""


def adam(model: nn.Module, lr: float) -> torch.optim.Optimizer:
    """Adam, on the groups that the model asks for if it has a `parameter_groups(lr)`."""
    own = getattr(model, "parameter_groups", None)
    return torch.optim.Adam(own(lr) if callable(own) else model.parameters(), lr, **ADAM)


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up, times a decay to zero at the last step."""

    decay: Literal["cosine", "linear"] = "cosine"
    warm_up: float = 0.02
    """Its share of the steps."""
    first: float | None = None
    """The share of the highest rate at the first step; by default that of one step of the warm-up."""

    def __call__(self, step: int, steps: float) -> float:
        """The share of the highest rate. `steps` is infinite if the Trainer does not know them."""
        if not math.isfinite(steps):
            return 1
        length, progress = self.warm_up * steps, min(step / steps, 1)
        rise = (step + 1) / length if self.first is None else self.first + step / length
        return min(rise, 1) * ((1 + math.cos(math.pi * progress)) / 2 if self.decay == "cosine" else 1 - progress)
