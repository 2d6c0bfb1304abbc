"""`inr eval`"""

from __future__ import annotations

import argparse
from dataclasses import replace

from inr.cli.output import by_variable, print_metrics
from inr.errors import InrError
from inr.export.files import load_all, one_field
from inr.formats.reading import source_files
from inr.formats.signals import read_signal
from inr.measures.fields import evaluate
from inr.recipes.library import resolve
from inr.runtime.files import check_output
from inr.signals.scattered import Scattered
from inr.viz.pictures import check_report_suffix, write_report


def run(arguments: argparse.Namespace) -> None:
    options = resolve(None, arguments.keys).input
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
