"""The keys under `pde`."""

from __future__ import annotations

from inr.recipes.schema.base import Section


class PdeOptions(Section):
    pass
