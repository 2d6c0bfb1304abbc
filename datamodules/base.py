"""Random batches that depend only on the seed, the step and the process."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pytorch_lightning as pl
import torch

from inr.models.frame import Frame
from inr.models.model import Overlay
from inr.training.losses import Batch

_VALIDATION_BATCHES = 8


class SignalDataModule(pl.LightningDataModule, abc.ABC):
    """The base of the datamodules. Pass one as `like` to `Field.from_torch` to give a model its coordinates and values.

    Args:
        batch_size: The samples in a batch.
        steps: The batches in an epoch.
        seed: With the step and the process, it decides which samples a batch has.
    """

    frame: Frame
    overlays: Sequence[Overlay] = ()
    anchors: np.ndarray | None = None

    def __init__(self, batch_size: int, steps: int, seed: int) -> None:
        super().__init__()
        self.batch_size, self.steps, self.seed = batch_size, steps, seed

    @abc.abstractmethod
    def draw(self, generator: torch.Generator) -> Batch:
        """One batch, on the generator's device."""

    def draw_validation(self, generator: torch.Generator) -> Batch:
        return self.draw(generator)

    def train_dataloader(self) -> _Loader:
        return _Loader(self.steps, self._training_batches)

    def val_dataloader(self) -> _Loader:
        """The same few batches each time. They measure the fit to the signal, whose samples training draws too."""
        return _Loader(_VALIDATION_BATCHES, self._validation_batches)

    def _training_batches(self) -> Iterator[Batch]:
        # Counting from the trainer's step makes a resumed fit draw what an unbroken one would.
        trainer = self.trainer
        first = trainer.global_step * trainer.accumulate_grad_batches if trainer else 0
        generator = torch.Generator(trainer.strategy.root_device if trainer else "cpu")
        for step in range(first, first + self.steps):
            seeds = np.random.SeedSequence([self.seed, trainer.global_rank if trainer else 0, step])
            yield self.draw(generator.manual_seed(int(seeds.generate_state(1)[0])))

    def _validation_batches(self) -> Iterator[Batch]:
        generator = torch.Generator(self.trainer.strategy.root_device if self.trainer else "cpu").manual_seed(self.seed)
        for _ in range(_VALIDATION_BATCHES):
            with torch.inference_mode(False):  # The datamodule keeps for training what it makes here.
                batch = self.draw_validation(generator)
            yield batch


class _Loader:
    """In place of a DataLoader, whose workers and collation would cost more than drawing the batch."""

    def __init__(self, length: int, batches: Callable[[], Iterator[Batch]]) -> None:
        self._length, self._batches = length, batches

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        return self._batches()
