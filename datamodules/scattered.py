"""Values at arbitrary points."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from inr.datamodules.base import SignalDataModule
from inr.errors import InrError
from inr.measures.fields import measure_scattered
from inr.models.frame import Frame
from inr.models.queries import Queries
from inr.signals.scattered import Scattered
from inr.training.losses import Batch


class PointsDataModule(SignalDataModule):
    """Draws rows of `tensors`, which stay on the training device."""

    tensors: dict[str, torch.Tensor]

    def hold(self, points: np.ndarray, values: np.ndarray) -> None:
        """Keep (N, D) points and (N, C) values of the signal, normalised by `frame`."""
        unit = (points - self.frame.bounds[0]) / self.frame.extent
        normalised = (values - self.frame.offset) / self.frame.scale
        self.tensors = {"points": torch.from_numpy(unit).float(), "values": torch.from_numpy(normalised).float()}

    def draw(self, generator: torch.Generator) -> Batch:
        self.tensors = {name: tensor.to(generator.device) for name, tensor in self.tensors.items()}
        return self._rows_of(self.tensors, generator)

    def _rows_of(self, tensors: Batch, generator: torch.Generator) -> Batch:
        count = len(tensors["points"])
        if count <= self.batch_size:
            return dict(tensors)
        rows = torch.randint(count, (self.batch_size,), generator=generator, device=generator.device)
        return {name: tensor.index_select(0, rows) for name, tensor in tensors.items()}


class ScatteredDataModule(PointsDataModule):
    """Draws batches from scattered samples: `points` in the unit cube, which stands for their box, and `values`.

    Args:
        points, values: The samples, (N, D) and (N, C).
        batch_size, steps, seed: As for `SignalDataModule`.
        names: Of the D coordinates and then the C values, for the written file.
        held_out: The share of the samples that is kept from training. The validation loader draws from it.
    """

    def __init__(
        self,
        points: Any,
        values: Any,
        batch_size: int = 1 << 14,
        steps: int = 1000,
        seed: int = 0,
        names: tuple[str, ...] | None = None,
        held_out: float = 0,
    ) -> None:
        super().__init__(batch_size, steps, seed)
        self.samples = samples = Scattered.of(points, values)
        bounds, ranges = np.stack([samples.points.min(0), samples.points.max(0)]), np.ptp(samples.values, axis=0)
        self.frame = Frame(bounds, samples.values.mean(axis=0), np.where(ranges > 0, ranges, 1.0), names=names)
        self.hold(samples.points, samples.values)
        count = len(samples.points)
        held = math.ceil(held_out * count) if 0 <= held_out < 1 else count
        if held >= count:
            raise InrError(f"held_out is {held_out}; give a share from 0 that leaves some of the {count} samples")
        self._held_out = self.tensors
        if held:
            order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
            self._held_out = {name: tensor[order[:held]] for name, tensor in self.tensors.items()}
            self.tensors = {name: tensor[order[held:]] for name, tensor in self.tensors.items()}

    def draw_validation(self, generator: torch.Generator) -> Batch:
        return self._rows_of({name: tensor.to(generator.device) for name, tensor in self._held_out.items()}, generator)

    def measure(self, field: Queries) -> dict[str, float]:
        return measure_scattered(field, self.samples)
