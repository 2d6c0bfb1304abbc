"""`inr query`"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from inr.cli.output import add_file, add_force, print_error
from inr.errors import InrError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file(parser)
    parser.add_argument("table", type=Path, metavar="POINTS.csv", help="a row for each point")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT.csv", help="by default the table is printed")
    parser.add_argument("--gradient", action="store_true", help="add the derivative of each value along each axis")
    parser.add_argument("--points", metavar="NAME,...", help="the columns of the coordinates, in the field's order")
    parser.add_argument(
        "--units",
        choices=("indices", "world"),
        help="of a grid's points; by default world for a NetCDF variable or a map, and indices for any other",
    )
    add_force(parser)


def run(arguments: argparse.Namespace) -> None:
    from inr.cli.table_query import TableQuery
    from inr.export.files import load
    from inr.formats.reading import one_line_errors
    from inr.formats.tables.text import TABLE_SUFFIXES, read_table, write_table
    from inr.runtime.files import atomic, check_output, suffix

    if (output := arguments.output) is not None:
        if suffix(output) not in TABLE_SUFFIXES:
            raise InrError(f"cannot write {output}: a table's name must end in {' or '.join(TABLE_SUFFIXES)}")
        check_output(output, [arguments.file, arguments.table], arguments.force)
    field = load(arguments.file, arguments.variable)
    with one_line_errors(arguments.table):
        query = TableQuery(field, read_table(arguments.table), arguments.points, arguments.units)
    for note in query.notes():
        print_error(note)
    header, rows = query.header(arguments.gradient), query.rows(arguments.gradient)
    if output is not None:
        with atomic(output) as temporary, open(temporary, "w", encoding="utf-8", newline="") as file:
            return write_table(file, header, rows, "\t" if suffix(output) == ".tsv" else ",")
    try:
        write_table(sys.stdout, header, rows)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python would flush again at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
