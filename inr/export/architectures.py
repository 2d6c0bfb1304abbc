"""The built-in networks, each as a fixed name and a few sizes, from which the shapes of its arrays follow."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from inr.export.binary import DamagedFile, Reader, blobs, varints
from inr.splines.basis import MAX_DEGREE

Shapes = list[tuple[int, ...]]
PATHS = ("none", "mlp", "kan")
HASH_LEVELS, HASH_FEATURES, HASH_WIDTH, MAX_HASH_DIMS = 16, 2, 64, 7
KAN_INNER_GRID = 8
"""The spans of a KAN layer whose inputs are hidden units."""
MAX_DENSE_DIMS = 8
_MAX_SIZE, _MAX_SIZES, _MAX_DEPTH = 1 << 30, 200, 64


@dataclass(frozen=True)
class Architecture:
    """
    | kind      | sizes                                                     |
    |-----------|-----------------------------------------------------------|
    | separable | degree, rank, index in `PATHS`, D grids, hidden widths    |
    | dense     | degree, D grids                                           |
    | kan       | degree, grid, hidden widths                               |
    | siren     | width, depth                                              |
    | hashgrid  | table, finest                                             |
    """

    kind: str
    dims: int
    channels: int
    sizes: tuple[int, ...]
    mask: tuple[int, ...] | None = None
    """If the network is inside a boundary mask: the sizes of its lift (degree, rank, D grids), or none for zero."""

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes()))

    def shapes(self) -> Shapes:
        """In the order of the module's parameters. Raises ValueError if the sizes make no such network."""
        dims, channels = self.dims, self.channels
        match self.kind, self.sizes:
            case "separable", (degree, rank, path, *rest) if path < len(PATHS) and bool(path) == (len(rest) > dims):
                grid, hidden = rest[:dims], rest[dims:]
                width, widths = channels + sum(hidden[:1]), [*hidden, channels]
                residual = _kan(degree, KAN_INNER_GRID, widths) if PATHS[path] == "kan" else _mlp(widths)
                shapes = [(width,), *self._level(degree, rank, grid, width), *residual]
            case "dense", (degree, *grid) if len(grid) == dims <= MAX_DENSE_DIMS:
                shapes = [(*(_side(spans, degree) for spans in grid), channels)]
            case "kan", (degree, grid, *hidden):
                shapes = _kan(degree, grid, [dims, *hidden, channels])
            case "siren", (width, depth) if 1 <= depth <= _MAX_DEPTH:
                shapes = _mlp([dims, *[width] * depth, channels])
            case "hashgrid", (table, finest) if dims <= MAX_HASH_DIMS and finest:
                shapes = [(HASH_FEATURES, min(table, (cells + 1) ** dims)) for cells in hash_cells(finest)]
                shapes += _mlp([HASH_LEVELS * HASH_FEATURES, HASH_WIDTH, HASH_WIDTH, channels])
            case _:
                raise ValueError(self)
        if self.mask:
            degree, rank, *grid = self.mask
            shapes += self._level(degree, rank, grid, channels)
        if min(map(min, shapes)) < 1:
            raise ValueError(self)
        return shapes

    def pack(self) -> bytes:
        lists = [varints(len(sizes), *sizes) for sizes in (self.sizes, self.mask) if sizes is not None]
        return blobs([self.kind.encode()]) + b"".join(lists)

    @staticmethod
    def unpack(data: bytes, dims: int, channels: int) -> Architecture:
        reader = Reader(data)

        def sizes() -> tuple[int, ...]:
            return tuple(reader.number("a size", 0, _MAX_SIZE) for _ in range(reader.number("a count", 0, _MAX_SIZES)))

        found = Architecture(
            reader.blob().decode("latin-1"), dims, channels, sizes(), sizes() if reader.remaining else None
        )
        reader.finish()
        try:
            found.shapes()
        except ValueError as error:
            raise DamagedFile("its network is of no known kind and size") from error
        return found

    def _level(self, degree: int, rank: int, grid: list[int], width: int) -> Shapes:
        if len(grid) != self.dims:
            raise ValueError(self)
        return [(sum(_side(spans, degree) for spans in grid), rank), (width, rank)]


def hash_cells(finest: int) -> list[int]:
    """The cells along a side of each level, in geometric steps from 16."""
    coarsest = min(16, finest)
    return [int(coarsest * (finest / coarsest) ** (level / (HASH_LEVELS - 1)) + 1e-6) for level in range(HASH_LEVELS)]


def _side(spans: int, degree: int) -> int:
    if spans < 1 or not 1 <= degree <= MAX_DEGREE:
        raise ValueError(spans, degree)
    return spans + degree


def _mlp(widths: list[int]) -> Shapes:
    return [shape for inputs, outputs in itertools.pairwise(widths) for shape in ((outputs, inputs), (outputs,))]


def _kan(degree: int, grid: int, widths: list[int]) -> Shapes:
    pairs = enumerate(itertools.pairwise(widths))
    return [(inputs, _side(KAN_INNER_GRID if n else grid, degree), outputs) for n, (inputs, outputs) in pairs]
