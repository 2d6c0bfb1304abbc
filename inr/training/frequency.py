"""Adam in the frequency coordinates of a level's factors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inr.nn.level import SplineLevel
from inr.splines.basis import dct

_KNEE, _FALL = 4, 0.7
_WIDEST = 2048
"""Past this many coefficients, a factor's dense transform would cost more than it saves."""


def level_groups(level: SplineLevel, lr: float) -> list[dict[str, Any]]:
    """Parameter groups for `FrequencyAdam`. `lr` is for factors of unit RMS, and the weights' rate follows from it.

    A level's terms need be no larger than its knot spacing, as coarser levels hold the rest of a distance.
    """
    sides = list(level.lattice.sides) if max(level.lattice.sides) <= _WIDEST else None
    size = max(0.1 / float(np.mean(level.lattice.scale)), 0.1 * level.weights.detach().square().mean().sqrt().item())
    return [{"params": [level.coefficients], "lr": lr, "sides": sides}, {"params": [level.weights], "lr": lr * size}]


class FrequencyAdam(torch.optim.Adam):
    """In a group with `sides`, the rows of the parameter are factors of those lengths, and Adam moves their DCT.

    Frequency k moves by (1 + k / 4)^-0.7. A step is then smooth across knots, and leaves no ripples between the samples.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        groups = [group for group in self.param_groups if group.get("sides")]
        factors = [(p, group["sides"]) for group in groups for p in group["params"] if p.grad is not None]
        held = [(p.data, p.grad) for p, _ in factors]
        for p, sides in factors:
            p.grad = torch.cat([_basis(len(rows), p.device, p.dtype).T @ rows for rows in p.grad.split(sides)])
            p.data = torch.zeros_like(p)  # Adam leaves its change here.
        super().step()
        for (p, sides), (values, gradient) in zip(factors, held):
            for rows, change in zip(values.split(sides), p.data.split(sides)):
                rows.addmm_(_basis(len(rows), p.device, p.dtype), change)
            p.data, p.grad = values, gradient
        return loss


@functools.cache
def _basis(size: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    gains = (1 + np.arange(size) / _KNEE) ** -_FALL
    return torch.tensor(dct(size) * gains / np.sqrt(np.square(gains).mean()), device=device, dtype=dtype)
