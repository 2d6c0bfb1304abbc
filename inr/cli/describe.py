"""The commands that describe a fitted file: `inr info`, `inr eval` and `inr view`. Each imports only what it needs."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import Any

from inr.cli.output import print_metrics
from inr.codec.tags import Tag
from inr.errors import InrError
from inr.export.files import load, load_all, one_field
from inr.models.record import Record
from inr.runtime.files import atomic, check_output, suffix
from inr.runtime.messages import printable
from inr.signals.kinds import Signal
from inr.signals.scattered import Scattered


def info(arguments: argparse.Namespace) -> None:
    facts = {name: _facts(field) for name, field in load_all(arguments.file, arguments.variable).items()}
    print_metrics(_by_variable(facts, arguments.file), arguments.json)


def evaluation(arguments: argparse.Namespace) -> None:
    from inr.formats.reading import source_files
    from inr.viz.pictures import check_report_suffix, write_report

    file, report, measured = arguments.file, arguments.report, {}
    if report is not None:
        check_report_suffix(report)
        check_output(report, [file, *source_files(arguments.input)], arguments.force)
    fields = load_all(file, arguments.variable)
    if report is not None or "" in fields:
        one_field(fields, file)
    for name, field in fields.items():
        signal, metrics = _measured(field, arguments, name or None)
        measured[name] = {"parameters": field.parameters, **metrics}
    metrics = _by_variable(measured, file)
    if report is not None:
        if isinstance(signal, Scattered):
            raise InrError("--report draws images, volumes and shapes, not tables; drop it")
        write_report(field, signal, metrics, report)
    print_metrics(metrics, arguments.json)


def view(arguments: argparse.Namespace) -> None:
    import webbrowser

    from inr.viz.page import to_page

    file, output = arguments.file, arguments.output
    if output is not None:
        if suffix(output) not in (".html", ".htm"):
            raise InrError(f"cannot write {output}: the viewer is a web page, so end its name in .html")
        check_output(output, [file], arguments.force)
    field = load(file, arguments.variable)
    metrics = _measured(field, arguments, arguments.variable)[1] if arguments.input else {}
    page = to_page(field, file.name, {"bytes": file.stat().st_size} | metrics)
    # The browser reads the page after this command has ended, so it stays, in a folder that only this user can open.
    path = output or Path(tempfile.mkdtemp(prefix="inr-view-"), "view.html")
    with atomic(path) as temporary:
        temporary.write_text(page, "ascii")
    if output is None and not webbrowser.open(path.as_uri()):
        raise InrError(f"found no browser to open {path}; open it yourself, or write the page elsewhere with -o")
    print(printable(f"{path}: {len(page):,} bytes"))


def _measured(field: Record, arguments: argparse.Namespace, variable: str | None) -> tuple[Signal, dict[str, Any]]:
    """The command's input, and the field's metrics against it."""
    from inr.formats.signals import read_signal
    from inr.measures.fields import evaluate
    from inr.recipes.library import resolve

    keys = arguments.keys | {"input.key": arguments.keys.get("input.key") or variable}
    signal = read_signal(arguments.input, resolve(None, keys).input)
    return signal, evaluate(field, signal)


def _by_variable(metrics: dict[str, dict[str, Any]], file: Path) -> dict[str, Any]:
    """The metrics of a file, from those of each of its fields."""
    first, *others = metrics.values()
    return {"bytes": file.stat().st_size} | ({"variables": metrics} if others else first)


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
