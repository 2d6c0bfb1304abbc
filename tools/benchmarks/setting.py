"""What every part is given."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Setting:
    data: Path
    cache: Path
    """For slow results of the peers that do not depend on the machine's load."""
    scratch: Path
    """Lasts for the whole command."""
    quick: bool
    wandb: str | None = None

    def pick(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def kept(self, work: Callable[[], np.ndarray], samples: np.ndarray, *settings: object) -> np.ndarray:
        """The result of `work`, from the cache if it has been run on these samples with these settings."""
        digest = hashlib.sha256(repr((samples.shape, samples.dtype, settings)).encode() + samples.tobytes())
        record = self.cache / f"curve-{digest.hexdigest()[:20]}.npy"
        if not record.exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            np.save(record, work())
        return np.asarray(np.load(record))
