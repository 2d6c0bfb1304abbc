"""A fit in closed form, as a sequence of steps. Imports no torch."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, ClassVar


class Solver(abc.ABC):
    """Run it as `while not solver.done: solver.step()`, or under a Trainer as a `SolverModule`."""

    state_names: ClassVar[tuple[str, ...]] = ()
    """The attributes that a step changes: numbers, arrays and bytes, or dicts and lists of them."""

    @property
    @abc.abstractmethod
    def done(self) -> bool:
        """Whether it has converged, or has taken all its steps."""

    @property
    def progress(self) -> float:
        """The share of the work that is done, from 0 to 1."""
        return float(self.done)

    @abc.abstractmethod
    def step(self) -> dict[str, float]:
        """Take one step, and return the metrics that cost nothing more to know."""

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.state_names}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from `state`, to the result of an unbroken run."""
        vars(self).update(state)

    def with_tracked(self, metrics: dict[str, float]) -> dict[str, float]:
        """The last step's `metrics`, with those that are worth measuring only if the fit is tracked."""
        return metrics


class Stages(Solver):
    """Solvers that run one after the other."""

    def __init__(self, solvers: Sequence[Solver]) -> None:
        self._solvers = solvers

    @property
    def done(self) -> bool:
        return all(solver.done for solver in self._solvers)

    @property
    def progress(self) -> float:
        return sum(solver.progress for solver in self._solvers) / len(self._solvers)

    def step(self) -> dict[str, float]:
        return next(solver for solver in self._solvers if not solver.done).step()

    def state_dict(self) -> dict[str, Any]:
        return {"stages": [solver.state_dict() for solver in self._solvers]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for solver, own in zip(self._solvers, state["stages"]):
            solver.load_state_dict(own)
