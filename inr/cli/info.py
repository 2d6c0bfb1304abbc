"""`inr info`"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from inr.cli.output import print_metrics


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a .inrz or .safetensors file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from inr.codec.tags import Tag
    from inr.export.files import load_any

    field = load_any(arguments.file)
    facts: dict[str, Any] = {"kind": field.kind, "bytes": arguments.file.stat().st_size, "parameters": field.parameters}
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
    print_metrics(facts | field.model.describe(), arguments.json)
