"""Chooses a level's kernel, and makes the compiled ones differentiable to any order.

The derivative of a kernel's result with respect to the points is the same kernel at higher orders, so eikonal and PDE
losses run on compiled code throughout.
"""

from __future__ import annotations

import functools
import importlib.util
import itertools
import sys
import warnings
from typing import Any

import torch
from torch import Tensor

from inr.kernels import cpu, reference
from inr.kernels.internals import is_transformed, once, openmp_library, untraced
from inr.kernels.orders import Orders, differentiated
from inr.runtime import threads
from inr.splines.lattice import Lattice

_MAX_COMPILED_DIMS = 16
_MAX_UNROLLED = 1600
"""For K derivatives in D dimensions, Triton's backward kernel unrolls about K D (D + 3) products. This many take about
10 s to compile, and the time grows faster than their number."""

# Defined through `Library`, as `torch.library.custom_op` would import the compiler at the first call.
_LIBRARY = torch.library.Library("inr", "DEF")
_ARGUMENTS = "str lattice, Tensor starts, Tensor coefficients, Tensor? weights, Tensor points, int[] orders"
_LIBRARY.define(f"evaluate({_ARGUMENTS}) -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
_LIBRARY.define(f"adjoint({_ARGUMENTS}, Tensor cotangent) -> (Tensor, Tensor)", tags=[torch.Tag.pt2_compliant_tag])
_evaluate, _adjoint = torch.ops.inr.evaluate.default, torch.ops.inr.adjoint.default


def evaluate(
    lattice: Lattice, starts: Tensor, coefficients: Tensor, weights: Tensor | None, points: Tensor, orders: Orders
) -> Tensor:
    """`reference.evaluate`, by a compiled kernel where there is one for the device and dtype."""
    if not is_compiled(lattice, starts, coefficients, weights, points, orders):
        return reference.evaluate(lattice, starts, coefficients, weights, points, orders)
    return _evaluate(lattice.text, starts, coefficients, weights, points, _flat(orders))


def is_compiled(
    lattice: Lattice, starts: Tensor, coefficients: Tensor, weights: Tensor | None, points: Tensor, orders: Orders
) -> bool:
    """Points may be float64, as float32 cannot place them finely enough on a long axis. The result is float32."""
    unrolled = len(orders) * lattice.dims * (lattice.dims + 3)
    return (
        points.device == coefficients.device
        and (points.is_cpu or (unrolled <= _MAX_UNROLLED and suits_triton(coefficients)))
        and points.dtype in (torch.float32, torch.float64)
        and coefficients.dtype == torch.float32
        and (weights is None or weights.dtype == torch.float32)
        and lattice.dims <= _MAX_COMPILED_DIMS
        and not is_transformed()
        and not torch.jit.is_tracing()  # So that a traced model runs without this package.
        and not ("torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export())  # ONNX has no operation of ours.
    )


def suits_triton(coefficients: Tensor) -> bool:
    """Its kernels index the coefficients in 32 bits, and add gradients up in no fixed order."""
    usable = coefficients.is_cuda and coefficients.numel() < 2**31 and not torch.are_deterministic_algorithms_enabled()
    return usable and _has_triton(coefficients.device)


@once
def _has_triton(device: torch.device) -> bool:
    """Triton wants compute capability 8, and a C compiler to build its launchers."""
    if importlib.util.find_spec("triton") is None or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        importlib.import_module("triton").runtime.driver.active.get_current_target()
    except Exception as error:
        warnings.warn(f"Triton does not start, so splines take the slower plain torch path: {error}", stacklevel=2)
        return False
    return True


def _flat(orders: Orders) -> list[int]:
    return [n for order in orders for n in order]


def _nested(orders: list[int], dims: int) -> Orders:
    return tuple(tuple(orders[at : at + dims]) for at in range(0, len(orders), dims))


def _on_cpu(name: str, lattice: Lattice, *arguments: Any) -> Any:
    arrays = [each.detach().numpy() if isinstance(each, Tensor) else each for each in arguments]
    with threads.borrowing(openmp_library(), torch.get_num_threads()):
        result = getattr(cpu, name)(lattice, *arrays)
    return tuple(map(torch.from_numpy, result)) if isinstance(result, tuple) else torch.from_numpy(result)


def _on_cuda(name: str, lattice: Lattice, *arguments: Any) -> Any:
    from inr.kernels import gpu

    return getattr(gpu, name)(lattice, *arguments)


@untraced
def _run(name: str, text: str, *arguments: Any) -> Any:
    """torch.compile follows a function's calls even where it gives up on the function, and would reach numba."""
    lattice = Lattice.parse(text)
    dense: list[Any] = [each.contiguous() if isinstance(each, Tensor) else each for each in arguments[:5]]
    starts, coefficients, weights, points, orders = dense
    cotangent = [each.contiguous() if points.is_cuda else each for each in arguments[5:]]
    backend = _on_cuda if points.is_cuda else _on_cpu
    return backend(name, lattice, starts, coefficients, weights, points, _nested(orders, lattice.dims), *cotangent)


def _evaluate_fake(
    lattice: str, starts: Tensor, coefficients: Tensor, weights: Tensor | None, points: Tensor, orders: list[int]
) -> Tensor:
    width = coefficients.shape[1] if weights is None else weights.shape[0]
    return coefficients.new_empty(points.shape[0], len(orders) // points.shape[1], width)


def _adjoint_fake(
    lattice: str, starts: Tensor, coefficients: Tensor, weights: Tensor | None, *_: Any
) -> tuple[Tensor, Tensor]:
    shape = (0, 0) if weights is None else weights.shape
    return coefficients.new_empty(coefficients.shape), coefficients.new_empty(shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.lattice, *tensors, ctx.orders = inputs[:6]
    ctx.save_for_backward(*tensors, *inputs[6:])


def _evaluate_backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
    starts, coefficients, weights, points = ctx.saved_tensors
    to_coefficients = to_weights = to_points = None
    if ctx.needs_input_grad[2] or ctx.needs_input_grad[3]:
        to_coefficients, to_weights = _adjoint(
            ctx.lattice, starts, coefficients, weights, points, ctx.orders, cotangent
        )
    if ctx.needs_input_grad[4]:
        dims = points.shape[1]
        higher = differentiated(_nested(ctx.orders, dims))
        distinct = tuple(dict.fromkeys(higher))
        gradients = evaluate(Lattice.parse(ctx.lattice), starts, coefficients, weights, points, distinct)
        if distinct != higher:
            each = gradients.unbind(1)
            gradients = torch.stack([each[distinct.index(order)] for order in higher], 1)
        to_points = (gradients.unflatten(1, (-1, dims)) * cotangent[:, :, None]).sum((1, 3))
    return None, None, to_coefficients, None if weights is None else to_weights, to_points, None


def _adjoint_backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
    """Second derivatives with respect to the coefficients are rare, so the reference supplies them."""
    starts, coefficients, weights, points, cotangent = ctx.saved_tensors
    lattice, orders = Lattice.parse(ctx.lattice), _nested(ctx.orders, points.shape[1])
    learned = (coefficients,) if weights is None else (coefficients, weights)

    def adjoint(learned: tuple[Tensor, ...], points: Tensor, cotangent: Tensor) -> tuple[Tensor, ...]:
        def evaluate(coefficients: Tensor, weights: Tensor | None = None) -> Tensor:
            return reference.evaluate(lattice, starts, coefficients, weights, points, orders)

        return torch.func.vjp(evaluate, *learned)[1](cotangent)

    to_learned, to_points, to_cotangent = torch.func.vjp(adjoint, learned, points, cotangent)[1](
        cotangents[: len(learned)]
    )
    return None, None, *(*to_learned, None)[:2], to_points, None, to_cotangent


for _name, _device in itertools.product(("evaluate", "adjoint"), ("CPU", "CUDA")):
    _LIBRARY.impl(_name, functools.partial(_run, _name), _device)
torch.library.register_fake(_evaluate, _evaluate_fake, lib=_LIBRARY)
torch.library.register_fake(_adjoint, _adjoint_fake, lib=_LIBRARY)
torch.library.register_autograd(_evaluate, _evaluate_backward, setup_context=_remember, lib=_LIBRARY)
torch.library.register_autograd(_adjoint, _adjoint_backward, setup_context=_remember, lib=_LIBRARY)
