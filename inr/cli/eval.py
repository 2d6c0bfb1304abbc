"""`inr eval`"""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from inr.cli.keys import add_keys, given_keys
from inr.cli.output import add_file, add_force, by_variable, print_metrics
from inr.errors import InrError
from inr.recipes.library import resolve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file(parser)
    parser.add_argument("input", type=Path, metavar="INPUT", help="what it was fitted to")
    parser.add_argument("--json", action="store_true", help="print the metrics as one JSON object")
    parser.add_argument(
        "--report",
        type=Path,
        metavar="OUT.png",
        help="draw the original, the reconstruction, the error and the metrics",
    )
    add_force(parser)
    add_keys(parser, "how to read the input", "input.")


def run(arguments: argparse.Namespace) -> None:
    from inr.export.files import load_all, one_field
    from inr.formats.reading import source_files
    from inr.formats.signals import read_signal
    from inr.measures.fields import evaluate
    from inr.runtime.files import check_output
    from inr.signals.scattered import Scattered
    from inr.viz.report import check_report_suffix, write_report

    options = resolve(None, given_keys(arguments)).input
    if arguments.report is not None:
        check_report_suffix(arguments.report)
        check_output(arguments.report, [arguments.file, *source_files(arguments.input)], arguments.force)
    file, measured = arguments.file, {}
    fields = load_all(file, arguments.variable)
    if arguments.report is not None or "" in fields:
        one_field(fields, file)
    for name, field in fields.items():
        signal = read_signal(arguments.input, replace(options, key=options.key or name or None))
        measured[name] = {"parameters": field.parameters, **evaluate(field, signal)}
    metrics = by_variable(measured, file)
    if arguments.report is not None:
        if isinstance(signal, Scattered):
            raise InrError("--report draws images, volumes and shapes, not tables; drop it")
        write_report(field, signal, metrics, arguments.report)
    print_metrics(metrics, arguments.json)
