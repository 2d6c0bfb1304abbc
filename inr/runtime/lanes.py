"""A vector of 16 float32 lanes for compiled code.

LLVM maps it to one AVX-512 register, two of AVX2 or four of NEON, so kernels are vectorised by construction and not at
the optimiser's discretion. Lanes take `+ - * /` with each other and with numbers, `abs`, and `< >` (giving 1 or 0).

A `buffer` is a C-contiguous array, indexed flat, or a pointer. Nothing here checks bounds.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from inr.runtime.compiling import inline

LANES = 16
intrinsic: Any = extending.intrinsic  # Its own annotations know nothing of the dropped first argument.
_INT = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_INT, LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _constant(vector: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(vector, [value] * LANES)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _spread(builder: Any, value: Any) -> Any:
    vector = ir.Constant(ir.VectorType(value.type, LANES), None)
    return builder.shuffle_vector(builder.insert_element(vector, value, _INT(0)), vector, _constant(_INTS, 0))


def _as_lanes(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [
        value if kind == _lanes else _spread(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(kinds, values)
    ]


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Where `buffer[index]`, the first two arguments, lies."""
    kind, buffer = signature.args[0], arguments[0]
    if isinstance(kind, types.Array):
        if kind.layout != "C":
            raise TypeError("a buffer must be C-contiguous")
        buffer = context.make_array(kind)(context, builder, buffer).data
    return builder.gep(buffer, [context.cast(builder, arguments[1], signature.args[1], types.intp)])


def _vector_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    if signature.args[0].dtype != types.float32:
        raise TypeError("lanes are loaded from and stored to float32")
    return builder.bitcast(_address(context, builder, signature, arguments), _FLOATS.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    """The mask of the first `count` lanes."""
    return builder.icmp_signed(
        "<", ir.Constant(_INTS, list(range(LANES))), _spread(builder, builder.trunc(count, _INT))
    )


@intrinsic
def at(_: Any, buffer: Any, index: Any) -> Any:
    """A pointer to `buffer[index]`."""
    return types.CPointer(buffer.dtype)(buffer, index), _address


def _stack(element: Any) -> Any:
    @intrinsic(prefer_literal=True)
    def allocate(_: Any, size: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            with builder.goto_entry_block():
                memory = builder.alloca(context.get_data_type(element), size=size.literal_value)
                memory.align = 64
            return memory

        return (types.CPointer(element)(size), generate) if isinstance(size, types.IntegerLiteral) else None

    return allocate


stack_floats = _stack(types.float32)
"""`stack_floats(SIZE)`: uninitialised scratch that lasts until the caller returns. SIZE is a compile-time constant."""
stack_ints = _stack(types.int64)
stack_words = _stack(types.int32)


@intrinsic
def load(_: Any, buffer: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_vector_address(context, builder, signature, arguments), align=4, typ=_FLOATS)

    return _lanes(buffer, index), generate


@intrinsic
def store(_: Any, buffer: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _vector_address(context, builder, signature, arguments), align=4)

    return types.none(buffer, index, _lanes), generate


@intrinsic
def store_words(_: Any, buffer: Any, index: Any, value: Any) -> Any:
    """Whole numbers, to a buffer of int32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), _INTS.as_pointer())
        builder.store(builder.fptosi(arguments[2], _INTS), address, align=4)

    return (types.none(buffer, index, _lanes), generate) if buffer.dtype == types.int32 else None


@intrinsic(prefer_literal=True)
def shifted(_: Any, value: Any, places: Any) -> Any:
    """Lane i takes lane i + `places`, a constant, or zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sources = [i + places.literal_value for i in range(LANES)]
        mask = ir.Constant(_INTS, [i if 0 <= i < LANES else LANES for i in sources])
        return builder.shuffle_vector(arguments[0], _constant(_FLOATS, 0.0), mask)

    return (_lanes(_lanes, places), generate) if isinstance(places, types.IntegerLiteral) else None


def permutation(sources: Sequence[int]) -> Any:
    """A function of lanes for compiled code, in whose result lane i is lane `sources[i]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.shuffle_vector(arguments[0], arguments[0], ir.Constant(_INTS, list(sources)))

    return intrinsic(lambda _, value: (_lanes(_lanes), generate))


@intrinsic
def _masked_load(_: Any, buffer: Any, index: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, mask = _vector_address(context, builder, signature, arguments), _first(builder, arguments[2])
        return _call(builder, "llvm.masked.load.v16f32.p0", _FLOATS, address, _INT(4), mask, _constant(_FLOATS, 0.0))

    return _lanes(buffer, index, types.int64), generate


@intrinsic
def _masked_store(_: Any, buffer: Any, index: Any, value: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, mask = _vector_address(context, builder, signature, arguments), _first(builder, arguments[3])
        _call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), arguments[2], address, _INT(4), mask)

    return types.none(buffer, index, _lanes, types.int64), generate


@inline
def load_some(buffer: Any, index: int, count: int) -> Any:
    """The first `count` lanes, and zeros after them. Memory past them is not touched."""
    return load(buffer, index) if count >= LANES else _masked_load(buffer, index, count)


@inline
def store_some(buffer: Any, index: int, value: Any, count: int) -> None:
    if count >= LANES:
        store(buffer, index, value)
    else:
        _masked_store(buffer, index, value, count)


@intrinsic
def first_lanes(_: Any, count: Any) -> Any:
    """Ones in the first `count` lanes and zeros after them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.uitofp(_first(builder, arguments[0]), _FLOATS)

    return _lanes(types.int64), generate


def _lanewise(build: Callable[..., Any]) -> Any:
    """An intrinsic of one to three arguments, lanes or numbers, from `build(builder, *vectors)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return build(builder, *_as_lanes(context, builder, signature.args, arguments))

    typers: list[Callable[..., Any]] = [
        lambda _, a: (_lanes(a), generate),
        lambda _, a, b: (_lanes(a, b), generate),
        lambda _, a, b, c: (_lanes(a, b, c), generate),
    ]
    return intrinsic(typers[build.__code__.co_argcount - 2])


def _rough_log2(builder: Any, value: Any) -> Any:
    bits = builder.sitofp(builder.bitcast(value, _INTS), _FLOATS)
    return builder.fsub(builder.fmul(bits, _constant(_FLOATS, 2.0**-23)), _constant(_FLOATS, 127.0))


def _exponent_bits(builder: Any, value: Any) -> Any:
    top = builder.lshr(builder.bitcast(value, _INTS), _constant(_INTS, 22))
    return builder.sitofp(builder.sub(top, _constant(_INTS, 254)), _FLOATS)


def _power_of_two(builder: Any, value: Any) -> Any:
    exponent = builder.bitcast(builder.fadd(value, _constant(_FLOATS, 2.0**23 + 127)), _INTS)  # In the lowest bits.
    return builder.bitcast(builder.shl(exponent, _constant(_INTS, 23)), _FLOATS)


power_of_two = _lanewise(_power_of_two)
"""2^k for whole k from -126 to 127."""
half_octaves = _lanewise(_exponent_bits)
"""For lanes of 1 or more: twice the place of the highest bit, plus the bit after it."""
splat = _lanewise(lambda builder, a: a)
fma = _lanewise(lambda builder, a, b, c: _call(builder, "llvm.fma.v16f32", _FLOATS, a, b, c))
"""`a * b + c`, rounded once."""
floor = _lanewise(lambda builder, a: _call(builder, "llvm.floor.v16f32", _FLOATS, a))
sqrt = _lanewise(lambda builder, a: _call(builder, "llvm.sqrt.v16f32", _FLOATS, a))
with_sign = _lanewise(lambda builder, a, b: _call(builder, "llvm.copysign.v16f32", _FLOATS, a, b))
larger = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
rough_log2 = _lanewise(_rough_log2)
"""log2 of positive lanes, exact at powers of two and linear between them."""


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        for half in (8, 4, 2, 1):
            halves = [ir.Constant(ir.VectorType(_INT, half), list(range(at, at + half))) for at in (0, half)]
            value = combine(builder, *(builder.shuffle_vector(value, value, lanes) for lanes in halves))
        return builder.extract_element(value, _INT(0))

    return intrinsic(lambda _, value: (types.float32(_lanes), generate))


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _define(operators: tuple[Any, ...], build: Callable[..., Any], arity: int = 2) -> None:
    """Typing and lowering directly, as `overload` would compile a function for each use."""

    def result(*kinds: Any) -> Any:
        numeric = all(isinstance(kind, (_Lanes, types.Number)) for kind in kinds)
        return _lanes if numeric and _lanes in kinds else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return build(builder, *_as_lanes(context, builder, signature.args, arguments))

    mixes = [(_Lanes,)] if arity == 1 else [(_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)]
    for each in operators:
        type_callable(each)(lambda _: (lambda a: result(a)) if arity == 1 else (lambda a, b: result(a, b)))
        for mix in mixes:
            lower_builtin(each, *mix)(generate)


_define((operator.add, operator.iadd), lambda builder, a, b: builder.fadd(a, b))
_define((operator.sub, operator.isub), lambda builder, a, b: builder.fsub(a, b))
_define((operator.mul, operator.imul), lambda builder, a, b: builder.fmul(a, b))
_define((operator.truediv,), lambda builder, a, b: builder.fdiv(a, b))
_define((operator.gt,), lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), _FLOATS))
_define((operator.lt,), lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("<", a, b), _FLOATS))
_define((abs,), lambda builder, a: _call(builder, "llvm.fabs.v16f32", _FLOATS, a), arity=1)
