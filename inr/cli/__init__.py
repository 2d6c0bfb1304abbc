"""The `inr` command. A command's module is imported only when it is run, so that `--help` is instant."""

from __future__ import annotations

import pkgutil
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from inr.cli.arguments import parse
from inr.cli.output import print_error
from inr.errors import InrError, Interrupted


def main(arguments: Sequence[str] | None = None) -> int:
    parsed = parse(list(sys.argv[1:] if arguments is None else arguments) or ["--help"])
    # As an exception, SIGTERM lets a half-written output be removed.
    before = signal.signal(signal.SIGTERM, _interrupt)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_error(message)
            return pkgutil.resolve_name(f"inr.cli.{parsed.run}")(parsed) or 0
    except (InrError, MemoryError) as error:
        print_error(error if isinstance(error, InrError) else "there is not enough memory; try a smaller input")
        return 1
    except KeyboardInterrupt as error:
        print_error(str(error) or "interrupted")
        return 128 + getattr(error, "signal", signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, before)


def _interrupt(number: int, _: Any) -> NoReturn:
    raise Interrupted(number)
