"""`inr fit` on one input, alone or as one of many."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from inr.field.fitting import fit
from inr.formats.signals import input_bytes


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
    return field.report if source is None else field.report | {"input_bytes": input_bytes(source)}
