"""The keys under `shape`."""

from __future__ import annotations

from pydantic import Field

from inr.recipes.schema.base import Count, Section


class ShapeOptions(Section):
    """Signed distances."""

    labels: Count = Field(2_000_000, description="Points whose distance is computed for training.")
