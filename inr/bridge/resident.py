"""A field's copy on a torch device, which answers queries there."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inr.bridge.exterior import DeviceExterior
from inr.kernels import autograd
from inr.kernels.orders import hessian_positions, up_to
from inr.models.frame import Frame
from inr.nn.level import without_autocast
from inr.nn.network import SplineNetwork
from inr.nn.queries import by_autograd

_NUMBERS_AT_ONCE = 1 << 27


class ResidentField:
    """`network`, which it takes over, with a field's frame and anchors.

    As on the host, the model is float32, and coordinates and physical values are float64 if the device has that.
    """

    def __init__(self, network: nn.Module, frame: Frame, anchors: np.ndarray | None, device: torch.device) -> None:
        self._dims, self._dtype = frame.dims, widest_float(device)
        levels = network.splines if isinstance(network, SplineNetwork) else []
        self._deepest = max((int(level.starts.diff().max()) for level in levels), default=0)
        # Levels alone give their derivatives in one pass, and any term carries a NaN from a point to its results.
        self._is_sum = type(network) is SplineNetwork and network.residual is None and self._deepest > 0
        self._network = network.requires_grad_(False).to(device)

        def sent(array: Any, dtype: torch.dtype = self._dtype) -> Tensor:
            return torch.tensor(array, dtype=dtype, device=device)

        extent = np.where(frame.bounds[1] > frame.bounds[0], frame.extent, np.inf)  # Nothing varies along a flat axis.
        self._low, self._extent = sent(frame.bounds[0]), sent(extent)
        self._gains = sent((extent ** -np.array(up_to(frame.dims, 2))).prod(axis=1)[:, None])
        self._value_map = frame.value_map.converted(sent)
        self._hessian = sent(hessian_positions(frame.dims), torch.int64)
        self._exterior = None if anchors is None else DeviceExterior(anchors, frame.bounds, device, self._dtype)

    def derivatives(self, points: Tensor, highest: int) -> list[Tensor]:
        """`Field.derivatives` for (N, D) points on the device."""
        units = (points.to(self._dtype) - self._low) / self._extent
        with without_autocast(units):
            if self._is_sum:
                raw = self._levels(units, highest)
            else:
                raw = by_autograd(self._network, units, highest)
                raw = raw.masked_fill(units.isnan().any(1)[:, None, None], torch.nan)
        results = self._value_map.derivatives(raw * self._gains[: raw.shape[1]], highest, self._hessian)
        if self._exterior is not None:
            results = [result[:, None] for result in self._exterior.extend(units, [result[:, 0] for result in results])]
        return results

    def _levels(self, units: Tensor, highest: int) -> Tensor:
        """(N, K, C)"""
        network, orders = self._network, up_to(self._dims, highest)
        assert isinstance(network, SplineNetwork)
        z = network.bias.new_zeros(len(units), len(orders), len(network.bias))
        z[:, 0] = network.bias
        for level in network.splines:
            arguments = level.lattice, level.starts, level.coefficients, level.weights
            # The reference holds every coefficient that a point touches.
            held = self._deepest * (len(network.bias) + len(orders) + self._dims * (level.lattice.degree + 1))
            is_compiled = autograd.is_compiled(*arguments, units, orders)
            count = max(1, len(units) if is_compiled else _NUMBERS_AT_ONCE // max(held, 1))
            for part, out in zip(units.contiguous().split(count), z.split(count)):
                out += autograd.evaluate(*arguments, part, orders)
        return z


def widest_float(device: torch.device) -> torch.dtype:
    with contextlib.suppress(TypeError, RuntimeError):
        return torch.ones(1, dtype=torch.float64, device=device).neg().dtype
    return torch.float32
