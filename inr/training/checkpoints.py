"""A fit that a signal ends leaves a checkpoint, from which it resumes to the same result."""

from __future__ import annotations

import contextlib
import os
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
from inr.runtime.files import atomic, check_replaceable
from inr.training.loggers import Fuse, is_last_step, is_log_point

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PERIOD = 120.0
_ECHO = 1.0
"""Seconds within which a second signal is the first one again: `timeout` and `uv run` deliver each twice."""


class _Stop(BaseException):
    """Not a KeyboardInterrupt, which Lightning would turn into the end of the process."""


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with Fuse("saving a checkpoint")(), atomic(path) as temporary:
            torch.save(checkpoint, temporary)


class Checkpoints(pl.Callback):
    """Saves to `path`, if there is one: on Ctrl-C, on SIGTERM, and now and then.

    `fingerprint()` tells one input and recipe from another.
    Make it the last callback, so that it sees each step finished.
    """

    def __init__(self, path: Path | None, fingerprint: Callable[[], str], force: bool = False) -> None:
        self.path, self._fingerprint, self._force = path, fingerprint, force
        self._handlers: dict[int, Any] = {}
        self._signal, self._signalled_at, self._saved_at = 0, 0.0, time.monotonic()
        self._trained = self._current = False

    def saved(self) -> dict[str, Any]:
        """The checkpoint to resume from; empty if there is none. It is an error if that is of another fit."""
        if self.path is None or not os.path.exists(self.path):
            return {}
        try:
            checkpoint = torch.load(self.path, map_location="cpu", weights_only=True)
            fingerprint = checkpoint["fingerprint"]
        except Exception as error:  # An unpickler raises every type there is.
            raise InrError(f"{self.path} is damaged, or inr did not write it; remove it, or drop --resume") from error
        if fingerprint != self._fingerprint():
            raise InrError(f"{self.path} is of another input or other options; give the same ones, or drop --resume")
        self._current = True
        return checkpoint

    @contextlib.contextmanager
    def guard(self, trainer: pl.Trainer) -> Iterator[None]:
        """Around the training and the export: the first signal waits for the step to end, and a second does not."""

        def note(number: int, _: Any) -> None:
            first, self._signal = not self._signal, number
            if first:
                self._signalled_at = time.monotonic()
            if self._trained if first else time.monotonic() - self._signalled_at > _ECHO:
                raise _Stop

        main = threading.current_thread() is threading.main_thread()
        taken = [number for number in _SIGNALS if main and signal.getsignal(number) not in (signal.SIG_IGN, None)]
        handlers = {number: signal.signal(number, note) for number in taken}
        self._handlers = {number: signal.getsignal(number) for number in _SIGNALS if main}
        try:
            yield
        except _Stop:
            if self._trained:
                self._save(trainer)
            raise Interrupted(self._signal, self.path if self._current else None) from None
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    @contextlib.contextmanager
    def exporting(self, keeps_state: bool) -> Iterator[None]:
        """A signal that came in the last step takes effect first. If the export `keeps_state` from which to resume, a
        later one does so at once; otherwise it waits for the file. After that there is no need of a checkpoint."""
        self._trained = True
        if self._signal:
            raise _Stop
        self._trained = keeps_state
        yield
        self._trained = self._current = False
        if self._signal:
            raise _Stop

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        # Lightning has just installed its own handler for SIGTERM, which would exit with status 0.
        for number, handler in self._handlers.items():
            if handler is not None:
                signal.signal(number, handler)

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        # A checkpoint does not say that the module asked to stop, so a last step is left to `exporting`.
        if is_last_step(trainer):
            return
        stop, due = self._signal, time.monotonic() - self._saved_at > _PERIOD
        if trainer.world_size > 1:  # All processes must save together, and agreeing on it takes time.
            if not is_log_point(trainer):
                return
            everyone: list[Any] = [None] * trainer.world_size
            torch.distributed.all_gather_object(everyone, (stop, due))
            stop, due = map(max, zip(*everyone))
        if stop or due:
            self._save(trainer)
        if stop:
            self._signal = stop
            raise _Stop

    def on_exception(self, trainer: pl.Trainer, module: pl.LightningModule, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt):  # Raised by other code than ours. Lightning would exit.
            raise exception

    def on_save_checkpoint(self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint |= {"fingerprint": self._fingerprint(), "generator": torch.get_rng_state()}

    def on_load_checkpoint(self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]) -> None:
        torch.set_rng_state(checkpoint["generator"])

    def _save(self, trainer: pl.Trainer) -> None:
        if self.path is not None:
            check_replaceable(self.path, self._force)
            trainer.save_checkpoint(self.path, weights_only=False)
            self._current = os.path.exists(self.path)
        self._saved_at = time.monotonic()
