"""The keys under `tracking`."""

from __future__ import annotations

from inr.recipes.schema.base import Section


class TrackingOptions(Section):
    pass
