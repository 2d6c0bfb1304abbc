"""Chooses a level's kernel, and makes the compiled ones differentiable to any order.

The derivative of a kernel's result with respect to the points is the same kernel at higher orders, so eikonal and PDE
losses run on compiled code throughout.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from inr.kernels import cpu, reference
from inr.kernels.orders import Orders, differentiated
from inr.splines.lattice import Lattice

_MAX_COMPILED_DIMS = 16


def evaluate(
    lattice: Lattice, starts: Tensor, coefficients: Tensor, weights: Tensor | None, points: Tensor, orders: Orders
) -> Tensor:
    """`reference.evaluate`, by a compiled kernel where there is one for the device and dtype."""
    compiled = (
        points.device.type == coefficients.device.type == "cpu"
        and points.dtype == coefficients.dtype == torch.float32
        and (weights is None or weights.dtype == torch.float32)
        and lattice.dims <= _MAX_COMPILED_DIMS
        # The transforms of torch.func, and forward-mode autograd, need to see every operation.
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad._current_level < 0
    )
    if not compiled:
        return reference.evaluate(lattice, starts, coefficients, weights, points, orders)
    return _evaluate(lattice.text, starts, coefficients, weights, points, [n for order in orders for n in order])


def _nested(orders: list[int], dims: int) -> Orders:
    return tuple(tuple(orders[at : at + dims]) for at in range(0, len(orders), dims))


def _arrays(*tensors: Tensor | None) -> list[Any]:
    return [None if tensor is None else tensor.detach().contiguous().numpy() for tensor in tensors]


@torch.library.custom_op("inr::evaluate", mutates_args=(), device_types="cpu")
def _evaluate(
    lattice: str, starts: Tensor, coefficients: Tensor, weights: Tensor | None, points: Tensor, orders: list[int]
) -> Tensor:
    a, b, c, d = _arrays(starts, coefficients, weights, points)
    return torch.from_numpy(cpu.evaluate(Lattice.parse(lattice), a, b, c, d, _nested(orders, points.shape[1])))


@torch.library.custom_op("inr::adjoint", mutates_args=(), device_types="cpu")
def _adjoint(
    lattice: str,
    starts: Tensor,
    coefficients: Tensor,
    weights: Tensor | None,
    points: Tensor,
    orders: list[int],
    cotangent: Tensor,
) -> tuple[Tensor, Tensor]:
    a, b, c, d, e = _arrays(starts, coefficients, weights, points, cotangent)
    to_coefficients, to_weights = cpu.adjoint(Lattice.parse(lattice), a, b, c, d, _nested(orders, points.shape[1]), e)
    return torch.from_numpy(to_coefficients), torch.from_numpy(to_weights)


@_evaluate.register_fake
def _(
    lattice: str, starts: Tensor, coefficients: Tensor, weights: Tensor | None, points: Tensor, orders: Any
) -> Tensor:
    width = coefficients.shape[1] if weights is None else weights.shape[0]
    return points.new_empty(points.shape[0], len(orders) // points.shape[1], width)


@_adjoint.register_fake
def _(lattice: str, starts: Tensor, coefficients: Tensor, weights: Tensor | None, *_: Any) -> tuple[Tensor, Tensor]:
    return coefficients.new_empty(coefficients.shape), coefficients.new_empty(
        (0, 0) if weights is None else weights.shape
    )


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
        higher = [n for order in differentiated(_nested(ctx.orders, dims)) for n in order]
        slopes = _evaluate(ctx.lattice, starts, coefficients, weights, points, higher).unflatten(1, (-1, dims))
        to_points = (slopes * cotangent[:, :, None]).sum((1, 3))
    return None, None, to_coefficients, None if weights is None else to_weights, to_points, None


def _adjoint_backward(ctx: Any, *pulls: Tensor) -> tuple[Tensor | None, ...]:
    """Second derivatives with respect to the coefficients are rare, so the reference supplies them."""
    starts, coefficients, weights, points, cotangent = ctx.saved_tensors
    lattice, orders = Lattice.parse(ctx.lattice), _nested(ctx.orders, points.shape[1])
    learned = (coefficients,) if weights is None else (coefficients, weights)

    def adjoint(learned: tuple[Tensor, ...], points: Tensor, cotangent: Tensor) -> tuple[Tensor, ...]:
        def evaluate(coefficients: Tensor, weights: Tensor | None = None) -> Tensor:
            return reference.evaluate(lattice, starts, coefficients, weights, points, orders)

        return torch.func.vjp(evaluate, *learned)[1](cotangent)

    to_learned, to_points, to_cotangent = torch.func.vjp(adjoint, learned, points, cotangent)[1](pulls[: len(learned)])
    return None, None, *(*to_learned, None)[:2], to_points, None, to_cotangent


_evaluate.register_autograd(_evaluate_backward, setup_context=_remember)
_adjoint.register_autograd(_adjoint_backward, setup_context=_remember)
