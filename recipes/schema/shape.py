"""The keys under `shape`."""

from __future__ import annotations

from pydantic import Field

from inr.recipes.schema.base import Count, Section


class ShapeOptions(Section):
    """Signed distances."""

    labels: Count | None = Field(None, description="Points whose distance is computed; by default 40 a parameter.")
    compact: bool = Field(False, description="Count bits during the fit, for the fewest bytes.")
