"""A fit in closed form, as a sequence of steps. Imports no torch."""

from __future__ import annotations

import abc
from typing import Any


class Solver(abc.ABC):
    """Run it as `while not solver.done: solver.step()`, or under a Trainer as a `SolverModule`."""

    @property
    @abc.abstractmethod
    def done(self) -> bool:
        """Whether it has converged, or has taken all its steps."""

    @property
    @abc.abstractmethod
    def progress(self) -> float:
        """The share of the work that is done, from 0 to 1."""

    @abc.abstractmethod
    def step(self) -> dict[str, float]:
        """Take one step, and return the metrics that cost nothing more to know."""

    @abc.abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """All that a step changes, as nested dicts and lists of numbers, arrays and bytes."""

    @abc.abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from `state`, to the result of an unbroken run."""

    def with_tracked(self, metrics: dict[str, float]) -> dict[str, float]:
        """The last step's `metrics`, with those that are worth measuring only if the fit is tracked."""
        return metrics
