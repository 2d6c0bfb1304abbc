"""`inr compare`"""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from inr.cli.output import aligned, printable, summary, to_json
from inr.errors import InrError
from inr.field.comparing import Entry, compare
from inr.formats.reading import source_files
from inr.formats.signals import read_signal
from inr.models.record import record_of
from inr.recipes.library import resolve
from inr.runtime.files import check_output
from inr.signals.grid import Grid
from inr.signals.kinds import Signal
from inr.training.wandb_runs import client
from inr.viz.drawing import Panel, write_sheet
from inr.viz.pictures import check_report_suffix, grid_panels, usual_error

_COLUMNS = {
    "psnr": ("PSNR", "{:.2f} dB"),
    "iou_near": ("near IoU", "{:.4f}"),
    "box_error": ("box error", "{:.2g}"),
    "parameters": ("parameters", "{:,}"),
    "bytes": ("bytes", "{:,}"),
    "seconds": ("fit", "{:.1f} s"),
    "queries_per_second": ("queries/s", "{:,.0f}"),
}
_SIZE, _ABREAST = 480, 4


def run(arguments: argparse.Namespace) -> None:
    keys, source = arguments.keys, arguments.input
    recipe = resolve(None, keys)
    if recipe.params is None:
        raise InrError("give the budget that every model gets, as in --params 100000")
    picture = arguments.output or Path(f"{source.resolve() if source.name in ('', '..') else source}.compare.png")
    check_report_suffix(picture)
    check_output(picture, source_files(source), arguments.force)
    signal = read_signal(source, recipe.input)
    models = arguments.models and [name.strip() for name in arguments.models.split(",")]
    with client(recipe.tracking) if recipe.wandb else contextlib.nullcontext():
        entries = compare(signal, models=models, on_entry=_announce, **keys)
    _draw(signal, entries, picture)
    rows = [entry.figures for entry in entries]
    print(to_json({"models": rows, "picture": str(picture)}) if arguments.json else _table(rows, picture))


def _announce(entry: Entry) -> None:
    if entry.field and sys.stderr.isatty():
        print(summary(entry.model, entry.field.report), file=sys.stderr)


def _table(rows: Sequence[Mapping[str, Any]], picture: Path) -> str:
    fitted = [row for row in rows if "refused" not in row]
    columns = {key: column for key, column in _COLUMNS.items() if key in fitted[0]}
    cells = [["model", *(title for title, _ in columns.values())]]
    cells += [[row["model"], *(form.format(row[key]) for key, (_, form) in columns.items())] for row in fitted]
    refusals = [printable(f"{row['model']}  not fitted: {row['refused']}") for row in rows if "refused" in row]
    return "\n".join([*aligned(cells, left=1), *refusals, printable(picture)])


def _draw(signal: Signal, entries: Sequence[Entry], path: Path) -> None:
    """Each model's reconstruction and, for a grid, its error beneath it, all on one scale."""
    fields = {entry.model: entry.field for entry in entries if entry.field}
    tops = [usual_error(record_of(field), _SIZE, signal) for field in fields.values() if isinstance(signal, Grid)]
    columns: list[list[Panel]] = []
    for name, field in fields.items():
        key = next(key for key in _COLUMNS if key in field.report)
        quality = " ".join(_COLUMNS[key]).format(field.report[key])
        if isinstance(signal, Grid):
            original, fitted, error = grid_panels(record_of(field), _SIZE, signal, error_top=max(tops))[0]
            columns = columns or [[original, Panel("", "", 0 * original.pixels + 255)]]
            columns.append([Panel(name, quality, fitted.pixels), error])
        else:
            columns.append([Panel(name, quality, field.render(_SIZE))])
    rows = [row for start in range(0, len(columns), _ABREAST) for row in zip(*columns[start : start + _ABREAST])]
    write_sheet(rows, [], path)
