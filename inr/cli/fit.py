"""`inr fit` on one input, and on many in one process."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
from pathlib import Path
from typing import Any

from inr.cli import inputs
from inr.cli.output import print_error, print_table, printable, summary, to_json
from inr.errors import InrError, Interrupted
from inr.field.fitting import fit
from inr.formats.signals import input_bytes
from inr.recipes.library import resolve
from inr.recipes.schema import Recipe
from inr.runtime.files import suffix
from inr.runtime.surroundings import is_first_process
from inr.training.wandb_runs import client

_STATUSES = ("fitted", "replaced", "skipped", "failed")


def run(arguments: argparse.Namespace) -> int:
    if "TORCHELASTIC_RUN_ID" in os.environ:  # Each process has this same command, so they can only share the fit.
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        arguments.keys = {"devices": devices, "nodes": int(os.environ["WORLD_SIZE"]) // devices} | arguments.keys
    recipe, paths = resolve(arguments.recipe, arguments.keys), [Path(name) for name in arguments.inputs]
    if not paths and recipe.needs_input:
        arguments.refuse("the following arguments are required: INPUT")
    if "" in arguments.inputs:  # An unset shell variable, which must not mean this whole folder.
        raise InrError("an input's name is empty; for this folder, give a dot")
    command = _fit_many if inputs.are_many(paths, recipe.input) and not arguments.collection else _fit_one

    if is_first_process(recipe.processes):
        # W&B starts once for all inputs, and a missing login is told before any is read.
        with client(recipe.tracking) if recipe.wandb else contextlib.nullcontext():
            return command(arguments, paths, recipe)
    # The first process speaks for all. Lightning would kill it if another ended with an error status before it.
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(Interrupted):
        command(arguments, paths, recipe)
    return 0


def _fit_one(arguments: argparse.Namespace, paths: list[Path], recipe: Recipe) -> int:
    source = paths[0] if paths else None
    name = Path("collection") if len(paths) > 1 else source or Path(Path(arguments.recipe or "pde").stem)
    output = inputs.single_output(name, arguments.output)
    if arguments.collection:
        from inr.field.collection import fit_collection

        report = fit_collection(paths if len(paths) > 1 else source, output=output, **_options(arguments)).report
    else:
        report = _report(source, output, _options(arguments))
    print(to_json({"output": str(output), **report}) if arguments.json else summary(output, report))
    return 0


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("recipe", "mask", "force", "resume")} | arguments.keys


def _report(source: Path | None, output: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Write `output`, and return its metrics. A recipe that makes its own problem has no `source`."""
    field = fit(source, output=output, **options)
    if not isinstance(field, dict) and (names := field.frame.names):
        field.report["columns"] = f"{', '.join(names[field.dims :])} as a function of {', '.join(names[: field.dims])}"
    return field.report if source is None else field.report | {"input_bytes": input_bytes(source)}


def _fit_many(arguments: argparse.Namespace, paths: list[Path], recipe: Recipe) -> int:
    from rich import console, progress

    if recipe.nodes > 1:
        raise InrError("several machines share one fit at a time: give one input, or each machine its own")
    if recipe.tracking.csv is not None and suffix(recipe.tracking.csv) == ".csv":
        raise InrError(f"many inputs cannot share the curves {recipe.tracking.csv}: give tracking.csv a folder")
    folder = None if arguments.output is None else Path(arguments.output)
    outputs, passed_over = inputs.pair_outputs(paths, folder, recipe.input)
    if (mask := arguments.mask) is not None:  # It may lie in a folder of inputs, and is then none of them.
        outputs = {path: out for path, out in outputs.items() if path in paths or path.resolve() != mask.resolve()}
        if not outputs:
            raise InrError(f"there is nothing to fit but the mask {mask}")
    if folder is not None:
        inputs.make_folder(folder)
    settings, done = inputs.settings_of(recipe, mask), dict[tuple[int, int], Path]()
    shared = os.path.commonpath([os.path.abspath(output.parent) for output in outputs.values()])

    def result(source: Path, output: Path) -> dict[str, Any]:
        receipt, existed = inputs.Receipt(source, output, settings), output.exists()
        if not arguments.force and (report := receipt.report()) is not None:
            return {"status": "skipped", **report}
        # Two names are one file through a link, or on a disk that ignores case.
        if existed and (other := done.get(_identity(output))):
            raise InrError(f"its output is the same file as that of {other}; rename one of them")
        if folder is not None:
            inputs.make_folder(output.parent)
        options = _options(arguments) | {"progress": False}
        if (curves := recipe.tracking.csv) is not None:
            options["tracking.csv"] = inputs.make_folder(Path(curves, os.path.relpath(output.parent, shared)))
        receipt.keep(report := _report(source, output, options))
        return {"status": "replaced" if existed else "fitted", **report}

    terminal, name = console.Console(stderr=True), progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn(), name
    bar = progress.Progress(*columns, console=terminal, transient=True, redirect_stdout=False)
    task, results = bar.add_task("", total=len(outputs)), list[dict[str, Any]]()
    try:
        with bar if terminal.is_terminal else contextlib.nullcontext():
            for source, output in outputs.items():
                bar.update(task, description=printable(source.name), completed=len(results))
                try:
                    outcome = result(source, output)
                    done[_identity(output)] = source
                except Exception as error:  # Whatever one file does, the others are still wanted.
                    outcome = _failure(error, source, output)
                results.append({"input": str(source), "output": str(output), **outcome})
    finally:  # After Ctrl-C too.
        counts = {status: sum(each["status"] == status for each in results) for status in _STATUSES}
        if arguments.json:
            print(to_json({**counts, "results": results, "passed_over": list(map(str, passed_over))}))
        elif results:
            print_table(results)
            print(", ".join(f"{count} {status}" for status, count in counts.items() if count))
            if passed_over:
                print(printable(inputs.describe_passed_over(passed_over)))
    return 1 if counts["failed"] else 0


def _failure(error: Exception, source: Path, output: Path) -> dict[str, Any]:
    message = str(error) if isinstance(error, InrError) else repr(error)
    message = message if str(source) in message else f"{source}: {message}"
    message += f" ({output} is from an earlier run)" * os.path.isfile(output)
    print_error(message)
    return {"status": "failed", "error": message}


def _identity(path: Path) -> tuple[int, int]:
    facts = path.stat()
    return facts.st_dev, facts.st_ino
