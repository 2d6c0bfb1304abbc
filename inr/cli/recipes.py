"""`inr recipes`"""

from __future__ import annotations

import argparse

from inr.cli.output import print_metrics
from inr.errors import InrError
from inr.recipes.library import built_in, resolve


def run(arguments: argparse.Namespace) -> None:
    if arguments.name is None:
        print_metrics({name: resolve(name, {}).description for name in built_in()}, as_json=False)
    elif arguments.name in built_in():
        print(built_in()[arguments.name].read_text(encoding="utf-8"), end="")
    else:
        raise InrError(f"there is no recipe {arguments.name}; the names are {', '.join(built_in())}")
