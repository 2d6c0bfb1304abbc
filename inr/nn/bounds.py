"""The box on which a layer is defined."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.nn.derivatives import Differentiable

Bounds = tuple[tuple[float, ...], tuple[float, ...]]
"""The lowest and the highest coordinate along each axis."""


def checked_bounds(bounds: Any, dims: int) -> Bounds:
    """From (low, high), where each is one number or one for each axis."""
    try:
        low, high = (np.broadcast_to(np.asarray(end, np.float64), dims) for end in bounds)
        is_valid = bool(np.isfinite(high - low).all() and (low < high).all())
    except (TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise InrError(f"bounds are {bounds}; give (low, high) with low < high, each one number or {dims} numbers")
    return tuple(low.tolist()), tuple(high.tolist())


def is_unit(bounds: Bounds | None) -> bool:
    return bounds is None or all(low == 0 and high == 1 for low, high in zip(*bounds))


def to_unit(points: Tensor, bounds: Bounds | None) -> Tensor:
    """(..., D) points of the box, in the unit cube."""
    if bounds is None or is_unit(bounds):
        return points
    # With Python's numbers, nothing is copied to the device, and float64 points keep their precision.
    return torch.stack([(x - low) / (high - low) for x, low, high in zip(points.unbind(-1), *bounds)], -1)


def bounds_of(module: nn.Module) -> Bounds | None:
    """Those of a layer, or of the layer that a `Sequential` starts with. None if the module does not say."""
    if isinstance(module, nn.Sequential) and len(module):
        return bounds_of(module[0])
    return getattr(module, "bounds", None) if isinstance(module, Differentiable) else None


def check_unit_bounds(module: nn.Module) -> None:
    if not is_unit(bounds := bounds_of(module)):
        raise InrError(f"the model's bounds are {bounds}, but inr's samples lie in the unit cube; drop bounds=")
