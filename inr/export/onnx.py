"""A field as an ONNX graph of standard operators, from `points`, (N, D), to `values`, (N, C). It needs no torch."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.export.texels import block_bits, patch_table, unit_balls
from inr.models.model import SampledModel
from inr.models.queries import Queries
from inr.models.record import Record, record_of
from inr.models.spline import Spline
from inr.runtime.files import PathLike, atomic, require_space
from inr.runtime.surroundings import import_extra
from inr.signals.boxes import whole_box
from inr.splines.basis import span_polynomials
from inr.splines.lattice import Lattice
from inr.splines.level import Level
from inr.splines.network import Activation, Hashed

OPSET = 17
MAX_NUMBERS = 500_000_000
"""An ONNX file is a protocol buffer, which holds at most 2 GiB."""
_IR_VERSION = 8
_FAR = 1000
"""Points or values are float64 where their offset is this many times their range, which would cost float32 10 bits."""
_MAX_SPLIT_AXES = 8
"""The graph has a branch for each of the 2^D patches that a point may touch."""


def write_onnx(field: Queries, path: PathLike) -> None:
    data = to_onnx(field).SerializeToString()
    require_space(path, len(data))
    with atomic(path) as temporary:
        temporary.write_bytes(data)


def to_onnx(field: Queries) -> Any:
    """An `onnx.ModelProto` that computes `field(points)`."""
    field = record_of(field)
    graph, frame, value_map = _Graph(), field.frame, field.frame.value_map
    point_type = _type_for(frame.bounds[0], frame.extent)
    value_type = _type_for(value_map.offset, value_map.scale)
    if value_map.gain is not None and frame.grid is not None and frame.limits is not None:
        ends = np.abs([*value_map.gain, *(frame.grid.slope * frame.limits.ravel())])
        is_beyond = ends.max() > np.finfo(np.float32).max or ends[ends > 0].min() < np.finfo(np.float32).tiny
        value_type = np.float64 if is_beyond else value_type
    x = graph("Sub", "points", frame.bounds[0].astype(point_type))
    u = graph.cast(graph("Div", x, frame.extent.astype(point_type)), np.float32)

    parts, interpolant = [], field.interpolant
    if interpolant is None or not isinstance(field.model, SampledModel):
        m = _spline(graph, _spline_of(field), _clip(graph, u, 0, 1))
        parts.append(m if frame.mixing is None else graph("MatMul", m, _floats(frame.mixing.T)))
    if interpolant is not None:
        sizes = interpolant.coefficients.sizes
        _check_size(math.prod(sizes) * field.channels)
        if (coefficients := interpolant.coefficients.within(whole_box(sizes))).any() or not parts:
            parts.append(_dense(graph, coefficients, graph.cast(x, np.float32)))
    m = graph.reduce("Add", parts)
    w = graph("Mul", graph.cast(m, value_type), value_map.scale.astype(value_type))
    w = graph("Add", w, value_map.offset.astype(value_type))
    if value_map.gain is not None:
        # sinh(w) alone may be beyond float32, and runtimes have Sinh for no other type.
        growth = graph("Exp", graph.cast(w, np.float64))
        curved = graph("Mul", graph("Sub", growth, graph("Div", np.float64(1), growth)), value_map.gain / 2)
        w = graph("Where", value_map.gain == 0, w, graph.cast(curved, value_type))
    if field.anchors is not None:
        w = graph.cast(_exterior(graph, field, u, graph.cast(w, np.float32)), value_type)
    return graph.model(("points", point_type, field.dims), ("values", value_type, field.channels), w)


def _spline_of(field: Record) -> Spline:
    try:
        spline = field.model if isinstance(field.model, Spline) else field.model.as_spline()
    except InrError as error:
        raise InrError(
            f"cannot write this {field.model.describe()['model']} model as .onnx, as it is not made of spline levels; "
            "give field.to_torch() to torch.onnx.export"
        ) from error
    _check_size(sum(level.coefficients.size + level.weights.size + 2 * level.starts.size for level in spline.levels))
    return spline


def _check_size(numbers: int) -> None:
    if numbers > MAX_NUMBERS:
        raise InrError(f"the field needs {numbers:,} numbers, and .onnx holds {MAX_NUMBERS:,}; fit a smaller region")


def _type_for(offset: np.ndarray, scale: np.ndarray) -> type:
    fits = (np.abs(offset) <= _FAR * np.abs(scale)) & (np.abs(scale) > 1e-30) & (np.abs(scale) < 1e30)
    return np.float32 if fits.all() else np.float64


class _Graph:
    """A value is its name. An array among the inputs of a node becomes a constant."""

    def __init__(self) -> None:
        self._onnx = import_extra("onnx", "onnx")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self._nodes.append(self._onnx.helper.make_node(operator, names, [f"v{len(self._nodes)}"], **attributes))
        return self._nodes[-1].output[0]

    def constant(self, array: Any) -> str:
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(array), f"c{len(self._constants)}"))
        return self._constants[-1].name

    def cast(self, value: str, dtype: type) -> str:
        return self("Cast", value, to=self._type(dtype))

    def reduce(self, operator: str, values: Iterable[str]) -> str:
        return functools.reduce(functools.partial(self, operator), values)

    def model(self, given: tuple[str, type, int], result: tuple[str, type, int], value: str) -> Any:
        """`given` and `result` each have a name, a type and a width."""
        helper = self._onnx.helper
        nodes = [*self._nodes, helper.make_node("Identity", [value], [result[0]])]
        ends = [[helper.make_tensor_value_info(name, self._type(t), ["N", n])] for name, t, n in (given, result)]
        graph = helper.make_graph(nodes, "field", *ends, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, producer_name="inr", opset_imports=opsets, ir_version=_IR_VERSION)

    def _type(self, dtype: type) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _floats(numbers: Any) -> np.ndarray:
    return np.asarray(numbers, np.float32)


def _clip(graph: _Graph, x: str, low: float, high: float) -> str:
    return graph("Clip", x, _floats(low), _floats(high))


def _bases(graph: _Graph, lattice: Lattice, u: str) -> list[tuple[str, str]]:
    t = graph("Add", graph("Mul", u, _floats(lattice.scale)), _floats(lattice.shift))
    return [_basis(graph, t, axis, spans, lattice.degree) for axis, spans in enumerate(lattice.spans)]


def _basis(graph: _Graph, knots: str, axis: int, spans: int, degree: int) -> tuple[str, str]:
    """For (N, D) points in knots: the numbers m of the B-splines that are not zero along an axis, and their values."""
    t = graph("Gather", knots, [axis], axis=1)
    span = graph("Clip", graph.cast(graph("Floor", t), np.int64), np.int64(0), np.int64(spans - 1))
    fraction = graph("Sub", t, graph.cast(span, np.float32))
    highest, *rest = _floats(span_polynomials(degree)[::-1])
    values = graph.constant(highest)
    for row in rest:
        values = graph("Add", graph("Mul", values, fraction), row)
    return graph("Add", span, np.arange(degree + 1)), values


def _weighted(graph: _Graph, weights: str, rows: str) -> str:
    """(N, K) and (N, K, W) -> (N, W)"""
    return graph("Squeeze", graph("MatMul", graph("Unsqueeze", weights, [1]), rows), [1])


def _spline(graph: _Graph, spline: Spline, u: str) -> str:
    """`z[:C] + mlp(z[C:])`, or a head's `mlp(z)`."""
    zeros = graph("Mul", graph("Gather", u, [0], axis=1), np.zeros_like(spline.bias))
    levels = [_level(graph, level, u) for level in spline.levels if level.weights.size]
    z = graph.reduce("Add", [graph("Add", zeros, spline.bias), *levels])
    if spline.hashed:
        before = len(spline.bias) - spline.hashed[0].width
        z = graph("Add", z, graph("Pad", _hashed(graph, *spline.hashed, u), [0, before, 0, 0]))
    x = graph("Slice", z, [spline.direct], [len(spline.bias)], [1])
    for activation, (matrix, bias) in zip(spline.functions, spline.layers):
        x = graph("Gemm", _activated(graph, activation, x), matrix, bias, transB=1)
    x = _activated(graph, spline.functions[-1], x)
    return graph("Add", graph("Slice", z, [0], [spline.direct], [1]), x) if spline.direct else x


def _outer(graph: _Graph, operator: str, *values: str) -> str:
    """Every combination of the entries of (N, K_i) values, in C order: (N, K_1 K_2 ...)."""

    def pair(a: str, b: str) -> str:
        return graph("Flatten", graph(operator, graph("Unsqueeze", a, [2]), graph("Unsqueeze", b, [1])))

    return functools.reduce(pair, values)


def _hashed(graph: _Graph, layout: Hashed, table: np.ndarray, u: str) -> str:
    """(N, width), by the steps of `kernels.reference.hashed`."""
    _check_size(table.size)
    entries, levels = graph.constant(table), []
    for lattice, (*multipliers, size, first) in zip(layout.lattices, layout.addressing):
        m, splines = zip(*_bases(graph, lattice, u))
        phases = [graph("Mul", each, multiplier) for each, multiplier in zip(m, multipliers)]
        phase = _outer(graph, "Add", *phases) if phases else graph.constant(np.zeros((1, 1), np.int64))
        row = graph("Div", graph("Mul", graph("Mod", phase, np.int64(2**32)), size), np.int64(2**32))
        near = graph("Gather", entries, _outer(graph, "Add", graph("Add", row, first), m[-1]))
        levels.append(_weighted(graph, _outer(graph, "Mul", *splines), near))
    return graph("Concat", *levels, axis=1)


def _activated(graph: _Graph, activation: Activation, x: str) -> str:
    name, parameter = activation.name, float(activation.parameter)
    match name:
        case "identity" | "sigmoid" | "tanh":
            return graph(name.capitalize(), x)
        case "relu" | "elu":
            return graph("LeakyRelu" if name == "relu" else "Elu", x, alpha=parameter)
        case "softplus":
            return graph("Div", graph("Softplus", graph("Mul", x, _floats(parameter))), _floats(parameter))
        case "silu":
            return graph("Mul", x, graph("Sigmoid", x))
        case "gelu":
            odd = graph("Erf", graph("Div", x, _floats(math.sqrt(2))))
        case "gelu_tanh":
            cubic = graph("Add", x, graph.reduce("Mul", [x, x, x, graph.constant(_floats(0.044715))]))
            odd = graph("Tanh", graph("Mul", cubic, _floats(math.sqrt(2 / math.pi))))
        case _:
            raise InrError(f"cannot write the activation {name} as .onnx; give field.to_torch() to torch.onnx.export")
    return graph("Mul", graph("Mul", x, _floats(0.5)), graph("Add", odd, _floats(1)))


def _level(graph: _Graph, level: Level, u: str) -> str:
    """(N, width), by the steps of `kernels.reference`."""
    lattice, bases = level.lattice, _bases(graph, level.lattice, u)
    if not lattice.is_global:
        return _local(graph, level, bases)
    rows = [graph("Gather", level.coefficients[lattice.rows(axis)], m) for axis, (m, _) in enumerate(bases)]
    factors = [_weighted(graph, splines, each) for (_, splines), each in zip(bases, rows)]
    return graph("MatMul", graph.reduce("Mul", factors), level.weights.T)


def _local(graph: _Graph, level: Level, bases: list[tuple[str, str]]) -> str:
    """Each point sums as many terms as the fullest patch has. Those that its own patch lacks are a term of zeros."""
    lattice, count = level.lattice, level.weights.shape[1]
    if (split := sum(patches > 1 for patches in lattice.patches)) > _MAX_SPLIT_AXES:
        raise InrError(f"cannot write patches along {split} axes as .onnx; the limit is {_MAX_SPLIT_AXES}")
    coefficients = graph.constant(np.pad(level.coefficients, ((0, 0), (0, 1))).ravel())
    weights = graph.constant(np.pad(level.weights.T, ((0, 1), (0, 0))))
    bits = block_bits([level])
    row_of_block, table = patch_table(level, bits)
    # From a patch's number to its entry in the table.
    shifts = graph.constant(row_of_block * table.shape[1] - (np.arange(len(row_of_block)) << bits))
    starts, slots = graph.constant(table.astype(np.int32).ravel()), np.arange(np.diff(table).max(), dtype="i4")
    choices = []
    for axis, (m, splines) in enumerate(bases):
        offsets, rows = lattice.places[axis].T
        patch = graph("Gather", offsets, m)
        row_starts = graph("Unsqueeze", graph("Gather", (rows * (count + 1)).astype(np.int32), m), [2])
        first, last = (graph("Gather", patch, [tap], axis=1) for tap in (0, lattice.degree))
        in_first = graph("Mul", splines, graph.cast(graph("Equal", patch, first), np.float32))
        choices.append([(first, row_starts, in_first)])
        if lattice.patches[axis] > 1:
            choices[-1].append((last, row_starts, graph("Sub", splines, in_first)))
    parts = []
    for corner in itertools.product(*choices):
        patch = graph.reduce("Add", [offset for offset, _, _ in corner])
        entry = graph("Add", patch, graph("Gather", shifts, graph("Div", patch, np.int64(2**bits))))
        term = graph("Add", graph("Gather", starts, entry), slots)
        exists = graph("Less", term, graph("Gather", starts, graph("Add", entry, np.int64(1))))
        term = graph("Where", exists, term, np.int32(count))
        column = graph("Unsqueeze", term, [1])
        factors = [_weighted(graph, b, graph("Gather", coefficients, graph("Add", at, column))) for _, at, b in corner]
        parts.append(_weighted(graph, graph.reduce("Mul", factors), graph("Gather", weights, term)))
    return graph.reduce("Add", parts)


def _dense(graph: _Graph, coefficients: np.ndarray, x: str) -> str:
    """The cubic spline with these coefficients, (..., C), and a knot at each whole x: (N, C)."""
    *sizes, channels = coefficients.shape
    coefficients = np.broadcast_to(coefficients, (*(sizes := [max(size, 4) for size in sizes]), channels))
    m, splines = zip(*(_basis(graph, _clip(graph, x, 0, n - 3), axis, n - 3, 3) for axis, n in enumerate(sizes)))
    places = [graph("Mul", each, np.int64(math.prod(sizes[axis + 1 :]))) for axis, each in enumerate(m)]
    place, weight = _outer(graph, "Add", *places), _outer(graph, "Mul", *splines)
    return _weighted(graph, weight, graph("Gather", _floats(coefficients).reshape(-1, channels), place))


def _exterior(graph: _Graph, field: Record, u: str, f: str) -> str:
    """`models.exterior`'s d² = f² + A(x)² - A(p)², at the points outside the box, in units of its longest side."""
    size, balls, clamped = field.frame.extent.max(), unit_balls(field), _clip(graph, u, 0, 1)
    beyond = graph("ReduceL1", graph("Sub", u, clamped), axes=[1], keepdims=0)
    outside = graph("Transpose", graph("NonZero", beyond))
    centres, radii = graph.constant(_floats(balls[:, :3])), graph.constant(_floats(balls[:, 3]))

    def to_anchors(points: str) -> str:
        x = graph("Mul", graph("Gather", points, outside), _floats(field.frame.extent / size))
        lengths = graph("ReduceL2", graph("Sub", x, centres), axes=[2], keepdims=0)
        return graph("ReduceMin", graph("Sub", lengths, radii), axes=[1])

    from_x, from_p = to_anchors(u), to_anchors(clamped)
    on_box = graph("Div", graph("GatherND", f, outside), _floats(size))
    added = graph("Mul", graph("Sub", from_x, from_p), graph("Add", from_x, from_p))
    square = graph("Add", graph("Mul", on_box, graph("Abs", on_box)), added)
    d = graph("Mul", graph("Sign", square), graph("Sqrt", graph("Abs", square)))
    return graph("ScatterND", f, outside, graph("Mul", d, _floats(size)))
