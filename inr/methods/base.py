"""What a fitting method is. Imports neither NumPy nor torch, so that `inr fit --help` is quick."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field, model_validator

from inr.errors import InrError
from inr.runtime.messages import Show
from inr.runtime.options import Count, Options

if TYPE_CHECKING:
    import pytorch_lightning as pl
    from torch import nn

    from inr.models.record import Record
    from inr.training.losses import Loss
    from inr.training.solver import Solver


class Target(Options):
    """What the written file must meet: at most one of these."""

    psnr: float | None = Field(None, gt=0, le=400, description="Reach at least this PSNR, in dB.")
    max_error: float | None = Field(None, ge=0, description="Keep each value or surface this close; 0 is lossless.")
    relative_error: float | None = Field(
        None, ge=0, lt=1, description="Keep every sample of a grid within this share of its size, as in 0.01."
    )
    bytes: Count | None = Field(None, description="Write at most this many bytes.")
    params: Count | None = Field(None, description="Store at most this many parameters.")

    @model_validator(mode="after")
    def _at_most_one(self) -> Self:
        if len(given := [name for name in Target.model_fields if getattr(self, name) is not None]) > 1:
            raise InrError(f"give one target, not both {given[0]} and {given[1]}")
        return self

    @property
    def name(self) -> str | None:
        """Of the one that is given."""
        return next((name for name in Target.model_fields if getattr(self, name) is not None), None)

    def check(self, report: Mapping[str, Any]) -> None:
        """Raise `InrError` unless the metrics of the written file meet the target."""
        if (name := self.name) is None:
            return
        wanted, reached = getattr(self, name), report["parameters" if name == "params" else name]
        if name == "psnr" and not reached >= wanted:
            raise InrError(f"the fit reached {reached:.2f} dB, not {wanted:g}; lower psnr, or use a larger model")
        if name != "psnr" and not reached <= wanted:
            instead = ", or set labels to false" * ("labels" in report.get("guarantee", ""))
            least = f"the least that the fit reached is {reached:g}"
            raise InrError(f"{name} is {wanted:g}, but {least}; raise it{instead}")


@dataclasses.dataclass(frozen=True)
class Job:
    """What is to be fitted, and what a caller can give only in Python."""

    signal: Any
    """A `Signal`, a `Poisson` problem, or the caller's own datamodule."""
    kind: str
    """image, volume, shape, scattered, equation or datamodule."""
    target: Target
    seed: int = 0
    mask: Any = None
    """True where a grid's sample is left out."""
    model: nn.Module | None = None
    """The caller's own, in place of the one that the keys describe."""
    loss: Loss | None = None
    finds_labels: bool = True
    """Whether a grid that declares no labels may be found to hold some."""
    full_precision: bool = False
    """Whether the result goes to safetensors, so that a trained model need not be quantised."""


@dataclasses.dataclass(frozen=True)
class Fit:
    """A fit that is ready to run. It has either a `solver`, or a `module` and its `datamodule`."""

    export: Callable[[], Record]
    """Called after the last step."""
    measure: Callable[[Record], dict[str, Any]]
    """Called on the field as it is read back from the written bytes."""
    solver: Solver | None = None
    module: pl.LightningModule | None = None
    datamodule: pl.LightningDataModule | None = None
    callbacks: Sequence[pl.Callback] = ()
    steps: int | None = None
    """The steps of a module, or the most of a solver that has a limit."""
    log_every: int = 50
    draft: Callable[[], Record] | None = None
    """An export that can be made between steps, for the curve of size."""
    export_keeps_state: bool = True
    """Whether a checkpoint can still be made once `export` has begun."""

    def solve(self, show: Show | None = None) -> None:
        """Take the solver's steps, with no Trainer."""
        assert self.solver is not None
        for _ in range(self.steps or sys.maxsize):
            if self.solver.done:
                break
            metrics = self.solver.step()
            if show:
                show(self.solver.progress, metrics)


@dataclasses.dataclass(frozen=True)
class Prelude:
    """What `prepare` gives for a fit whose model starts from the result of a `solver`."""

    solver: Solver
    then: Callable[[], Fit]


class Devices(Options):
    """Where a fit runs."""

    device: str = Field("auto", description="auto, cpu, cuda or any other torch device.")
    devices: int = Field(1, ge=1, description="Processes on each machine that share a gradient fit.")
    nodes: int = Field(1, ge=1, description="Machines that share a gradient fit.")

    @property
    def processes(self) -> int:
        return self.devices * self.nodes


class Method(Devices):
    """A way to fit. Its fields are its recipe keys, and a field that is an `Options` is a section of them.

    Methods that have a field of the same name share its keys, and must give it the same type. The numerical code is
    `prepare(method, job) -> Fit` in the module `fit` of its package. A Trainer seeds torch before that.
    """

    targets: ClassVar[tuple[str, ...]]
    is_gradient: ClassVar[bool] = False
    """Whether it trains on batches: on a GPU if there is one, and on several devices if asked."""
    takes_device: ClassVar[bool] = False
    """Whether it can run anywhere but on the CPU."""
    takes_own: ClassVar[tuple[str, ...]] = ()
    """Which of a caller's `model` and `loss` it takes."""

    def unread(self, job: Job) -> dict[str, str]:
        """The keys among its fields that would change nothing, each with the reason or with an empty string."""
        return {}

    def keys_of(self, section: str, reason: str = "", but: Container[str] = ()) -> dict[str, str]:
        """For `unread`: the dotted keys of a section, each with the `reason`."""
        return {f"{section}.{name}": reason for name in type(getattr(self, section)).model_fields if name not in but}

    def is_short(self, job: Job) -> bool:
        """Whether the fit is a `Solver` that needs no torch, and is done too soon for a checkpoint to be of use."""
        return False

    def suits(self, job: Job) -> bool:
        """Whether it can fit the model that the keys describe."""
        return True
