"""The keys under `solver`."""

from __future__ import annotations

from inr.recipes.schema.base import Section


class SolverOptions(Section):
    pass
