"""Damages the golden files, mending their checksums, and uses what loads. Only InrError may come of it.

For a long run: python tests/fuzzing.py --cases 100000
"""

import argparse
import collections
import faulthandler
import math
import resource
import time
import warnings
from pathlib import Path

import numpy as np

from inr import InrError
from inr.codec import container, variables
from inr.codec.tags import Tag
from inr.models.collection import SharedModel

GOLDEN = Path(__file__).parent / "golden"


def damaged(data, others, rng):
    sections = [[tag, bytearray(payload)] for tag, payload in container.split(data)]
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        section = sections[rng.integers(len(sections))]
        payload = section[1]
        # Sizes and counts are near the start, so that is hit as often as all the rest.
        at = int(rng.integers(1 + (min(len(payload), 40) if rng.random() < 0.5 else len(payload))))
        match rng.integers(12):
            case 0 | 1 | 2 if at < len(payload):
                payload[at] ^= 1 << rng.integers(8)
            case 3 | 4:
                payload[at : at + 1] = [rng.choice([0, 1, 2, 127, 128, 255, rng.integers(256)])]
            case 5:
                payload[at : at + 1] = b"\xff" * rng.integers(1, 9) + b"\x7f"
            case 6:
                del payload[at : at + rng.choice([1, 4, 10**6])]
            case 7 | 8:
                count = len(payload[at : at + rng.choice([4, 30, 10**6])])
                payload[at : at + count] = rng.choice([rng.bytes(count), b"\xff" * count]).ljust(count, b"\0")[:count]
            case 9:
                section[0] = int(rng.choice([0, *Tag]))
            case 10:
                foreign = container.split(others[rng.integers(len(others))])
                tag, payload = foreign[rng.integers(len(foreign))]
                section[:] = tag, bytearray(payload)
            case _:
                payload[at:at] = rng.bytes(rng.integers(1, 5))
    return container.assemble([(tag, bytes(payload)) for tag, payload in sections])


def use(data):
    """Returns how far the file got."""
    stage = "refused on loading"
    try:
        *_, field = variables.decode(data).values()
        stage = "refused on decoding"
        if isinstance(field.model, SharedModel):
            field = field.model.record(field.frame, field.model.codes[0])
        if (grid := field.frame.grid) is not None:
            field.to_array([(0, min(n, 100)) for n in grid.shape])
        if grid is None or math.prod(grid.shape) < 10**6:
            field.gradient(np.linspace(*field.bounds, 9))
            assert field.parameters >= 0
    except InrError:
        return stage
    return "decoded"


def fuzz(cases, seed=0):
    files, outcomes, slowest = (
        [path.read_bytes() for path in sorted(GOLDEN.rglob("*.inrz"))],
        collections.Counter(),
        0.0,
    )
    for data in files:
        assert use(data) == "decoded"
    with warnings.catch_warnings(action="ignore"):  # A valid file may hold numbers whose sums overflow.
        for case in range(cases):
            data, started = (
                damaged(files[case % len(files)], files, np.random.default_rng([seed, case])),
                time.perf_counter(),
            )
            try:
                outcomes[use(data)] += 1
            except Exception as error:
                raise AssertionError(f"case {case} of seed {seed}") from error
            slowest = max(slowest, time.perf_counter() - started)
    return outcomes, slowest


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    faulthandler.enable()
    outcomes, slowest = fuzz(**vars(parser.parse_args()))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{dict(outcomes)}; the slowest case took {slowest:.2f} s; peak memory {peak:.0f} MB")
