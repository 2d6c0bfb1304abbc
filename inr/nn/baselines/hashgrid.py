"""Instant-NGP's multiresolution hash grid (Müller et al., 2022) in PyTorch, a peer of the spline layers."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.nn.builtin import BuiltIn, Request, Sizes
from inr.nn.settings import CheckedSettings
from inr.splines.sizes import geometric_grids

_FEATURES = 2
_PRIMES = (1, 2654435761, 805459861, 3674653429, 2097192037, 1434869437, 2165219737)


class HashGrid(CheckedSettings, BuiltIn):
    """`levels` of 2 features, from 16 cells a side to `finest`, interpolated linearly and fed to a ReLU MLP with two
    hidden layers of `width`: (..., dims) in [0, 1] -> (..., out_features).

    A level has at most `table` entries: one for each vertex if they suffice, and otherwise its vertices are hashed.
    """

    lr = 1e-2

    def __init__(
        self,
        dims: int,
        out_features: int = 1,
        table: int = 1 << 14,
        finest: int = 512,
        levels: int = 16,
        width: int = 64,
    ) -> None:
        super().__init__()
        if not 1 <= dims <= len(_PRIMES):
            raise InrError(f"a hash grid takes 1 to {len(_PRIMES)} dimensions, not {dims}; use the separable layer")
        self.dims, self.out_features, self.table, self.finest, self.width = dims, out_features, table, finest, width
        self.cells = geometric_grids(min(16, finest), finest, levels)
        self.features = nn.ParameterList(
            torch.empty(_FEATURES, min(table, (n + 1) ** dims)).uniform_(-1e-4, 1e-4) for n in self.cells
        )
        first, second = nn.Linear(levels * _FEATURES, width), nn.Linear(width, width)
        self.mlp = nn.Sequential(first, nn.ReLU(True), second, nn.ReLU(True), nn.Linear(width, out_features))
        for linear in (first, second):
            nn.init.xavier_uniform_(linear.weight)
            nn.init.zeros_(linear.bias)

    @property
    def sizes(self) -> Sizes:
        """The paper's levels and width are left out, as format version 1 has it."""
        shape = len(self.cells), self.width
        return self.table, self.finest, *(() if shape == (16, 64) else shape)

    @staticmethod
    def sizes_for(request: Request, n: int) -> Sizes:
        """With n entries in all. A small budget goes further in few levels with large tables, and a narrow MLP."""
        levels = min(max(round(math.log2(n) - 8.5), 3), 16)
        width = min(max(round(math.sqrt(n) / 2.5), 4), 64)
        return max(1, n // levels), max(request.scaled(1)), levels, width

    def _settings(self) -> dict[str, Any]:
        return {"dims": self.dims, "cells": self.cells}

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters()), "lr": lr, "betas": (0.9, 0.99), "eps": 1e-15}]

    def forward(self, points: Tensor) -> Tensor:
        return self.mlp(self.encode(points.reshape(-1, self.dims))).reshape(*points.shape[:-1], self.out_features)

    def encode(self, points: Tensor) -> Tensor:
        """(N, D) -> (N, 2 * levels)"""
        # With the points along the last axis of every array, each operation runs over long contiguous rows.
        x = points.T.contiguous().to(self.features[0].dtype).clamp(0, 1)
        return torch.cat([self._level(x, cells, features) for cells, features in zip(self.cells, self.features)]).T

    def _level(self, x: Tensor, cells: int, features: Tensor) -> Tensor:
        """(D, N) -> (features, N)"""
        scaled, hashed = x * cells, (cells + 1) ** self.dims > self.table
        low = scaled.detach().nan_to_num().floor().clamp(max=cells - 1)
        fraction, vertex = scaled - low, low.long()
        shares, ends = torch.stack([1 - fraction, fraction], 1), torch.stack([vertex, vertex + 1], 1)
        weights, entries = shares[0], ends[0]
        for axis in range(1, self.dims):
            weights = (weights[:, None] * shares[axis]).flatten(0, 1)
            along = ends[axis] * (_PRIMES[axis] if hashed else (cells + 1) ** axis)
            entries = (entries[:, None] ^ (along & 0xFFFFFFFF) if hashed else entries[:, None] + along).flatten(0, 1)
        entries = entries % self.table if hashed else entries
        corners = features.gather(1, entries.reshape(1, -1).expand(_FEATURES, -1))
        return (corners.view(_FEATURES, *weights.shape) * weights).sum(1)
