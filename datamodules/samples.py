"""Random batches that depend only on the seed, the step and the process: of any signal, of grids, and of points."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from inr.errors import InrError
from inr.export.overlays import ExactSamples
from inr.formats.options import ReadOptions
from inr.formats.signals import read_signal
from inr.measures.fields import measure_grid, measure_scattered
from inr.models.frame import Frame
from inr.models.model import Overlay
from inr.models.normalising import frame_for, normalised
from inr.models.queries import Queries
from inr.runtime.memory import require_memory
from inr.signals.bounds import with_guarantee
from inr.signals.boxes import even_sides, whole_box
from inr.signals.grid import Grid
from inr.signals.scattered import Scattered
from inr.signals.statistics import GridStatistics
from inr.training.losses import Batch

_DEFAULTS = ReadOptions()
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


class GridDataModule(SignalDataModule):
    """Draws batches from an image or a volume.

    A batch is a random tensor grid of about `batch_size` samples, which a separable model evaluates far faster than
    scattered ones: `axes` (D vectors in [0, 1]), `values` (n_1, ..., n_D, C) and, if some are missing, `weights`.

    Args:
        source: A path or an array.
        batch_size, steps, seed: As for `SignalDataModule`.
        mask: True where a sample is left out.
        options: How to read the source, as for `inr.evaluate`.
        find_labels: Keep all labels exact, and not only those that the source declares.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int = 1 << 14,
        steps: int = 1000,
        seed: int = 0,
        mask: Any = None,
        options: ReadOptions = _DEFAULTS,
        find_labels: bool = False,
    ) -> None:
        super().__init__(batch_size, steps, seed)
        grid = read_signal(source, options)
        if not isinstance(grid, Grid):
            raise InrError("this datamodule is for images and volumes; use SdfDataModule for a shape")
        self.statistics = GridStatistics.of(grid, mask, find_labels)
        self.frame = frame_for(self.statistics)
        self.shape = grid.info.shape

    @functools.cached_property
    def overlays(self) -> Sequence[Overlay]:  # type: ignore[override]
        return ExactSamples(self.statistics).overlays()

    @functools.cached_property
    def tensors(self) -> dict[str, Tensor]:
        """`values` and perhaps `weights` for the whole grid."""
        require_memory(12 * self.statistics.grid.samples.size, "training on this grid")
        values, missing = normalised(self.statistics, self.frame, whole_box(self.shape))
        arrays = {"values": values} | ({} if missing is None else {"weights": ~missing})
        return {name: torch.from_numpy(array).movedim(0, -1).contiguous() for name, array in arrays.items()}

    @property
    def grid_values(self) -> Tensor:
        """(n_1, ..., n_D, C), normalised by `frame`, for `start_from_grid`."""
        return self.tensors["values"]

    def measure(self, field: Queries) -> dict[str, Any]:
        return with_guarantee(measure_grid(field, self.statistics.declared_test), self.statistics)

    def draw(self, generator: torch.Generator) -> Batch:
        device = generator.device
        orders = [torch.randperm(size, generator=generator, device=device) for size in self.shape]
        picks = [order[:count].sort().values for order, count in zip(orders, even_sides(self.shape, self.batch_size))]
        flat = picks[0]
        for size, pick in zip(self.shape[1:], picks[1:]):
            flat = flat[..., None] * size + pick
        batch: Batch = {"axes": [pick / max(size - 1, 1) for size, pick in zip(self.shape, picks)]}
        for name, tensor in self.tensors.items():
            self.tensors[name] = tensor = tensor.to(device)
            batch[name] = tensor.flatten(0, -2).index_select(0, flat.ravel()).unflatten(0, flat.shape)
        return batch


ImageDataModule = VolumeDataModule = GridDataModule


class PointsDataModule(SignalDataModule):
    """Draws rows of `tensors`, which stay on the training device."""

    tensors: dict[str, Tensor]

    def draw(self, generator: torch.Generator) -> Batch:
        return self._rows_of(self.tensors, generator)

    def _rows_of(self, tensors: Batch, generator: torch.Generator) -> Batch:
        tensors.update({name: tensor.to(generator.device) for name, tensor in tensors.items()})
        if (count := len(tensors["points"])) <= self.batch_size:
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
        unit = torch.from_numpy((samples.points - self.frame.bounds[0]) / self.frame.extent)
        scaled = torch.from_numpy((samples.values - self.frame.offset) / self.frame.scale)
        self.tensors = self._held_out = {"points": unit.float(), "values": scaled.float()}
        count = len(samples.points)
        held = math.ceil(held_out * count) if 0 <= held_out < 1 else count
        if held >= count:
            raise InrError(f"held_out is {held_out}; give a share from 0 that leaves some of the {count} samples")
        if held:
            order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
            self._held_out = {name: tensor[order[:held]] for name, tensor in self.tensors.items()}
            self.tensors = {name: tensor[order[held:]] for name, tensor in self.tensors.items()}

    def draw_validation(self, generator: torch.Generator) -> Batch:
        return self._rows_of(self._held_out, generator)

    def measure(self, field: Queries) -> dict[str, float]:
        return measure_scattered(field, self.samples)
