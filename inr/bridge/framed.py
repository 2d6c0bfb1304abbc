"""A torch module on the unit cube, in a signal's own coordinates and values."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from inr.models.frame import Frame, ValueMap


class Framed(nn.Module):
    """`network`, which works on the unit cube, in a signal's own coordinates and physical values.

    The result has the points' dtype: use float64 for a signal far from its origin.
    """

    _wide: Tensor
    _narrow: Tensor

    def __init__(self, network: nn.Module, frame: Frame) -> None:
        super().__init__()
        self.network, self.frame = network, frame
        parts = (
            frame.bounds[0],
            frame.extent,
            *(np.zeros(0) if part is None else part.ravel() for part in frame.value_map),
        )
        self._sizes, numbers = [len(part) for part in parts], torch.from_numpy(np.concatenate(parts, dtype=np.float64))
        device = next(network.parameters(), numbers).device
        # As the bits of integers, these follow the module to any device and are spared by `.float()` and `.half()`.
        self.register_buffer("_wide", numbers.view(torch.int64).to(device), persistent=False)
        self.register_buffer("_narrow", numbers.float().view(torch.int32).to(device), persistent=False)

    def forward(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C)"""
        x = points.to(result_type(points))
        numbers = self._wide.view(torch.float64) if x.dtype == torch.float64 else self._narrow.view(torch.float32)
        low, extent, offset, scale, mixing, gain = numbers.to(x).split(self._sizes)
        value_map = ValueMap(
            offset, scale, mixing.view(len(scale), -1) if len(mixing) else None, gain if len(gain) else None
        )
        return value_map(self.network((x - low) / extent).to(x.dtype))


def result_type(points: Tensor) -> torch.dtype:
    return points.dtype if points.is_floating_point() else torch.get_default_dtype()
