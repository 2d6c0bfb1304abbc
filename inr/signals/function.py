"""A caller's function on a box, which is sampled wherever a fit needs it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.runtime.surroundings import is_instance
from inr.signals.grid import MAX_AXES, MAX_CHANNELS

_BATCH = 1 << 16


class Function:
    """Calls `f` in batches, checks what it returns, and counts the points.

    Args:
        f: (N, D) -> (N,) or (N, C). A torch module gets tensors of its own type and device; others get float64 arrays.
        bounds: The lowest and the highest corner. A fitted field has its own.
        dims: D, if both corners are single numbers.
    """

    def __init__(self, f: Callable[[Any], Any], bounds: Any, dims: int = 1) -> None:
        self.f = f
        if (bounds := getattr(f, "bounds", None) if bounds is None else bounds) is None:
            raise InrError("a function needs bounds=(low, high), the lowest and the highest corner of its box")
        self.bounds = checked_box(bounds, getattr(f, "dims", dims), MAX_AXES)
        self.dims = self.bounds.shape[1]
        self.evaluations = 0
        self._shape: tuple[int, ...] | None = None
        # More points than coordinates, so that a result with its axes swapped is seen to be wrong.
        self._probe = self(self.at(np.random.default_rng(0).random((2 * MAX_AXES + 1, self.dims))))
        self.channels = self._probe.shape[1]

    def at(self, units: np.ndarray) -> np.ndarray:
        """The points of the box that these points of the unit cube stand for."""
        return np.minimum(self.bounds[0] + units * (self.bounds[1] - self.bounds[0]), self.bounds[1])

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """(N, D) -> finite float64 (N, C)"""
        self.evaluations += len(points)
        return np.concatenate([self._batch(points[n : n + _BATCH]) for n in range(0, len(points), _BATCH)])

    def fingerprint(self) -> np.ndarray:
        return np.append(self.bounds, self._probe)

    def _batch(self, points: np.ndarray) -> np.ndarray:
        is_module = is_instance(self.f, "torch.nn", "Module")
        try:
            result = _through_module(self.f, points) if is_module else self.f(np.array(points, np.float64))
            values = np.asarray(result.detach().cpu().double() if hasattr(result, "detach") else result)
        except Exception as error:
            given = "a tensor" if is_module else "a NumPy array (only a torch.nn.Module gets tensors)"
            cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
            raise InrError(f"the function failed on {given} of shape {points.shape}: {cause}") from error
        self._shape = values.shape[1:] if self._shape is None else self._shape
        is_table = values.ndim in (1, 2) and values.shape == (len(points), *self._shape)
        if not (is_table and values.dtype.kind in "fiub" and 1 <= values[0].size <= MAX_CHANNELS):
            advice = f"it must give real numbers of shape (N,) or (N, C), with one C of up to {MAX_CHANNELS}"
            cause = f"the function gave {values.dtype} of shape {values.shape} for points of shape {points.shape}"
            raise InrError(f"{cause}; {advice}")
        values = values.reshape(len(points), -1).astype(np.float64)
        if (is_bad := ~np.isfinite(values).all(axis=1)).any():
            cause = f"the function is {values[is_bad][0].tolist()} at {points[is_bad][0].tolist()}"
            raise InrError(f"{cause}; it must be finite in all of its bounds, also on their faces")
        return values


def checked_box(bounds: Any, dims: int, most: int) -> np.ndarray:
    """(2, D), with D up to `most`. It is `dims` if both corners are single numbers."""
    try:
        low, high = bounds
        box = np.array(np.broadcast_arrays(low, high), np.float64)
        box = np.broadcast_to(box[:, None], (2, dims)) if box.ndim == 1 else box
    except (TypeError, ValueError) as error:
        raise InrError(f"bounds is {bounds!r}; give (low, high), each with a number for every coordinate") from error
    if box.ndim != 2 or not 1 <= box.shape[1] <= most:
        raise InrError(f"bounds has shape {box.shape}; a box may have 1 to {most} coordinates")
    if not (np.all(np.abs(box) < 1e150) and np.all(box[0] < box[1])):
        raise InrError(f"bounds is {box.tolist()}; each number of low must be finite, and below that of high")
    return box.copy()


def _through_module(module: Any, points: np.ndarray) -> Any:
    """In evaluation mode, so that dropout is off and batch statistics stay as they are."""
    import torch

    own = (each for each in (*module.parameters(), *module.buffers()) if each.is_floating_point())
    like = next(own, torch.zeros(0))
    modes = {part: part.training for part in module.modules()}
    try:
        with torch.no_grad():
            return module.eval()(like.new_tensor(points))
    finally:
        for part, is_training in modes.items():
            part.training = is_training
