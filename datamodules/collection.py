"""Batches of a collection's members."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from inr.datamodules.samples import SignalDataModule
from inr.formats.members import Members
from inr.training.losses import Batch


class CollectionDataModule(SignalDataModule):
    """Streams samples of random members from disk. A batch has `members` (B,), `values` and `weights` (B, N, C), and
    `points`: (N, D) for grids, or (B, N, 3) in each shape's own box.

    Args:
        signals: A folder, or an iterable of pictures or volumes of one size, or of shapes.
        members: B, the members in a batch.
        batch_size: The most samples in a batch, B · N.
        steps: The batches in an epoch.
        seed: With the step, it decides which samples a batch has.
    """

    def __init__(
        self, signals: Any, members: int = 32, batch_size: int = 16384, steps: int = 1000, seed: int = 0
    ) -> None:
        super().__init__(batch_size, steps, seed)
        self.signals = signals if isinstance(signals, Members) else Members(signals)
        self.frame = self.signals.frame
        self.members = min(members, len(self.signals))

    def draw(self, generator: torch.Generator) -> Batch:
        rng = np.random.default_rng(generator.initial_seed())
        members, count = rng.choice(len(self.signals), self.members, replace=False), self.signals.rows
        length = min(count, max(1, self.batch_size // self.members))
        start = length * rng.integers(-(-count // length))
        drawn = [self.signals.samples(member, slice(min(start, count - length), start + length)) for member in members]
        points = drawn[0].points if self.frame.grid else [each.points for each in drawn]
        values, weights = np.nan_to_num([each.values for each in drawn]), [each.weights() for each in drawn]
        arrays = {"points": points, "values": values, "weights": weights}
        batch = {name: torch.from_numpy(np.array(array, np.float32)) for name, array in arrays.items()}
        return batch | {"members": torch.from_numpy(members)}
