"""The closed-form solvers under a Trainer: a step is a sweep."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pytorch_lightning as pl
import torch

from inr.methods.patches.filter import learn_filter
from inr.methods.patches.fitting import GridFit

if TYPE_CHECKING:
    from inr.methods.pyramid.solver import PyramidFit

_AFTER_FILTER = 2


class SolverModule(pl.LightningModule):
    """Sweeps until the fit has landed on its goal. With `filter_steps`, it then learns a filter and lands again."""

    def __init__(self, fit: GridFit, filter_steps: int = 0, seed: int = 0) -> None:
        super().__init__()
        self.fit, self._filter_steps, self._seed = fit, filter_steps, seed

    @property
    def progress(self) -> float:
        return min(1, self.fit.steering.sweep / (self.fit.steering.schedule + 1 + bool(self._filter_steps)))

    def training_step(self, batch: Any, batch_index: int) -> None:
        fit = self.fit
        if fit.steering.is_finished and self._filter_steps:
            fit.filter, self._filter_steps = learn_filter(fit, self._filter_steps, self._seed), 0
            if fit.filter:
                fit.steering.reopen(_AFTER_FILTER)
        if not fit.steering.is_finished:
            figures = fit.step()
            if self.trainer.loggers:
                measures = {"psnr": fit.psnr, "bytes": fit.size}
                figures |= {name: measure() for name, measure in measures.items() if name not in figures}
            self.log_dict({name: float(value) for name, value in figures.items()}, prog_bar=True)
        self.trainer.should_stop = fit.steering.is_finished and not self._filter_steps

    def configure_optimizers(self) -> None:
        return None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["fit"], checkpoint["filter_steps"] = _converted(self.fit.state()), self._filter_steps

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.fit.restore(_converted(checkpoint["fit"]))
        self._filter_steps = checkpoint["filter_steps"]


class PyramidModule(pl.LightningModule):
    """Sweeps over a shape's pyramid."""

    def __init__(self, fit: PyramidFit) -> None:
        super().__init__()
        self.fit = fit

    @property
    def progress(self) -> float:
        return self.fit.done / self.fit.sweeps

    def training_step(self, batch: Any, batch_index: int) -> None:
        if self.fit.done < self.fit.sweeps:
            self.fit.step()
            self.log_dict(self.fit.figures, prog_bar=True)

    def configure_optimizers(self) -> None:
        return None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["fit"] = _converted(self.fit.state())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.fit.restore(_converted(checkpoint["fit"]))


def _converted(value: Any) -> Any:
    """Arrays to tensors and back, since a checkpoint that is safe to load holds no NumPy and no bytes."""
    if isinstance(value, bytes):
        return {"bytes": torch.from_numpy(np.frombuffer(value, np.uint8).copy())}
    if isinstance(value, dict):
        return (
            value["bytes"].numpy().tobytes()
            if "bytes" in value
            else {key: _converted(each) for key, each in value.items()}
        )
    if isinstance(value, list):
        return [_converted(each) for each in value]
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    return value.numpy() if isinstance(value, torch.Tensor) else value
