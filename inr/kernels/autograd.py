"""Chooses the kernel of a level or a `Network`, and makes compiled ones differentiable.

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

from inr.kernels import cpu, cpu_network, reference
from inr.kernels.internals import is_transformed, once, openmp_library, untraced
from inr.kernels.orders import Orders, differentiated
from inr.runtime import threads
from inr.splines.lattice import Lattice
from inr.splines.network import Layout, Network, parse

_MAX_COMPILED_DIMS = 16
_MAX_UNROLLED = 1600
"""For K derivatives in D dimensions, Triton's backward kernel unrolls about K D (D + 3) products. This many take about
10 s to compile, and the time grows faster than their number."""

# Defined through `Library`, as `torch.library.custom_op` would import the compiler at the first call.
_LIBRARY = torch.library.Library("inr", "DEF")
_ARGUMENTS = "str layout, Tensor? starts, Tensor coefficients, Tensor? weights, Tensor points, int[] orders"
_TAGS = [torch.Tag.pt2_compliant_tag]
# The second result of `evaluate` is what a network's adjoint need not compute again, if it `keeps` that.
_LIBRARY.define(f"evaluate({_ARGUMENTS}, bool keeps) -> (Tensor, Tensor)", tags=_TAGS)
_LIBRARY.define(f"adjoint({_ARGUMENTS}, Tensor cotangent, Tensor kept) -> (Tensor, Tensor)", tags=_TAGS)
_evaluate, _adjoint = torch.ops.inr.evaluate.default, torch.ops.inr.adjoint.default
_text_of = once(lambda *fields: Network(*fields).text)
"""It takes plain tuples, as torch.compile loses the fields of named ones."""


def evaluate(
    layout: Layout, starts: Tensor | None, coefficients: Tensor, weights: Tensor | None, points: Tensor, orders: Orders
) -> Tensor:
    """The reference's result, by a compiled kernel where there is one for the device and dtype.

    For a network, `coefficients` are its parameters and `weights` its addend or its table.
    """
    if not is_compiled(layout, coefficients, weights, points, orders):
        return _by_reference(layout, starts, coefficients, weights, points, orders)
    text = layout.text if isinstance(layout, Lattice) else _text_of(*layout)
    keeps = torch.is_grad_enabled() and coefficients.requires_grad
    return _evaluate(text, starts, coefficients, weights, points, [n for order in orders for n in order], keeps)[0]


def _by_reference(layout: Layout, starts: Any, coefficients: Tensor, weights: Any, *where: Any) -> Tensor:
    if isinstance(layout, Network):
        return reference.network(layout, coefficients, weights, *where)
    return reference.evaluate(layout, starts, coefficients, weights, *where)


def is_compiled(layout: Layout, coefficients: Tensor, weights: Tensor | None, points: Tensor, orders: Orders) -> bool:
    """Points may be float64, as float32 cannot place them finely enough on a long axis. The result is float32.

    On a GPU, a network must be an encoding's levels alone, and hashed levels have no kernel.
    """
    unrolled = len(orders) * layout.dims * (layout.dims + 3)
    has_gpu_kernel = unrolled <= _MAX_UNROLLED and not (isinstance(layout, Network) and layout.hashed)
    return (
        points.device == coefficients.device
        and (points.is_cpu or (has_gpu_kernel and suits_triton(coefficients)))
        and points.dtype in (torch.float32, torch.float64)
        and coefficients.dtype == torch.float32
        and (weights is None or weights.dtype == torch.float32)
        and layout.dims <= _MAX_COMPILED_DIMS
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


def _nested(orders: list[int], dims: int) -> Orders:
    return tuple(tuple(orders[at : at + dims]) for at in range(0, len(orders), dims))


def _on_cpu(name: str, layout: Layout, *arguments: Any) -> Any:
    arrays = [each.detach().numpy() if isinstance(each, Tensor) else each for each in arguments]
    with threads.borrowing(openmp_library(), torch.get_num_threads()):
        results = _on_arrays(name, layout, *arrays)
    return tuple(torch.empty(0, 0, device="cpu") if each is None else torch.from_numpy(each) for each in results)


def _on_arrays(name: str, layout: Layout, *arguments: Any) -> tuple[Any, Any]:
    if isinstance(layout, Lattice):
        result = getattr(cpu, name)(layout, *arguments[:-1])
        return (result, None) if name == "evaluate" else result
    _, parameters, addend, points, orders, *others = arguments
    kernel = cpu_network.Fused(layout, parameters)
    if name == "adjoint":
        return kernel.adjoint(addend, points, orders, *others)
    kept = cpu.aligned(*cpu_network.kept_shape(layout, len(points), len(orders)) if others[0] else (0, 0))
    return kernel.evaluate(addend, points, orders, kept), kept if others[0] else None


def _on_cuda(name: str, layout: Layout, *arguments: Any) -> Any:
    from inr.kernels import gpu

    result = getattr(gpu, name)(layout, *arguments[:-1])
    return (result, result.new_empty(0, 0)) if name == "evaluate" else result


@untraced
def _run(name: str, text: str, *arguments: Any) -> Any:
    """torch.compile follows a function's calls even where it gives up on the function, and would reach numba."""
    layout = parse(text)
    dense: list[Any] = [each.contiguous() if isinstance(each, Tensor) else each for each in arguments]
    starts, coefficients, weights, points, orders, *others = dense
    backend = _on_cuda if points.is_cuda else _on_cpu
    return backend(name, layout, starts, coefficients, weights, points, _nested(orders, layout.dims), *others)


def _evaluate_fake(
    text: str, _: Any, coefficients: Tensor, weights: Tensor | None, points: Tensor, orders: list[int], keeps: bool
) -> tuple[Tensor, Tensor]:
    layout, shape, kept = parse(text), (points.shape[0], len(orders) // points.shape[1]), (0, 0)
    if isinstance(layout, Lattice):
        width = coefficients.shape[1] if weights is None else weights.shape[0]
    else:
        width, kept = layout.width, cpu_network.kept_shape(layout, *shape) if keeps and points.is_cpu else kept
    return coefficients.new_empty(*shape, width), coefficients.new_empty(kept)


def _adjoint_fake(text: str, _: Any, coefficients: Tensor, weights: Tensor | None, *__: Any) -> tuple[Tensor, Tensor]:
    shape = (0, 0) if weights is None else weights.shape
    return coefficients.new_empty(coefficients.shape), coefficients.new_empty(shape)


def _remember_evaluate(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    _remember(ctx, (*inputs[:6], output[1]), output)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.text, *tensors, ctx.orders = inputs[:6]
    ctx.save_for_backward(*tensors, inputs[6])


def _evaluate_backward(ctx: Any, cotangent: Tensor | None, _: Any) -> tuple[Tensor | None, ...]:
    starts, coefficients, weights, points, kept = ctx.saved_tensors
    to_coefficients = to_weights = to_points = None
    if cotangent is not None and any(ctx.needs_input_grad[2:4]):
        arguments = starts, coefficients, weights, points, ctx.orders, cotangent, kept
        to_coefficients, to_weights = _adjoint(ctx.text, *arguments)
    if cotangent is not None and ctx.needs_input_grad[4]:
        higher = differentiated(_nested(ctx.orders, points.shape[1]))
        distinct = tuple(dict.fromkeys(higher))
        gradients = evaluate(parse(ctx.text), starts, coefficients, weights, points, distinct)
        if distinct != higher:
            each = gradients.unbind(1)
            gradients = torch.stack([each[distinct.index(order)] for order in higher], 1)
        to_points = (gradients.unflatten(1, (-1, points.shape[1])) * cotangent[:, :, None]).sum((1, 3))
    return None, None, to_coefficients, None if weights is None else to_weights, to_points, None, None


def _adjoint_backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
    """Second derivatives with respect to the coefficients are rare, so the reference supplies them."""
    starts, coefficients, weights, points, cotangent = ctx.saved_tensors
    layout, orders = parse(ctx.text), _nested(ctx.orders, points.shape[1])
    learned = (coefficients,) if weights is None else (coefficients, weights)

    def adjoint(learned: tuple[Tensor, ...], points: Tensor, cotangent: Tensor) -> tuple[Tensor, ...]:
        def evaluate(coefficients: Tensor, weights: Tensor | None = None) -> Tensor:
            return _by_reference(layout, starts, coefficients, weights, points, orders)

        return torch.func.vjp(evaluate, *learned)[1](cotangent)

    pull_back = torch.func.vjp(adjoint, learned, points, cotangent)[1]
    to_learned, to_points, to_cotangent = pull_back(cotangents[: len(learned)])
    return None, None, *(*to_learned, None)[:2], to_points, None, to_cotangent, None


for _name, _device in itertools.product(("evaluate", "adjoint"), ("CPU", "CUDA")):
    _LIBRARY.impl(_name, functools.partial(_run, _name), _device)
torch.library.register_fake(_evaluate, _evaluate_fake, lib=_LIBRARY)
torch.library.register_fake(_adjoint, _adjoint_fake, lib=_LIBRARY)
torch.library.register_autograd(_evaluate, _evaluate_backward, setup_context=_remember_evaluate, lib=_LIBRARY)
torch.library.register_autograd(_adjoint, _adjoint_backward, setup_context=_remember, lib=_LIBRARY)
