"""What a model must provide to be chosen by a recipe and stored in a .inrz file."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Request:
    """What a recipe and a signal ask of a model. The recipe's keys are described in `inr.methods.options`."""

    finest: Sequence[int]
    """The signal's resolution along each axis."""
    grid: Sequence[int] | None = None
    """The spans along each axis, if the recipe gives them."""
    spans: Sequence[int] = ()
    """`grid`, or else the spans that suit a sum of products at this budget."""
    rank: int | None = None
    most_terms: int = 1 << 30
    degree: int = 3
    layers: int | None = None
    path: str = "mlp"
    hidden: Sequence[int] = ()
    """The widths of the residual path; empty if there is none."""

    def scaled(self, share: float) -> Sequence[int]:
        """`grid`, or else that share of the signal's resolution."""
        return self.grid or [max(1, round(size * min(1.0, share))) for size in self.finest]


class BuiltIn(nn.Module, abc.ABC):
    """A model on [0, 1]^dims that a few whole numbers describe. Its row in `inr.codec.architectures.KINDS` says what
    they are."""

    dims: int
    out_features: int

    @property
    @abc.abstractmethod
    def sizes(self) -> Sizes | None:
        """The argument of `from_sizes` that builds a model like this one, or None if there is none."""

    @classmethod
    def from_sizes(cls, dims: int, out_features: int, sizes: Sizes) -> nn.Module:
        """A new model, at its random start."""
        return cls(dims, out_features, *sizes)

    @staticmethod
    @abc.abstractmethod
    def sizes_for(request: Request, n: int) -> Sizes:
        """The n-th of a family of models that never shrink as n grows. A fit takes the largest within its budget."""
