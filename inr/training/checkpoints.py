"""Checkpoints on Ctrl-C, on SIGTERM and now and then, from which a fit resumes to the same result."""

from __future__ import annotations

import contextlib
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from inr.errors import InrError, Interrupted
from inr.formats.files import atomic

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PERIOD = 120.0


class _Stop(BaseException):
    """Not a KeyboardInterrupt, which Lightning would turn into the end of the process."""


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(path) as temporary:
            torch.save(checkpoint, temporary)


class Checkpoints(pl.Callback):
    """Saves to `path`, if there is one. `fingerprint()` tells one input and recipe from another.

    Make it the last callback, so that it sees each step finished.
    """

    def __init__(self, path: Path | None, fingerprint: Callable[[], str]) -> None:
        self.path, self._fingerprint = path, fingerprint
        self._signal, self._saved_at = 0, time.monotonic()

    def resumable(self) -> Path | None:
        """The checkpoint, if there is one. It is an error if that is of another fit."""
        if self.path is None or not self.path.exists():
            return None
        try:
            fingerprint = torch.load(self.path, map_location="cpu", weights_only=True)["fingerprint"]
        except (OSError, RuntimeError, EOFError, LookupError, TypeError, pickle.UnpicklingError) as error:
            raise InrError(f"cannot resume from {self.path}: it is damaged; fit again without --resume") from error
        if fingerprint != self._fingerprint():
            raise InrError(f"{self.path} is of another input or other options; give the same ones, or drop --resume")
        return self.path

    @contextlib.contextmanager
    def guard(self, trainer: pl.Trainer) -> Iterator[None]:
        """Around the training and the export: the first signal waits for the step to end, and a second does not."""

        def note(number: int, _: Any) -> None:
            again, self._signal = self._signal, number
            if again or trainer.state.finished:
                raise _Stop

        main = threading.current_thread() is threading.main_thread()
        handlers = {number: signal.signal(number, note) for number in _SIGNALS if main}
        try:
            yield
        except (_Stop, SystemExit):  # Lightning answers SIGTERM by exiting, with status 0.
            if not self._signal:
                raise
            if trainer.state.finished and trainer.world_size == 1:
                self._save(trainer)
            raise Interrupted(self._signal, self.path if self.path and self.path.exists() else None) from None
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        if self.path is not None and trainer.is_global_zero:
            self.path.unlink(missing_ok=True)

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        stop, due = self._signal, time.monotonic() - self._saved_at > _PERIOD
        if trainer.world_size > 1:  # All processes must save together, and agreeing on it takes time.
            if trainer.global_step % trainer.log_every_n_steps:
                return
            stop, due = (max(each) for each in zip(*_gather((stop, due), trainer.world_size)))
        if stop or due:
            self._save(trainer)
        if stop:
            self._signal = stop
            raise _Stop

    def on_save_checkpoint(self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["fingerprint"] = self._fingerprint()

    def _save(self, trainer: pl.Trainer) -> None:
        if self.path is not None:
            trainer.save_checkpoint(self.path, weights_only=False)
        self._saved_at = time.monotonic()


def _gather(value: Any, processes: int) -> list[Any]:
    values = [None] * processes
    torch.distributed.all_gather_object(values, value)
    return values
