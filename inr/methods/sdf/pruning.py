"""Letting training choose which patches get the terms of a budget."""

from __future__ import annotations

from typing import Any, cast

import pytorch_lightning as pl
import torch
from torch import Tensor

from inr.nn.level import SplineLevel
from inr.training.modules import FitModule

_FROM, _UNTIL = 0.1, 0.6
"""Shares of the fit."""
_EVERY = 10


class PruneTerms(pl.Callback):
    """Empties the least useful terms of `levels`, a few at a time, until the rest have `most` parameters.

    A term's use is its weight squared times Adam's mean square of that weight's gradient. That estimates the loss that
    its absence would add, as the second factor measures how much of the data the term covers.
    """

    def __init__(self, levels: list[SplineLevel], most: int) -> None:
        self._levels, self._most = levels, most
        self._counts = [level.weights.shape[1] for level in levels]
        sizes = [sum(level.lattice.sides) + level.out_features for level in levels]
        self._sizes = torch.tensor(sizes).repeat_interleave(torch.tensor(self._counts))
        self._offered = int(self._sizes.sum())
        self._kept = torch.ones(len(self._sizes), dtype=torch.bool)

    @torch.no_grad()
    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        self._kept, self._sizes = self._kept.to(module.device), self._sizes.to(module.device)
        share = (cast(FitModule, module).progress - _FROM) / (_UNTIL - _FROM)
        if share > 0 and (trainer.global_step % _EVERY == 0 or trainer.is_last_batch):
            self._keep(self._most + (self._offered - self._most) * max(1 - share, 0) ** 3, trainer.optimizers[0].state)
        for level, kept in zip(self._levels, self._kept.split(self._counts)):
            level.weights.mul_(kept)

    def _keep(self, parameters: float, adam: dict[Tensor, Any]) -> None:
        uses = [(level.weights.square() * adam[level.weights]["exp_avg_sq"]).sum(0) for level in self._levels]
        order = torch.where(self._kept, torch.cat(uses) / self._sizes, -1).argsort(descending=True, stable=True)
        self._kept = self._kept & self._kept.scatter(0, order, self._sizes[order].cumsum(0) <= parameters)

    def state_dict(self) -> dict[str, Any]:
        return {"kept": self._kept}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._kept = state_dict["kept"]
