"""The members of a collection. Each is read once, and its samples wait in a temporary file, not in memory."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.options import ReadOptions
from inr.formats.reading import is_grid_path, visible_files
from inr.formats.signals import read_signal
from inr.models.collection import LANDMARKS, Kernel
from inr.models.frame import Frame
from inr.models.member_samples import Samples, check_alike, grid_samples, sample_points, shape_frame, shape_samples
from inr.runtime.files import suffix
from inr.signals.grid import Grid, GridInfo
from inr.signals.metrics import peaks
from inr.signals.shape import SHAPE_SUFFIXES, Shape

_OF_STORED_VALUES: dict[str, Any] = {"slope": 1.0, "intercept": 0.0, "nodata": None, "labels": None, "palette": None}


class Members:
    """`sources` is a folder, or any iterable of what `inr.fit` takes: grids of one size, or shapes."""

    def __init__(self, sources: Any) -> None:
        self._sources = sources
        self.options = ReadOptions()
        self.names: list[str] = []
        self.places: list[np.ndarray] = []
        """For each member, the numbers that end its code: a shape's box, or none."""
        self.rows = 0
        """The samples that are kept of each member. They are in random order."""
        self._digest = hashlib.sha256()

    @functools.cached_property
    def frame(self) -> Frame:
        """What all members share. Reads them, the first time that it is asked for."""
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (It lives as long as this object.)
        info: GridInfo | None = None
        low, high, total = np.inf, -np.inf, 0.0
        units = set()
        for name, source in self._named_sources():
            signal: Any = read_signal(source, self.options)
            if not self.names and isinstance(signal, Grid):
                info = dataclasses.replace(signal.info, dtype=signal.info.physical_dtype.name, **_OF_STORED_VALUES)
            check_alike(name, signal, info, self.names[0] if self.names else name)
            if isinstance(signal, Shape):
                units.add(signal.unit)
                self.places.append((samples := shape_samples(signal)).place)
                rows = np.column_stack([samples.points, samples.values])
            else:
                assert info is not None
                info, rows = _shared(info, signal.info), grid_samples(signal)
                low, high = np.fmin(low, np.fmin.reduce(rows)), np.fmax(high, np.fmax.reduce(rows))
                total += np.nanmean(rows, axis=0)
            self.rows, self._width = rows.shape
            self._file.write(data := rows.astype(np.float64).tobytes())
            self._digest.update(data)
            self.names.append(name)
        if len(self.names) < 2:
            raise InrError(f"a collection needs at least 2 pictures, volumes or shapes, and has {len(self.names)}")
        if info is None:
            return shape_frame(np.zeros(4), units.pop() if len(units) == 1 else None)
        scale = peaks(info, limits := np.array([low, high]))
        return Frame.of_grid(info, limits, total / np.full(info.channels, len(self)), np.where(scale > 0, scale, 1))

    def __len__(self) -> int:
        return len(self.names)

    def samples(self, member: int, rows: slice = slice(None)) -> Samples:
        frame, (start, stop, _) = self.frame, rows.indices(self.rows)
        self._file.seek(8 * self._width * (member * self.rows + start))
        table = np.frombuffer(self._file.read(8 * self._width * (stop - start))).reshape(stop - start, -1)
        if frame.grid is None:
            return Samples(table[:, :3].copy(), table[:, 3:], self.places[member])
        return Samples(sample_points(frame.grid.shape)[rows], (table - frame.offset) / frame.scale, np.zeros(0))

    def principal_components(self, count: int) -> np.ndarray:
        """(members, count), of mean square 1: kernel PCA of the values at the points that all members share."""

        def values(members: range) -> np.ndarray:
            return np.array([self.samples(n).shared()[1] for n in members])

        everyone = range(len(self))
        kernel = Kernel(values(everyone[:: -(-len(self) // LANDMARKS)]))
        means = kernel.gram.mean(axis=0)
        centred = kernel.gram - means - means[:, None] + means.mean()
        variances, axes = (each[..., : -count - 1 : -1] for each in np.linalg.eigh(centred))
        axes = (axes - axes.mean(axis=0)) / np.sqrt(variances.clip(1e-6))
        batches = (values(everyone[n : n + LANDMARKS]) for n in everyone[::LANDMARKS])
        scores = np.concatenate([(kernel(batch) - means) @ axes for batch in batches])
        scores = np.pad(scores, [(0, 0), (0, count - scores.shape[1])])
        return scores / max(np.sqrt(np.square(scores).mean()), 1e-9)

    def fingerprint(self) -> list[object]:
        return [self.frame.bounds.tolist(), self._digest.hexdigest()]

    def _named_sources(self) -> Iterator[tuple[str, Any]]:
        if not isinstance(self._sources, str | os.PathLike):
            for n, source in enumerate(self._sources):
                yield Path(source).name if isinstance(source, str | os.PathLike) else f"member {n}", source
        elif (folder := Path(self._sources)).is_dir():
            files = (file for file in visible_files(folder) if suffix(file) in SHAPE_SUFFIXES or is_grid_path(file))
            yield from ((file.relative_to(folder).as_posix(), file) for file in files)
        else:
            raise InrError(f"{folder} is not a folder; a collection is a folder or a list of its members")


def _shared(info: GridInfo, other: GridInfo) -> GridInfo:
    """`info` without what the two do not share, such as a place in the world or a colour profile."""
    shared = {name: value for name, value in vars(info).items() if value == getattr(other, name)}
    return GridInfo(**shared | {name: getattr(info, name) for name in ("shape", "channels", "dtype", "axes")})
