"""One of the further processes of a fit on several devices. Its job arrives on standard input."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import threading

from inr.recipes.devices import READY
from inr.recipes.runner import assist


def main() -> None:
    job, place, checkpoint, resume = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        assist(job, place, checkpoint, resume, lambda: os.write(sys.stdout.fileno(), b"\n" + READY))


def _leave_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
