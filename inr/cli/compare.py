"""`inr compare`"""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inr.cli.keys import add_keys, given_keys
from inr.cli.output import add_force, aligned, printable, summary, to_json
from inr.codec.architectures import KINDS
from inr.errors import InrError
from inr.recipes.library import resolve
from inr.training.wandb_runs import client

if TYPE_CHECKING:
    from inr.field.comparing import Entry
    from inr.signals.kinds import Signal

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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "inr compare INPUT --params N [--models A,B] [-o PICTURE] [options]"
    parser.add_argument("input", type=Path, metavar="INPUT", help="a picture, a volume or a shape")
    parser.add_argument(
        "--models",
        metavar="A,B",
        help=f"some of the names patches, separable+mlp, separable+kan, tensorf, {', '.join(KINDS)}, "
        "or your own as package.module:Class",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="PICTURE", help="by default INPUT.compare.png")
    parser.add_argument("--json", action="store_true", help="print the metrics as one JSON object")
    add_force(parser)
    add_keys(parser, "recipe keys, which apply to every model; train.steps is 1000 and train.batch 8192")


def run(arguments: argparse.Namespace) -> None:
    from inr.field.comparing import compare
    from inr.formats.reading import source_files
    from inr.formats.signals import read_signal
    from inr.runtime.files import check_output
    from inr.viz.report import check_report_suffix

    keys, source = given_keys(arguments), arguments.input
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
    print(
        to_json({"models": rows, "picture": str(picture)})
        if arguments.json
        else f"{_table(rows)}\n{printable(picture)}"
    )


def _announce(entry: Entry) -> None:
    if entry.field and sys.stderr.isatty():
        print(summary(entry.model, entry.field.report), file=sys.stderr)


def _table(rows: Sequence[Mapping[str, Any]]) -> str:
    fitted = [row for row in rows if "refused" not in row]
    columns = {key: column for key, column in _COLUMNS.items() if key in fitted[0]}
    cells = [["model", *(title for title, _ in columns.values())]]
    cells += [[row["model"], *(form.format(row[key]) for key, (_, form) in columns.items())] for row in fitted]
    refusals = [printable(f"{row['model']}  not fitted: {row['refused']}") for row in rows if "refused" in row]
    return "\n".join([*aligned(cells, left=1), *refusals])


def _draw(signal: Signal, entries: Sequence[Entry], path: Path) -> None:
    """Each model's reconstruction and, for a grid, its error beneath it, all on one scale."""
    from inr.models.record import record_of
    from inr.runtime.files import atomic
    from inr.signals.grid import Grid
    from inr.viz.drawing import Panel, sheet
    from inr.viz.pictures import grid_panels, usual_error

    fields = {entry.model: entry.field for entry in entries if entry.field}
    top = (
        max(usual_error(record_of(field), _SIZE, signal) for field in fields.values())
        if isinstance(signal, Grid)
        else 0
    )
    columns: list[list[Panel]] = []
    for name, field in fields.items():
        key = next(key for key in _COLUMNS if key in field.report)
        quality = " ".join(_COLUMNS[key]).format(field.report[key])
        if isinstance(signal, Grid):
            original, fitted, error = grid_panels(record_of(field), _SIZE, signal, error_top=top)[0]
            columns = columns or [[original, Panel("", "", 0 * original.pixels + 255)]]
            columns.append([Panel(name, quality, fitted.pixels), error])
        else:
            columns.append([Panel(name, quality, field.render(_SIZE))])
    rows = [row for start in range(0, len(columns), _ABREAST) for row in zip(*columns[start : start + _ABREAST])]
    with atomic(path) as temporary:
        sheet(rows, []).save(temporary, quality=95)
