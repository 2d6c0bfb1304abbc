"""`inr info`"""

from __future__ import annotations

import argparse
from typing import Any

from inr.cli.output import by_variable, print_metrics
from inr.codec.tags import Tag
from inr.export.files import load_all
from inr.models.record import Record


def run(arguments: argparse.Namespace) -> None:
    facts = {name: _facts(field) for name, field in load_all(arguments.file, arguments.variable).items()}
    print_metrics(by_variable(facts, arguments.file), arguments.json)


def _facts(field: Record) -> dict[str, Any]:
    facts: dict[str, Any] = {"kind": field.kind, "parameters": field.parameters}
    facts |= {"dims": field.dims, "channels": field.channels, "bounds": field.bounds.tolist()}
    if (grid := field.frame.grid) is not None:
        facts |= {"shape": list(grid.shape), "axes": grid.axes, "dtype": grid.dtype, "affine": grid.affine.tolist()}
        optional = "colour", "unit", "space", "value_unit", "nodata", "labels", "dimensions"
        facts |= {name: getattr(grid, name) for name in optional if getattr(grid, name)}
        if field.frame.knee is not None:
            facts["asinh_knee"] = (abs(grid.slope) * field.frame.knee).tolist()
        facts["exact"] = [Tag(overlay.section[0]).name.lower().rpartition("_")[2] for overlay in field.overlays]
    elif field.unit is not None:
        facts["unit"] = field.unit
    if names := field.frame.names:
        facts |= {"points": list(names[: field.dims]), "values": list(names[field.dims :])}
    return facts | field.model.describe()
