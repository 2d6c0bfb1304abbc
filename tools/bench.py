"""Runs inr and its peers side by side, and writes the tables and plots of docs/ as each part finishes."""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.parts import PARTS
from benchmarks.results import Table, publish
from benchmarks.setting import Setting

DOCS = Path(__file__).parents[1] / "docs"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="all of them by default")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", type=Path, metavar="DIR", help="holds kodak/, photos/, volumes/ and meshes/")
    source.add_argument("--quick", action="store_true", help="try the parts on small made-up inputs, and only print")
    source.add_argument("--list", action="store_true", help="say what each part is, and how long it takes")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keeps the peers' slow results for later runs")
    parser.add_argument("--wandb", metavar="GROUP", help="log each run of trial-spaces to this W&B group")
    given = parser.parse_args()
    if unknown := [name for name in given.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(PARTS)}")
    if given.data and not given.data.is_dir():
        parser.error(f"{given.data} is not a folder; docs/benchmarks.md says what --data must hold")
    return given


def run(names: list[str], setting: Setting) -> None:
    from inr.kernels.crowding import sharing_cores

    for name in names:
        started = time.perf_counter()
        with sharing_cores():
            for result in PARTS[name].results(setting):
                print(f"\n{result.name}\n\n{result.markdown() if isinstance(result, Table) else ''}", flush=True)
                if not setting.quick:
                    publish(result, DOCS)
        print(f"{name} took {time.perf_counter() - started:.0f} s", file=sys.stderr)


def main() -> None:
    given = arguments()
    names = given.parts or list(PARTS)
    if given.list:
        for name in names:
            print(f"{name:<16}{PARTS[name].minutes:>4g} min  {PARTS[name].about}")
        return
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if given.quick:
            from benchmarks.made_up import write_data

            setting = Setting(write_data(scratch / "data"), scratch / "cache", scratch, True, given.wandb)
        else:
            setting = Setting(given.data.resolve(), given.cache or scratch / "cache", scratch, False, given.wandb)
        run(names, setting)


if __name__ == "__main__":
    main()
