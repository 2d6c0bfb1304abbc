"""Adam in the frequency coordinates of a level's factors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inr.nn.level import SplineLevel
from inr.splines.frequency import smooth_basis

MOST_SIDE = 2048
"""Past this many coefficients, a factor's dense transform would cost more than it saves."""
_HIDDEN_GAIN = 100.0
"""How much faster than a distance the inputs of a residual path move, as they are that much larger."""


def level_groups(level: SplineLevel, lr: float) -> list[dict[str, Any]]:
    """Parameter groups for `FrequencyAdam`, for a level whose first output is a distance.

    `lr` is for factors of unit RMS. Terms are about as large as their knot spacing, or as they start if that is more.
    """
    level.store("coefficients")
    sides = list(level.lattice.sides) if max(level.lattice.sides) <= MOST_SIDE else None
    size = max(1 / float(np.mean(level.lattice.scale)), level.weights.detach()[0].square().mean().sqrt().item())
    gains = [1.0] + [_HIDDEN_GAIN] * (level.out_features - 1) if level.out_features > 1 else None
    return [
        {"params": [level.coefficients], "lr": lr, "sides": sides},
        {"params": [level.weights], "lr": 0.1 * lr * size, "gains": gains},
    ]


class FrequencyAdam(torch.optim.Adam):
    """In a group with `sides`, the rows of a parameter are factors of those lengths, and Adam moves their coordinates
    in `smooth_basis`. A step is then smooth across knots, and leaves no ripples between the samples.

    In a group with `gains`, each row moves that many times faster.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        held = []
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None and (bases := _bases(group, p)):
                    sides = [len(basis) for basis in bases]
                    held.append((p, p.data, p.grad, bases, sides))
                    p.grad = torch.cat([basis.T @ rows for basis, rows in zip(bases, p.grad.split(sides))])
                    p.data = torch.zeros_like(p)  # Adam leaves its change here.
        super().step()
        for p, values, gradient, bases, sides in held:
            for basis, rows, change in zip(bases, values.split(sides), p.data.split(sides)):
                rows.addmm_(basis, change)
            p.data, p.grad = values, gradient
        return loss


def _bases(group: dict[str, Any], like: Tensor) -> list[Tensor]:
    if group.get("gains"):
        return [_diagonal(tuple(group["gains"]), like.device, like.dtype)]
    return [_smooth_basis(side, like.device, like.dtype) for side in group.get("sides") or ()]


@functools.cache
def _diagonal(gains: tuple[float, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor(gains, device=device, dtype=dtype).diag()


@functools.cache
def _smooth_basis(size: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor(smooth_basis(size), device=device, dtype=dtype)
