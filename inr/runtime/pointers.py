"""Raw addresses in compiled code, for data that lies in many separate arrays. Nothing here checks bounds."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import default_manager

from inr.runtime.lanes import call, instruction, intrinsic, lowering

_INT = ir.IntType(32)
_DOUBLES = ir.VectorType(ir.DoubleType(), 4)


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
