"""What the commands print, for people and for scripts."""

from __future__ import annotations

import argparse
import json
import math
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from inr.errors import InrError
from inr.runtime.messages import printable

_HEADLINES = {
    "columns": "{}",
    "guarantee": "{}",
    "psnr": "{:.2f} dB",
    "held_out_psnr": "{:.2f} dB on held-out samples",
    "held_out_rmse": "held-out RMS error {:.3g}",
    "iou_near": "near-surface IoU {:.4f}",
    "worst": "worst distance {:.3g}",
    "missed": "over the tolerance of {:.3g}",
    "margin": "margin {:.0%} of the distance",
    "pieces": "{}",
    "loosened": "tolerance raised to {:.3g} for so much thin wall",
    "thickened": "walls thickened to {:.3g}",
    "widened": "gaps widened to {:.3g}",
    "noise": "noise of {:.2g} averaged out",
    "strays": "{:,} stray points left out",
    "colour_psnr": "colours {:.1f} dB",
    "missing_textures": "textures not found: {}",
    "thickness": "open surfaces made {:.3g} thick",
    "inverted": "inward faces turned outward (--shape.room true keeps a room's air outside)",
    "box_error": "box error {:.2g}",
    "relative_error": "relative error {:.2g}",
    "weak_residual": "weak residual {:.2g}",
    "bytes": "{:,} bytes",
    "ratio": "{:.1f}:1",
    "parameters": "{:,} parameters",
    "seconds": "{:.1f} s",
    "input_bytes": "larger than the input's {:,} bytes",
}


def print_error(message: object) -> None:
    print(f"inr: {printable(message)}", file=sys.stderr)


def summary(name: object, report: Mapping[str, Any]) -> str:
    lines = [f"\n  {summary(*each)}" for each in report.get("variables", {}).items()]
    return f"{printable(name)}: " + ", ".join(_headlines(report).values()) + "".join(lines)


def _headlines(report: Mapping[str, Any]) -> dict[str, str]:
    """Without what the guarantee has said, and with the input's size only if the output is larger."""
    untold = {"input_bytes"} if report.get("bytes", 0) <= report.get("input_bytes", 0) else set()
    if "guarantee" in report:
        untold |= {"relative_error", "psnr"} if report["psnr"] == math.inf else {"relative_error"}
    if "worst_to_fit" in report:
        report = {**report, "worst": report["max_error"]}
        if report["max_error"] > report.get("tolerance", math.inf):
            report["missed"] = report["tolerance"]
        if report.get("components") != report.get("input_components"):
            report["pieces"] = "{components:,} pieces where the input has {input_components:,}".format(**report)
        elif (euler := report.get("euler_number")) != report.get("input_euler_number"):
            report["pieces"] = f"Euler number {euler:,} where the input has {report['input_euler_number']:,}"
    told = (key for key in _HEADLINES if key in report and key not in untold)
    return {key: printable(_HEADLINES[key].format(report[key])) for key in told}


def print_table(results: Sequence[Mapping[str, Any]]) -> None:
    """A line for each fit: its input, its status and its headline metrics."""
    rows = [_headlines(result) for result in results]
    keys = [key for key in _HEADLINES if any(key in row for row in rows)]
    cells = [[each["input"], each["status"], *(row.get(key, "") for key in keys)] for each, row in zip(results, rows)]
    print("\n".join(aligned(cells, left=2)))


def aligned(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """Lines whose first `left` columns are flush left, and the others flush right."""
    rows = [[*map(printable, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    sides = [str.ljust] * left + [str.rjust] * (len(widths) - left)
    return ["  ".join(side(*each) for side, each in zip(sides, zip(row, widths))).rstrip() for row in rows]


def recipes(arguments: argparse.Namespace) -> None:
    from inr.recipes.library import built_in, resolve

    if arguments.name is None:
        print_metrics({name: resolve(name, {}).description for name in built_in()}, as_json=False)
    elif arguments.name in built_in():
        print(built_in()[arguments.name].read_text(encoding="utf-8"), end="")
    else:
        raise InrError(f"there is no recipe {arguments.name}; the names are {', '.join(built_in())}")


def print_metrics(metrics: Mapping[str, Any], as_json: bool) -> None:
    flat = {key: value for key, value in metrics.items() if key != "variables"}
    for name, each in metrics.get("variables", {}).items():
        flat |= {f"{name}: {key}": value for key, value in each.items()}
    rows = [(key, f"{value:.6g}" if isinstance(value, float) else value) for key, value in flat.items()]
    print(to_json(metrics) if as_json else "\n".join(aligned(rows, left=2)))


def to_json(value: Any) -> str:
    """Strict JSON. The PSNR of an exact file is 1e999, which parsers read as infinity; NaN is null."""
    strict = {"Infinity": "1e999", "NaN": "null"}
    # Strings are matched too, so that these words stay as they are inside them.
    return re.sub(r'"(?:\\.|[^"\\])*"|Infinity|NaN', lambda found: strict.get(found[0], found[0]), json.dumps(value))
