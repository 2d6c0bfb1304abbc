"""Fitting from coarse to fine: a callback that refines the knots while a Trainer runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

import pytorch_lightning as pl
import torch
from torch import Tensor

from inr.errors import InrError
from inr.nn.amplitudes import part_sizes, to_amplitudes, to_coefficients
from inr.nn.separable import SeparableSpline, refinable_layers, subdivided
from inr.splines.lattice import Lattice
from inr.training.callbacks import Optimisers, gradient_power, has_history, with_averages
from inr.training.optimisers import Soap


class RefineKnots(pl.Callback):
    """Cuts each span of every global layer into `factor`, once at each of the shares `at` of the steps.

    The function is unchanged, and the optimiser's state and any average of the weights carry over.
    A checkpoint loads into layers that are constructed as at the start.
    """

    def __init__(self, at: Sequence[float] = (0.2,), factor: int = 2) -> None:
        if not all(0 < share < 1 for share in at) or not isinstance(factor, int) or factor < 2:
            raise InrError(f"at is {at} and factor is {factor}; give shares between 0 and 1, and a whole factor over 1")
        self.at, self.factor = tuple(at), factor

    def setup(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        if stage == "fit" and trainer.world_size > 1:
            raise InrError("RefineKnots runs on one device, since DDP cannot follow a parameter that changes its shape")

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if not math.isfinite(steps := trainer.estimated_stepping_batches):
            raise InrError("RefineKnots needs to know the number of steps; give the Trainer max_steps")
        refinable = refinable_layers(module)
        self._layers = [(layer, copies) for layer, copies in with_averages(trainer, module) if layer in refinable]
        self._due = sorted(step for share in self.at if (step := int(share * steps)) >= trainer.global_step)

    def on_train_batch_start(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        while self._due and self._due[0] <= trainer.global_step:
            del self._due[0]
            for layer, copies in self._layers:
                for each in (layer, *copies):
                    refine_knots(cast(SeparableSpline, each), self.factor, trainer.optimizers)


@torch.no_grad()
def refine_knots(layer: SeparableSpline, factor: int, optimisers: Optimisers = ()) -> None:
    """`layer.refine(factor)`, with the new parameter put in the old one's place in the optimisers."""
    if has_history(optimisers):
        raise InrError("L-BFGS's history cannot follow a refinement; call refine, and make a new optimiser")
    old, coarse = layer.stored, layer.lattice
    new = layer.refine(factor).stored
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            if not any(parameter is old for parameter in group["params"]):
                continue
            group["params"] = [new if parameter is old else parameter for parameter in group["params"]]
            state = optimiser.state[new] = optimiser.state.pop(old, {})
            if isinstance(optimiser, Soap):
                optimiser.resize(group, new, layer.lattice)
            for name, value in state.items():
                if isinstance(value, Tensor) and value.shape == old.shape:
                    state[name] = _carried(value, gradient_power(optimiser, name), coarse, layer, factor)


def _carried(value: Tensor, power: int, coarse: Lattice, layer: SeparableSpline, factor: int) -> Tensor:
    """An estimate, on the layer's new knots, of a running mean of that power of the gradient."""
    fine = layer.lattice
    if not layer.stores_amplitudes:  # A B-spline that is `factor` times narrower gets that much less of the gradient.
        return subdivided(value, coarse, factor).to(value) / factor ** min(power, 1)
    if power == 1:
        finer = subdivided(to_coefficients(value, coarse, is_gradient=True), coarse, factor).to(value)
        return to_amplitudes(finer / factor, fine, is_gradient=True)
    # Each frequency keeps its own, and the new ones take that of the highest.
    parts = []
    for rows, side in zip(value.split(list(coarse.sides)), fine.sides):
        highest = part_sizes(len(rows))[0] - 1
        parts += [rows[torch.arange(size).clamp(max=highest)] for size in part_sizes(side)]
    return torch.cat(parts)
