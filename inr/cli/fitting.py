"""`inr fit` on one input, and on many in one process."""

from __future__ import annotations

import argparse
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inr.cli.inputs import describe_passed_over, make_folder, pair_outputs
from inr.cli.output import print_error, print_table, to_json
from inr.cli.receipts import Receipt, settings_of
from inr.errors import InrError
from inr.field.fitting import fit
from inr.formats.signals import input_bytes
from inr.recipes.schema import Recipe
from inr.runtime.files import suffix
from inr.runtime.messages import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_STATUSES = ("fitted", "replaced", "skipped", "failed")


def fit_input(
    arguments: argparse.Namespace, source: Path | None, output: Path, keys: dict[str, Any], progress: bool = True
) -> dict[str, Any]:
    """Write `output`, and return its metrics. A recipe that makes its own problem has no `source`."""
    field = fit(
        source,
        arguments.recipe,
        mask=arguments.mask,
        output=output,
        force=arguments.force,
        resume=arguments.resume,
        progress=progress,
        **keys,
    )
    if not isinstance(field, dict) and (names := field.frame.names):
        field.report["columns"] = f"{', '.join(names[field.dims :])} as a function of {', '.join(names[: field.dims])}"
    return field.report if source is None else field.report | {"input_bytes": input_bytes(source)}


def fit_many(arguments: argparse.Namespace, inputs: Sequence[Path], recipe: Recipe, keys: dict[str, Any]) -> int:
    if recipe.nodes > 1:
        raise InrError("several machines share one fit at a time: give one input, or each machine its own")
    if recipe.tracking.csv is not None and suffix(recipe.tracking.csv) == ".csv":
        raise InrError(f"many inputs cannot share the curves {recipe.tracking.csv}: give tracking.csv a folder")
    folder = None if arguments.output is None else Path(arguments.output)
    outputs, passed_over = pair_outputs(inputs, folder, recipe.input)
    if arguments.mask is not None:  # It may lie in a folder of inputs, and is then none of them.
        outputs = {
            path: out for path, out in outputs.items() if path in inputs or path.resolve() != arguments.mask.resolve()
        }
        if not outputs:
            raise InrError(f"there is nothing to fit but the mask {arguments.mask}")
    if folder is not None:
        make_folder(folder)
    fits, results = _Fits(arguments, recipe, keys, list(outputs.values())), []
    try:
        with _progress() as progress:
            task = progress.add_task("", total=len(outputs))
            for source, output in outputs.items():
                progress.update(task, description=printable(source.name))
                results.append({"input": str(source), "output": str(output), **fits.result(source, output)})
                progress.advance(task)
    finally:  # After Ctrl-C too.
        counts = Counter(dict.fromkeys(_STATUSES, 0))
        counts.update(result["status"] for result in results)
        if arguments.json:
            print(to_json({**counts, "results": results, "passed_over": list(map(str, passed_over))}))
        elif results:
            print_table(results)
            print(", ".join(f"{count} {status}" for status, count in counts.items() if count))
            if passed_over:
                print(printable(describe_passed_over(passed_over)))
    return 1 if counts["failed"] else 0


class _Fits:
    def __init__(
        self, arguments: argparse.Namespace, recipe: Recipe, keys: dict[str, Any], outputs: list[Path]
    ) -> None:
        self._arguments, self._keys, self._settings = arguments, keys, settings_of(recipe, arguments.mask)
        self._curves = recipe.tracking.csv
        self._shared = Path(os.path.commonpath([os.path.abspath(output.parent) for output in outputs]))
        self._done: dict[tuple[int, int], Path] = {}

    def result(self, source: Path, output: Path) -> dict[str, Any]:
        """The status, and the metrics or the error."""
        try:
            result = self._fit(source, output)
        except Exception as error:  # Whatever one file does, the others are still wanted.
            message = str(error) if isinstance(error, InrError) else repr(error)
            message = message if str(source) in message else f"{source}: {message}"
            message += f" ({output} is from an earlier run)" * os.path.isfile(output)
            print_error(message)
            return {"status": "failed", "error": message}
        self._done[_identity(output)] = source
        return result

    def _fit(self, source: Path, output: Path) -> dict[str, Any]:
        arguments, keys, existed = self._arguments, self._keys, output.exists()
        receipt = Receipt(source, output, self._settings)
        if not arguments.force and (report := receipt.report()) is not None:
            return {"status": "skipped", **report}
        # Two names are one file through a link, or on a disk that ignores case.
        if existed and (other := self._done.get(_identity(output))):
            raise InrError(f"its output is the same file as that of {other}; rename one of them")
        if arguments.output is not None:
            make_folder(output.parent)
        if self._curves is not None:
            place = Path(os.path.abspath(output.parent)).relative_to(self._shared)
            keys = keys | {"tracking.csv": make_folder(Path(self._curves, place))}
        report = fit_input(arguments, source, output, keys, progress=False)
        receipt.keep(report)
        return {"status": "replaced" if existed else "fitted", **report}


def _identity(path: Path) -> tuple[int, int]:
    facts = path.stat()
    return facts.st_dev, facts.st_ino


def _progress() -> Progress:
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        TextColumn,
        TimeElapsedColumn,
        TimeRemainingColumn,
    )

    console, name = Console(stderr=True), TextColumn("{task.description}", markup=False)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn(), name
    return Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
