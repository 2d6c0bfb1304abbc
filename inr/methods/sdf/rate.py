"""Training that counts bits: a penalty on the integers of the file, each rounded while others still move."""

from __future__ import annotations

import functools
import math
from typing import Any, cast

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from inr.export.trained import ROUNDING, Quantiser
from inr.field.spline import Spline
from inr.nn import SplineLevel, SplineNetwork
from inr.splines.frequency import to_frequencies
from inr.training.callbacks import normalise_factors
from inr.training.modules import FitModule

_EVERY = 10
_STEERINGS, _GAIN, _AIM = 100, 0.6, 0.99
_PENALTY_FROM, _ROUND_FROM, _ROUND_UNTIL = 0.1, 0.65, 0.97
"""Shares of the fit."""
_LAG = 0.4
"""The share of the rounding by which the finest level trails the coarsest, so that it can correct that one's errors."""
_BITS = 1.5
"""An entry q is taken to cost this many times ln(1 + |q|)."""
_STEP = 5.0
_COARSE_STEP, _COARSE_SIZE = 4e-5, 2800
"""The step of a coarse layer of so many parameters. A smaller one is less exact, and takes a larger step."""


class _Integers:
    """A level's factors as a file holds them: in frequency coordinates, each as long as its term is large, in steps."""

    def __init__(self, level: SplineLevel, step: float) -> None:
        self.level, self.sides, self.step = level, level.lattice.sides, step
        self.gains: Tensor | None = None
        """(D, terms): from a factor's frequencies to its integers. It is fixed when the first of them is rounded."""
        self.rounded: Tensor | None = None
        """(rows, terms), NaN for an entry that still moves."""

    def values(self) -> Tensor:
        """(rows, terms), before rounding."""
        return torch.cat([each * gain for each, gain in zip(*self._factors())])

    def bits(self) -> Tensor:
        """A smooth stand-in for the coded size. Being concave, it empties entries and whole terms."""
        return _BITS * self.values().abs().log1p().sum()

    def round(self, share: float) -> None:
        """Fix the entries that have come near a whole number. As `share` rises to one, all are near enough."""
        self.gains = self._factors()[1].clamp(min=1e-6)
        values = self.values()
        whole = (values.abs() + ROUNDING).floor().copysign(values)
        fixed = torch.where((values - whole).abs() <= 0.6 * share, whole, math.nan)
        self.rounded = fixed if self.rounded is None else torch.where(self.rounded.isnan(), fixed, self.rounded)

    def hold(self) -> None:
        """Put the fixed entries back, after a step of the optimiser."""
        assert self.gains is not None and self.rounded is not None
        values = torch.where(self.rounded.isnan(), self.values(), self.rounded)
        for axis, ((_, inverse), rows) in enumerate(zip(self._bases, values.split(self.sides))):
            self.level.factor(axis).copy_(inverse @ (rows / self.gains[axis]))

    def lengths(self) -> np.ndarray | None:
        """What `Quantiser.encode` needs to find the same integers."""
        if self.gains is None:
            return None
        return torch.stack([rows.norm(dim=0) for rows in self.values().split(self.sides)], dim=1).cpu().numpy()

    def move(self, device: torch.device) -> None:
        self.gains, self.rounded = (None if each is None else each.to(device) for each in (self.gains, self.rounded))
        self.__dict__.pop("_bases", None)

    @functools.cached_property
    def _bases(self) -> list[tuple[Tensor, Tensor]]:
        """For each axis, the matrices to frequencies and back."""
        lattice, tensor = self.level.lattice, self.level.weights.new_tensor
        matrices = [to_frequencies(np.eye(n), lattice.degree).T / g**0.5 for n, g in zip(self.sides, lattice.spans)]
        return [(tensor(matrix), tensor(np.linalg.inv(matrix))) for matrix in matrices]

    def _factors(self) -> tuple[list[Tensor], Tensor]:
        frequencies = [basis @ rows for (basis, _), rows in zip(self._bases, self.level.coefficients.split(self.sides))]
        if self.gains is not None:
            return frequencies, self.gains
        lengths = torch.stack([(each.square().sum(0) + 1e-20).sqrt() for each in frequencies])
        return frequencies, self.level.weights[0].abs() * lengths.prod(0) / (self.step * lengths)


class RateControl(pl.Callback):
    """Trains a shape's `network` for the least J = loss + λ · bits, where λ is `multiplier`.

    It leaves the factors whole numbers.
    Its first level is frozen, and is rounded at once. `area` is the surface's. With `most`, rate control moves λ until
    `encode` gives that many bytes. This callback normalises the factors itself, for as long as that is allowed.
    """

    def __init__(self, network: SplineNetwork, area: float, multiplier: float, most: int | None = None) -> None:
        self._network, self._area, self._multiplier, self._most = network, area, multiplier, most
        step = _COARSE_STEP * max(1, _COARSE_SIZE / network.splines[0].coefficients.numel())
        self._all = [_Integers(level, step) for level in network.splines]
        self._trained = self._all[1:]
        self._set_steps(1e-3)
        with torch.no_grad():
            self._all[0].round(1)
            self._all[0].hold()

    def encode(self) -> bytes:
        """The model's section of a file. If rate control has left it too long, the least terms are left out."""
        payload = self._encode()
        if self._most is None or len(payload) <= self._most:
            return payload
        fits, over = 1e6, 0.1
        while fits > 1.002 * over:
            middle = math.sqrt(fits * over)
            fits, over = (middle, over) if len(self._encode(middle)) <= self._most else (fits, middle)
        return self._encode(fits)

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._move(module.device)

    def teardown(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        self._move(module.device)

    def on_before_optimizer_step(self, trainer: pl.Trainer, module: pl.LightningModule, optimiser: Any) -> None:
        share = min(cast(FitModule, module).progress / _PENALTY_FROM - 1, 1)
        if share > 0:
            parameters = [p for each in self._trained for p in (each.level.coefficients, each.level.weights)]
            with torch.enable_grad():
                penalty = share * self._multiplier * torch.stack([each.bits() for each in self._trained]).sum()
            # Not by backward(), which would start another exchange of gradients between processes.
            for parameter, gradient in zip(parameters, torch.autograd.grad(penalty, parameters, allow_unused=True)):
                if gradient is not None and parameter.grad is not None:
                    parameter.grad += gradient

    @torch.no_grad()
    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, outputs: Any, *_: Any) -> None:
        step, progress = trainer.global_step, cast(FitModule, module).progress
        if step % max(_EVERY // 2, round(step / progress / _STEERINGS)) == 0:
            if self._most is not None and progress > 2 * _PENALTY_FROM:
                excess = len(self._encode()) / (_AIM * max(self._most, 1))
                self._multiplier *= min(max(excess ** (_GAIN * (4 if progress > _ROUND_FROM else 1)), 0.85), 1.2)
            self._set_steps(float(trainer.strategy.reduce(outputs["loss"].detach().clone())))
        for n, each in enumerate(self._trained):
            lag = _LAG * n / max(1, len(self._trained) - 1)
            share = ((progress - _ROUND_FROM) / (_ROUND_UNTIL - _ROUND_FROM) - lag) / (1 - _LAG)
            if step % _EVERY == 0 and share > 0:
                each.round(min(share, 1))
            if each.gains is not None:
                each.hold()
            elif step % _EVERY == 0:
                normalise_factors(each.level, trainer.optimizers)

    def state_dict(self) -> dict[str, Any]:
        return {
            "multiplier": self._multiplier,
            "levels": [[each.step, each.gains, each.rounded] for each in self._trained],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._multiplier = state_dict["multiplier"]
        for each, state in zip(self._trained, state_dict["levels"]):
            each.step, each.gains, each.rounded = state

    def _set_steps(self, loss: float) -> None:
        """Rounding adds about step² / (loss * volume) to the loss, where the volume is that of the patches round the
        surface. That should be worth the bits that it saves."""
        for each in self._trained:
            if each.gains is None:
                width = each.sides[0] / each.level.lattice.spans[0]
                each.step = _STEP * math.sqrt(self._multiplier * max(loss, 1e-7) * self._area * width)

    @torch.no_grad()
    def _encode(self, least: float = 0.0) -> bytes:
        """Without the terms that are shorter than `least` steps."""
        spline, steps = Spline.of(self._network.to_arrays()), [each.step for each in self._all]
        return Quantiser(spline).encode(steps, [each.lengths() for each in self._all], least)

    def _move(self, device: torch.device) -> None:
        for each in self._all:
            each.move(device)
