"""Values and derivatives of any module on the unit cube, by autograd."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.kernels.orders import up_to
from inr.nn.derivatives import at_orders

_POINTS_AT_ONCE, _NUMBERS_AT_ONCE = 1 << 13, 1 << 24
_ON_DEVICE = 8
"""So many times more off the CPU, where a batch need not fit a cache and must repay its launches."""


def outputs_of(module: nn.Module, dims: int) -> int:
    """The C of a user's module, which must map (N, dims) to (N, C)."""
    name, count, parameter = type(module).__name__, 2 * dims + 3, next(module.parameters(), None)
    if parameter is None:
        raise InrError(f"the {name} has no parameters to fit")
    try:
        with torch.no_grad():
            shape = tuple(module(torch.full((count, dims), 0.5).to(parameter)).shape)
    except Exception as error:
        cause = " ".join(str(error).split())
        raise InrError(f"the {name} must take points of shape (N, {dims}), but it raised: {cause}") from error
    if shape[:-1] != (count,):
        raise InrError(f"the {name} maps points of shape {(count, dims)} to {shape}; it must give (N, channels)")
    return shape[1]


def derivatives(module: nn.Module, units: np.ndarray, highest: int) -> np.ndarray:
    """The derivatives `orders.up_to(D, highest)` at (N, D) points, clamped to the cube: float32 (N, K, C)."""
    with torch.inference_mode(False):
        return by_autograd(module, torch.tensor(units, device="cpu"), highest).cpu().numpy()


def by_autograd(module: nn.Module, units: Tensor, highest: int) -> Tensor:
    """`derivatives`, on the module's device."""
    # A KAN layer, (inputs, coefficients, outputs), holds a value for each of its splines at each point.
    widest = max(math.prod(each.shape[:3:2]) for each in module.parameters())
    count = int(np.clip(_NUMBERS_AT_ONCE // widest, 1, _POINTS_AT_ONCE))
    like, orders = next(module.parameters()), up_to(units.shape[1], highest)
    with torch.inference_mode(False), torch.no_grad():
        batches = units.nan_to_num().to(like).split(count if like.is_cpu else _ON_DEVICE * count)
        parts = [at_orders(lambda x: module(x.clamp(0, 1)), batch.detach(), orders) for batch in batches]
    return torch.cat(parts).float()
