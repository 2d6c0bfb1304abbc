"""A fit that diverges ends with an error."""

from __future__ import annotations

from typing import Any

import pytorch_lightning as pl
from torch import Tensor

from inr.errors import DIVERGED, InrError
from inr.training.loggers import is_log_point

_GROWTH = 10
_USELESS = 0.25
"""A constant has no larger mean squared error than this on values whose range is one."""
_LARGEST = 1e15


class Divergence(pl.Callback):
    """Stops a fit whose loss is not finite, and refuses a model that ends with unusable numbers, or with a loss far
    above the one it began with."""

    _first: Tensor | None = None
    _last: Tensor | None = None

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, outputs: Any, *_: Any) -> None:
        if outputs and (loss := outputs.get("loss")) is not None:
            self._first, self._last = loss if self._first is None else self._first, loss
            if is_log_point(trainer) and not loss.isfinite():  # The host has waited for this loss already.
                raise InrError(DIVERGED)

    def check(self, module: pl.LightningModule) -> None:
        usable = all(bool((parameter.abs() < _LARGEST).all()) for parameter in module.parameters())
        if self._first is not None and self._last is not None:
            usable &= float(self._last) <= max(_GROWTH * abs(float(self._first)), _USELESS)
        if not usable:
            raise InrError(DIVERGED)

    def state_dict(self) -> dict[str, Any]:
        return {"first": self._first, "last": self._last}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._first, self._last = state["first"], state["last"]
