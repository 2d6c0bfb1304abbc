"""A vector of 16 float32 lanes for compiled code, and raw addresses.

LLVM maps it to one AVX-512 register, two of AVX2 or four of NEON, so kernels are vectorised by construction and not at
the optimiser's discretion. Lanes take `+ - * /` with each other and with numbers, `abs`, and `< >` (giving 1 or 0).

A `buffer` is a C-contiguous array, indexed flat, or a pointer. Nothing here checks bounds.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.datamodel import default_manager
from numba.extending import lower_builtin, models, register_model, type_callable

from inr.runtime.compiling import inline

LANES = 16
intrinsic: Any = extending.intrinsic  # Its own annotations know nothing of the dropped first argument.
_INT = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_INT, LANES)
_BUFFER = types.CPointer(types.float32)
_DOUBLES = ir.VectorType(ir.DoubleType(), 4)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _spread(builder: Any, value: Any) -> Any:
    vector = ir.VectorType(value.type, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(vector, value, _INT(0)), vector, _INTS(0))


def _converted(context: Any, builder: Any, value: Any, given: Any, kind: Any) -> Any:
    """A number as lanes or as another number, or an array as a pointer. With no `kind`, the value as it is."""
    if isinstance(kind, types.CPointer):
        if given.dtype != kind.dtype or getattr(given, "layout", "C") != "C":
            raise TypeError(f"this buffer must be C-contiguous {kind.dtype}")
        return context.make_array(given)(context, builder, value).data if isinstance(given, types.Array) else value
    if kind == _lanes and given != _lanes:
        return _spread(builder, context.cast(builder, value, given, types.float32))
    return context.cast(builder, value, given, kind or given)


def lowering(build: Callable[..., Any], *kinds: Any) -> Any:
    """numba's code generator for `build(builder, *values)`, which gets its values converted to these `kinds`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *(_converted(context, builder, *each) for each in zip(values, signature.args, kinds)))

    return generate


def instruction(result: Any, *kinds: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that makes the `build` of a `lowering` a function for compiled code, with a `result` of that type."""
    return lambda build: intrinsic(functools.wraps(build)(lambda _, *given: (result(*given), lowering(build, *kinds))))


_lanewise = instruction(_lanes, _lanes, _lanes, _lanes)
"""For one to three arguments, each lanes or a number."""


def _vector_at(builder: Any, buffer: Any, index: Any, vector: ir.VectorType = _FLOATS) -> Any:
    return builder.bitcast(builder.gep(buffer, [index]), vector.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    """The mask of the first `count` lanes."""
    return builder.icmp_signed("<", _INTS(list(range(LANES))), _spread(builder, count))


@intrinsic
def at(_: Any, buffer: Any, index: Any) -> Any:
    """A pointer to `buffer[index]`."""
    pointer = types.CPointer(buffer.dtype)
    return pointer(buffer, index), lowering(lambda builder, first, n: builder.gep(first, [n]), pointer, types.intp)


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


@instruction(_lanes, _BUFFER, types.intp)
def load(builder: Any, buffer: Any, index: Any) -> Any:
    return builder.load(_vector_at(builder, buffer, index), align=4, typ=_FLOATS)


@instruction(types.none, _BUFFER, types.intp, _lanes)
def store(builder: Any, buffer: Any, index: Any, value: Any) -> None:
    builder.store(value, _vector_at(builder, buffer, index), align=4)


@instruction(types.none, types.CPointer(types.int32), types.intp, _lanes)
def store_words(builder: Any, buffer: Any, index: Any, value: Any) -> None:
    """Whole numbers, to a buffer of int32."""
    builder.store(builder.fptosi(value, _INTS), _vector_at(builder, buffer, index, _INTS), align=4)


@intrinsic(prefer_literal=True)
def shifted(_: Any, value: Any, places: Any) -> Any:
    """Lane i takes lane i + `places`, a constant, or zero."""

    def build(builder: Any, vector: Any) -> Any:
        sources = [i + places.literal_value for i in range(LANES)]
        return builder.shuffle_vector(vector, _FLOATS(0.0), _INTS([i if 0 <= i < LANES else LANES for i in sources]))

    return (_lanes(_lanes, places), lowering(build, _lanes)) if isinstance(places, types.IntegerLiteral) else None


def permutation(sources: Sequence[int]) -> Any:
    """A function of lanes for compiled code, in whose result lane i is lane `sources[i]`."""
    return _lanewise(lambda builder, a: builder.shuffle_vector(a, a, _INTS(list(sources))))


@instruction(_lanes, _BUFFER, types.intp, types.int32)
def _masked_load(builder: Any, buffer: Any, index: Any, count: Any) -> Any:
    address, mask = _vector_at(builder, buffer, index), _first(builder, count)
    return call(builder, "llvm.masked.load.v16f32.p0", _FLOATS, address, _INT(4), mask, _FLOATS(0.0))


@instruction(types.none, _BUFFER, types.intp, _lanes, types.int32)
def _masked_store(builder: Any, buffer: Any, index: Any, value: Any, count: Any) -> None:
    address, mask = _vector_at(builder, buffer, index), _first(builder, count)
    call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), value, address, _INT(4), mask)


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


@_lanewise
def rough_log2(builder: Any, value: Any) -> Any:
    """log2 of positive lanes, exact at powers of two and linear between them."""
    bits = builder.sitofp(builder.bitcast(value, _INTS), _FLOATS)
    return builder.fsub(builder.fmul(bits, _FLOATS(2.0**-23)), _FLOATS(127.0))


@_lanewise
def half_octaves(builder: Any, value: Any) -> Any:
    """For lanes of 1 or more: twice the place of the highest bit, plus the bit after it."""
    return builder.sitofp(builder.sub(builder.lshr(builder.bitcast(value, _INTS), _INTS(22)), _INTS(254)), _FLOATS)


@_lanewise
def power_of_two(builder: Any, value: Any) -> Any:
    """2^k for whole k from -126 to 127."""
    exponent = builder.bitcast(builder.fadd(value, _FLOATS(2.0**23 + 127)), _INTS)  # In the lowest bits.
    return builder.bitcast(builder.shl(exponent, _INTS(23)), _FLOATS)


first_lanes = instruction(_lanes, types.int32)(lambda builder, count: builder.uitofp(_first(builder, count), _FLOATS))
"""Ones in the first `count` lanes and zeros after them."""
splat = _lanewise(lambda builder, a: a)
fma = _lanewise(lambda builder, a, b, c: call(builder, "llvm.fma.v16f32", _FLOATS, a, b, c))
"""`a * b + c`, rounded once."""
floor = _lanewise(lambda builder, a: call(builder, "llvm.floor.v16f32", _FLOATS, a))
sqrt = _lanewise(lambda builder, a: call(builder, "llvm.sqrt.v16f32", _FLOATS, a))
with_sign = _lanewise(lambda builder, a, b: call(builder, "llvm.copysign.v16f32", _FLOATS, a, b))
larger = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def build(builder: Any, value: Any) -> Any:
        for half in (8, 4, 2, 1):
            halves = [ir.VectorType(_INT, half)(list(range(at, at + half))) for at in (0, half)]
            value = combine(builder, *(builder.shuffle_vector(value, value, lanes) for lanes in halves))
        return builder.extract_element(value, _INT(0))

    return instruction(types.float32, _lanes)(build)


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _define(operators: tuple[Any, ...], build: Callable[..., Any], arity: int = 2) -> None:
    """Typing and lowering directly, as `overload` would compile a function for each use."""

    def result(*kinds: Any) -> Any:
        return _lanes if _lanes in kinds and all(isinstance(kind, _Lanes | types.Number) for kind in kinds) else None

    mixes = [(_Lanes,)] if arity == 1 else [(_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)]
    for each in operators:
        type_callable(each)(lambda _: (lambda a: result(a)) if arity == 1 else (lambda a, b: result(a, b)))
        for mix in mixes:
            lower_builtin(each, *mix)(lowering(build, _lanes, _lanes))


_define((operator.add, operator.iadd), lambda builder, a, b: builder.fadd(a, b))
_define((operator.sub, operator.isub), lambda builder, a, b: builder.fsub(a, b))
_define((operator.mul, operator.imul), lambda builder, a, b: builder.fmul(a, b))
_define((operator.truediv,), lambda builder, a, b: builder.fdiv(a, b))
_define((operator.gt,), lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), _FLOATS))
_define((operator.lt,), lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("<", a, b), _FLOATS))
_define((abs,), lambda builder, a: call(builder, "llvm.fabs.v16f32", _FLOATS, a), arity=1)


@intrinsic
def pointer_to(_: Any, address: Any, like: Any) -> Any:
    """A pointer to elements of the array `like`'s type. The caller keeps the memory alive."""
    kind, pointer = types.CPointer(like.dtype), default_manager[like.dtype].get_data_type().as_pointer()
    return kind(types.int64, like), lowering(lambda builder, value: builder.inttoptr(value, pointer), None)


@instruction(types.none, None)
def prefetch(builder: Any, pointer: Any) -> None:
    """Start to read a cache line. Any address is allowed."""
    how = _INT(0), _INT(3), _INT(1)  # To read, into every cache, as data.
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, cgutils.voidptr_t), *how)


@intrinsic
def add_four(_: Any, sums: Any, pointer: Any, weight: Any) -> Any:
    """`sums + weight * pointer[:4]`, for a tuple of four float64 sums, as one vector operation."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(pointer.dtype), 4)
        row = builder.load(builder.bitcast(arguments[1], stored.as_pointer()), align=4, typ=stored)
        before = weights = ir.Constant(_DOUBLES, None)
        for n in range(4):
            before = builder.insert_element(before, builder.extract_value(arguments[0], n), _INT(n))
            weights = builder.insert_element(weights, arguments[2], _INT(n))
        after = builder.fadd(before, builder.fmul(weights, row if stored == _DOUBLES else builder.fpext(row, _DOUBLES)))
        return context.make_tuple(builder, sums, [builder.extract_element(after, _INT(n)) for n in range(4)])

    return sums(sums, pointer, types.float64), generate
