"""Images and volumes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from inr.datamodules.base import SignalDataModule
from inr.errors import InrError
from inr.export.overlays import ExactSamples
from inr.formats.options import ReadOptions
from inr.formats.signals import read_signal
from inr.measures.fields import measure_grid
from inr.models.model import Overlay
from inr.models.normalising import frame_for, normalised
from inr.models.queries import Queries
from inr.runtime.memory import require_memory
from inr.signals.bounds import with_guarantee
from inr.signals.boxes import even_sides, whole_box
from inr.signals.grid import Grid
from inr.signals.statistics import GridStatistics
from inr.training.losses import Batch

_DEFAULTS = ReadOptions()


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
    def exact(self) -> ExactSamples:
        return ExactSamples(self.statistics)

    @functools.cached_property
    def overlays(self) -> Sequence[Overlay]:  # type: ignore[override]
        return self.exact.overlays()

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
        picks = [
            torch.randperm(size, generator=generator, device=device)[:count].sort().values
            for size, count in zip(self.shape, even_sides(self.shape, self.batch_size))
        ]
        flat = picks[0]
        for size, pick in zip(self.shape[1:], picks[1:]):
            flat = flat[..., None] * size + pick
        batch: Batch = {"axes": [pick / max(size - 1, 1) for size, pick in zip(self.shape, picks)]}
        for name, tensor in self.tensors.items():
            self.tensors[name] = tensor = tensor.to(device)
            batch[name] = tensor.flatten(0, -2).index_select(0, flat.ravel()).unflatten(0, flat.shape)
        return batch


class ImageDataModule(GridDataModule):
    """`GridDataModule`, named for an image.

    Args:
        source, batch_size, steps, seed, mask, options, find_labels: As for `GridDataModule`.
    """


class VolumeDataModule(GridDataModule):
    """`GridDataModule`, named for a volume.

    Args:
        source, batch_size, steps, seed, mask, options, find_labels: As for `GridDataModule`.
    """
