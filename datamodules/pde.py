"""A boundary-value problem."""

from __future__ import annotations

import numpy as np
import torch

from inr.datamodules.samples import SignalDataModule
from inr.errors import InrError
from inr.measures.weak import WeakForm, count_nodes
from inr.models.frame import Frame
from inr.nn.builtin import PerAxis
from inr.nn.separable import per_axis
from inr.signals.equations import Poisson
from inr.training.losses import Batch

MAX_SPANS = 1024
MAX_NODES = 1 << 26


class PoissonDataModule(SignalDataModule):
    """Holds the weak form of a problem, as `form`.

    Every batch is the whole quadrature: the `axes` of its tensor grid, in the unit cube.

    Args:
        problem: An `inr.Poisson`.
        grid: The spans of the splines, for all axes or for each.
        degree: Of the splines.
        penalty: The weight of the error in the boundary values. With None they hold exactly.
        steps: The batches in an epoch.
    """

    def __init__(
        self, problem: Poisson, grid: PerAxis = 32, degree: int = 3, penalty: float | None = None, steps: int = 100
    ) -> None:
        spans = per_axis(grid, problem.dims, "grid")
        if max(spans) > MAX_SPANS:
            raise InrError(f"a grid of {max(spans)} spans is past the limit of {MAX_SPANS}; raise the degree instead")
        super().__init__(count_nodes(spans, degree), steps, 0)
        if not problem.is_separable and self.batch_size > MAX_NODES:
            excess = f"a callable would need {self.batch_size:.3g} Gauss nodes, and the limit is {MAX_NODES:.3g}"
            raise InrError(f"{excess}; lower the grid, or give f and boundary as a SumOfProducts")
        self.form = WeakForm(problem, spans, degree, penalty)
        self.frame = Frame(problem.bounds, np.array([problem.offset]), np.array([self.form.scale]))

    def draw(self, generator: torch.Generator) -> Batch:
        return {"axes": [torch.from_numpy(nodes) for nodes in self.form.nodes]}
