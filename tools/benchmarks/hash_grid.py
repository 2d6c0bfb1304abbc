"""Instant-NGP's hash grid with a compiled encoding: threaded, in 2 or 3 dimensions, and with analytic gradients."""

from __future__ import annotations

import bisect
import functools
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from inr.codec.architectures import Architecture
from inr.kernels.internals import openmp_library
from inr.nn import HashGrid
from inr.runtime import threads

_PRIMES = np.array([1, 2654435761, 805459861], np.uint32)


@functools.cache
def _kernel(dims: int, rows: int, backward: bool) -> Any:
    """For one level: fill `encoded`, (2, rows, N), from `table`, (entries, 2), or add its cotangent to the table.
    The rows are the value and, if there are more, the gradient."""

    @numba.njit(fastmath=True, nogil=True, cache=True, error_model="numpy")
    def interpolate(x: Any, cells: int, table: Any, encoded: Any) -> None:
        hashed, size, one = (cells + 1) ** dims > len(table), np.uint64(len(table)), np.float32(1)
        inverse = np.uint64(1 << 32) // size
        p, q = (_PRIMES[1], _PRIMES[2]) if hashed else (np.uint32(cells + 1), np.uint32((cells + 1) ** 2))
        scale, top = np.float32(cells), np.uint32(cells - 1)
        for n in range(x.shape[1]):
            u, v, w = x[0, n] * scale, x[1, n] * scale, x[dims - 1, n] * scale
            i, j, k = min(np.uint32(u), top), min(np.uint32(v), top), min(np.uint32(w), top)
            u, v, w = u - np.float32(i), v - np.float32(j), w - np.float32(k)
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = np.float32(0)
            if backward:
                a0, a1 = encoded[0, 0, n], encoded[1, 0, n]
            if backward and rows > 1:
                b0, b1, c0, c1 = encoded[0, 1, n], encoded[1, 1, n], encoded[0, 2, n], encoded[1, 2, n]
                d0, d1 = encoded[0, dims, n], encoded[1, dims, n]
            for corner in range(1 << dims):
                a, b, c = corner & 1, corner >> 1 & 1, corner >> 2
                wu, wv, ww = u if a else one - u, v if b else one - v, (w if c else one - w) if dims > 2 else one
                x0, x1, x2 = np.uint32(i + a), np.uint32((j + b) * p), np.uint32((k + c) * q * (dims > 2))
                entry = np.uint64(np.uint32(x0 ^ x1 ^ x2)) if hashed else np.uint64(x0) + np.uint64(x1) + np.uint64(x2)
                if hashed:  # The remainder, without a division.
                    entry -= (entry * inverse >> np.uint64(32)) * size
                    entry = min(entry, entry - size)
                share, du = wu * wv * ww, (scale if a else -scale) * wv * ww
                dv, dw = (scale if b else -scale) * wu * ww, (scale if c else -scale) * wu * wv * np.float32(dims > 2)
                if backward:
                    table[entry, 0] += share * a0 + du * b0 + dv * c0 + dw * d0
                    table[entry, 1] += share * a1 + du * b1 + dv * c1 + dw * d1
                else:
                    first, second = table[entry, 0], table[entry, 1]
                    a0, b0, c0, d0 = a0 + share * first, b0 + du * first, c0 + dv * first, d0 + dw * first
                    a1, b1, c1, d1 = a1 + share * second, b1 + du * second, c1 + dv * second, d1 + dw * second
            if not backward:
                encoded[0, 0, n], encoded[1, 0, n] = a0, a1
            if not backward and rows > 1:
                encoded[0, dims, n], encoded[1, dims, n] = d0, d1
                encoded[0, 1, n], encoded[1, 1, n], encoded[0, 2, n], encoded[1, 2, n] = b0, b1, c0, c1

    return interpolate


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, grid: CompiledHashGrid, x: Tensor, rows: int, table: Tensor) -> Tensor:
        ctx.grid, ctx.x = grid, x.numpy()
        encoded = torch.empty(2 * len(grid.cells), rows, x.shape[1])
        _each_level(ctx, table.detach().numpy(), encoded.numpy(), False)
        return encoded

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        gradient = np.zeros(ctx.grid.table.shape, np.float32)
        _each_level(ctx, gradient, cotangents[0].contiguous().numpy(), True)
        return None, None, None, torch.from_numpy(gradient)


def _each_level(ctx: Any, table: np.ndarray, encoded: np.ndarray, backward: bool) -> None:
    grid, kernel = ctx.grid, _kernel(len(ctx.x), encoded.shape[1], backward)

    def work(n: int, _: int) -> None:
        own = table[grid.starts[n] : grid.starts[n + 1]]
        kernel(ctx.x, grid.cells[n], own, encoded[2 * n : 2 * n + 2])

    with threads.borrowing(openmp_library(), torch.get_num_threads()):
        threads.in_parallel(work, len(grid.cells))


class CompiledHashGrid(nn.Module):
    """The function of a `HashGrid` with the smallest tables that give it at least `params` parameters."""

    def __init__(self, dims: int, channels: int, params: int, finest: int, levels: int, width: int = 64) -> None:
        super().__init__()

        def count(entries: int) -> int:
            return Architecture("hashgrid", dims, channels, (entries, finest, levels, width)).parameters

        plain = HashGrid(dims, channels, bisect.bisect_left(range(params), params, 1, key=count), finest, levels, width)
        self.cells, self.mlp = plain.cells, plain.mlp
        self.starts = np.cumsum([0, *(table.shape[1] for table in plain.features)])
        self.table = nn.Parameter(torch.cat([table.detach().T for table in plain.features]))
        points = torch.rand(50, dims)
        torch.testing.assert_close(self.encode(points)[:, 0].T, plain.encode(points), atol=1e-7, rtol=0)

    def encode(self, points: Tensor, rows: int = 1) -> Tensor:
        """(N, D) -> (features, rows, N). With the points along the last axis, nothing is transposed."""
        return _Encode.apply(self, points.T.contiguous().clamp(0, 1), rows, self.table)

    def forward(self, points: Tensor) -> Tensor:
        return self._head(self.encode(points.flatten(0, -2))[:, 0]).T.unflatten(0, points.shape[:-1])

    def value_and_gradient(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """For one output. The MLP's gradient takes one reverse pass."""
        features, slopes = self.encode(points, 1 + points.shape[1]).split([1, points.shape[1]], 1)
        values = self._head(features := features[:, 0])
        (to_features,) = torch.autograd.grad(values.sum(), features, create_graph=True)
        return values.T, (slopes * to_features[:, None]).sum(0).T[:, None]

    def _head(self, hidden: Tensor) -> Tensor:
        for layer in self.mlp:
            hidden = layer.bias[:, None].addmm(layer.weight, hidden) if isinstance(layer, nn.Linear) else layer(hidden)
        return hidden
