"""Visits patches on a torch device, many of one colour at once: the twin of `sweep`.

The residual stays on the device. The chunks stay on the host, where they are measured and coded, and only what their
patches hold goes back and forth. The host waits a few times for each batch.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from inr.field.patches import Chunk, Layout
from inr.kernels.blocks import DIAGONALS, RANK, TRIED
from inr.methods.patches.batched import each, energy, expand, padded, refit
from inr.methods.patches.rates import LEAST_BITS, PER_BIT, PER_PARAMETER
from inr.methods.patches.residual import Residual
from inr.methods.patches.slack import ABOVE, BELOW

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

BATCH_NUMBERS = 1 << 25
"""In the windows of a batch's patches."""
BATCH_BYTES = 64 * BATCH_NUMBERS
"""Room for a batch's temporaries."""


class DeviceResidual(Residual):
    def __init__(
        self, values: np.ndarray, free: np.ndarray | None, skipped: int, slack: np.ndarray | None, device: torch.device
    ) -> None:
        super().__init__(values, free, skipped, slack)
        self._device = device
        self._moved: Tensor | None = None
        """While there is one, the host's values are out of date."""
        self._flags = None if free is None else _sent(free, device)
        self._moved_slack = _sent(self._slack, device)

    def on_host(self) -> np.ndarray:
        if self._moved is not None:
            torch.from_numpy(self._values).copy_(self._moved)
            self._moved = None
        return self._values

    def slack_on_host(self) -> np.ndarray:
        return self._moved_slack.cpu().numpy().copy()

    def relax(self, omega: float) -> None:
        if self._flags is None:
            return
        arrays = self._on_device(), self._moved_slack, self._flags
        for residual, slack, free in zip(*(array.view(-1).split(BATCH_NUMBERS) for array in arrays)):
            new = slack - omega * residual
            new *= torch.where(new < 0, free & BELOW, free & ABOVE) != 0
            residual += new - slack
            slack.copy_(new)

    def visit(self, layout: Layout, chunks: list[Chunk], steps: np.ndarray, lambdas: np.ndarray) -> None:
        places = np.concatenate([chunk.places for chunk in chunks])
        owners = np.concatenate([[np.full(len(t.places), n), range(len(t.places))] for n, t in enumerate(chunks)], 1)
        colours, channels = (places & 1) @ (1 << np.arange(places.shape[1])), np.flatnonzero(steps)
        widths = layout.tables.widest
        most = max(1, BATCH_NUMBERS // max(widths.prod() + 16 * widths.sum(), layout.numbers))
        with _full_precision(self._device):
            for colour in np.unique(colours):
                patch, channel = (a.ravel() for a in np.meshgrid(np.flatnonzero(colours == colour), channels))
                for at in range(0, len(patch), most):
                    own, c = patch[at : at + most], channel[at : at + most]
                    windows = _Windows(self._on_device(), self.skipped, layout, places[own], c)
                    _visit(windows, layout, chunks, np.stack([*owners[:, own], c]), steps[c], lambdas[c])

    def _on_device(self) -> Tensor:
        if self._moved is None:
            self._moved = _sent(self._values, self._device)
        return self._moved


def _visit(
    windows: _Windows, layout: Layout, chunks: list[Chunk], where: np.ndarray, steps: np.ndarray, lambdas: np.ndarray
) -> None:
    """`where`, (3, B), has each patch's chunk, slot and channel."""
    projected, device, sides = windows.project(), windows.device, layout.sides.tolist()
    heads = _read(chunks, "heads", where)
    heads[:, TRIED] = np.maximum(heads[:, TRIED], heads[:, RANK])
    least = LEAST_BITS * (lambdas[:, PER_BIT] + lambdas[:, PER_PARAMETER]) * steps**2
    busy = np.flatnonzero(heads[:, [TRIED, DIAGONALS]].any(axis=1) | (energy(projected).cpu().numpy() >= least))
    if not len(busy):
        return
    # Those with the most terms first, so that the patches that have an n-th term are a run.
    busy = busy[np.argsort(-heads[busy, TRIED], kind="stable")]
    heads, where, steps, chosen = heads[busy], where[:, busy], steps[busy], _sent(busy, device)
    ratio, step = _sent(np.stack([_read(chunks, "steps", where[::2]) / steps, steps]), device)

    (patch, n), dense = _tried(heads), np.flatnonzero(heads[:, DIAGONALS])
    terms = projected.new_zeros(len(busy), n.max(initial=0) + 1, *chunks[0].terms.shape[3:])
    terms[*_sent([patch, n], device)] = _sent(_read(chunks, "terms", np.vstack([where[:, patch], n])), device)
    terms[:, :, -1] *= ratio[:, None, None]
    before = expand(terms, sides)
    before *= each(_sent(heads[:, RANK] > 0, device), before)
    blocks, rows = _sent(_read(chunks, "blocks", where[:, dense]), device), _sent(dense, device)
    before.flatten(1)[rows] = blocks * ratio[rows, None]

    target, sent = projected[chosen] / each(step, before) + before, _sent(lambdas[busy], device)
    new, terms, integers, after = refit(target, terms, np.bincount(n).tolist(), sides, sent, layout.most_terms)
    windows.add(chosen, (before - after) * each(step, before))

    heads = new.cpu().numpy()
    (patch, n), dense = _tried(heads), np.flatnonzero(heads[:, DIAGONALS])
    _write(chunks, "heads", where, heads)
    _write(chunks, "terms", np.vstack([where[:, patch], n]), terms[*_sent([patch, n], device)].cpu().numpy())
    _write(chunks, "blocks", where[:, dense], integers.flatten(1)[_sent(dense, device)].cpu().numpy())


class _Windows:
    """The samples that a batch of patches reach. A short window repeats its last sample, with a weight of zero."""

    def __init__(
        self, residual: Tensor, skipped: int, layout: Layout, places: np.ndarray, channels: np.ndarray
    ) -> None:
        self._samples, self.device = residual.view(-1), residual.device
        self._matrices: list[Tensor] = []
        """For each axis, (B, samples, frequencies)."""
        self._index = _sent(channels, self.device)
        for d, side in enumerate(padded(layout.sides.tolist())):
            distinct, which = np.unique(places[:, d], return_inverse=True)
            first, count, start = layout.tables.windows[d, distinct].T[..., None]
            along, kinds = np.arange(count.max()), _sent(which, self.device)
            real = np.minimum(along, count - 1)
            matrices = layout.tables.analysis[start + real, :side] * (along < count)[..., None]
            self._matrices.append(_sent(matrices, self.device)[kinds])
            samples = _sent(first + real - (0 if d else skipped), self.device)[kinds]
            self._index = self._index[..., None] * residual.shape[1 + d] + samples.view(len(places), *[1] * d, -1)

    def project(self) -> Tensor:
        return _transformed(self._samples[self._index], self._matrices)

    def add(self, chosen: Tensor, blocks: Tensor) -> None:
        change = _transformed(blocks, [matrix[chosen].mT for matrix in self._matrices])
        self._samples.index_add_(0, self._index[chosen].ravel(), change.ravel())


def _transformed(blocks: Tensor, matrices: list[Tensor]) -> Tensor:
    """Each axis times its matrix. An axis that is done goes last, so they end in their own order."""
    for matrix in matrices:
        blocks = blocks.reshape(*matrix.shape[:2], -1).mT @ matrix
    return blocks.view(len(blocks), *(matrix.shape[2] for matrix in matrices))


def _tried(heads: np.ndarray) -> tuple[np.ndarray, ...]:
    """The patch and the number of each term in reserve."""
    return np.nonzero(np.arange(heads[:, TRIED].max()) < heads[:, TRIED, None])


def _sent(array: ArrayLike, device: torch.device) -> Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device, copy=True)


def _by_chunk(chunks: list[Chunk], name: str, where: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The array of that name in each chunk that `where[0]` has, and which columns of `where` lie in it."""
    order = np.argsort(where[0], kind="stable")
    numbers, starts = np.unique(where[0, order], return_index=True)
    return zip((getattr(chunks[n], name) for n in numbers), np.split(order, starts[1:]))


def _read(chunks: list[Chunk], name: str, where: np.ndarray) -> np.ndarray:
    like = getattr(chunks[0], name)
    out = np.empty((where.shape[1], *like.shape[len(where) - 1 :]), like.dtype)
    for array, own in _by_chunk(chunks, name, where):
        out[own] = array[*where[1:, own]]
    return out


def _write(chunks: list[Chunk], name: str, where: np.ndarray, values: np.ndarray) -> None:
    for array, own in _by_chunk(chunks, name, where):
        array[*where[1:, own]] = values[own]


@contextlib.contextmanager
def _full_precision(device: torch.device) -> Iterator[None]:
    """With the ten bits of TF32, or under autocast, the residual would drift from what the chunks decode to."""
    with contextlib.ExitStack() as stack:
        for matmul in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
            stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
        # torch also has this older setting, which raises when it is read if only the newer ones were changed.
        with contextlib.suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield
