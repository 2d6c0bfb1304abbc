"""The optimisers, Adam and SOAP, and the schedule of the learning rate."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.nn.amplitudes import to_amplitudes, to_coefficients
from inr.nn.network import SplineNetwork
from inr.splines.lattice import Lattice
from inr.training.start import global_layer

Optimiser = Callable[[nn.Module, float], torch.optim.Optimizer]
"""(model, lr) -> its optimiser"""
ADAM: dict[str, Any] = {"betas": (0.9, 0.99), "eps": 1e-15, "fused": True}
"""Instant-NGP's settings. A coefficient that few samples reach has a tiny gradient, which a usual eps would swamp."""
_MOST_ROTATED = 128, 512
"""More rows or columns than these are left as they are: rotating them would cost more than it saves."""
_REFRESH = 20
_Block = dict[str, Any]
FACTOR_LR = 0.12
_ERROR = 0.03
"""The usual one, after a closed-form start."""


def adam(model: nn.Module, lr: float) -> torch.optim.Optimizer:
    """Adam, on the groups that the model asks for if it has a `parameter_groups(lr)`."""
    own = getattr(model, "parameter_groups", None)
    return torch.optim.Adam(own(lr) if callable(own) else model.parameters(), lr, **ADAM)


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up, times a decay to zero at the last step."""

    decay: Literal["cosine", "linear"] = "cosine"
    warm_up: float = 0.02
    """Its share of the steps."""
    first: float | None = None
    """The share of the highest rate at the first step; by default that of one step of the warm-up."""

    def __call__(self, step: int, steps: float) -> float:
        """The share of the highest rate. `steps` is infinite if the Trainer does not know them."""
        if not math.isfinite(steps):
            return 1
        length, progress = self.warm_up * steps, min(step / steps, 1)
        rise = (step + 1) / length if self.first is None else self.first + step / length
        return min(rise, 1) * ((1 + math.cos(math.pi * progress)) / 2 if self.decay == "cosine" else 1 - progress)


class Soap(torch.optim.Optimizer):
    """SOAP (Vyas et al., 2024): Adam in the eigenbasis of each matrix's gradient covariances.

    Terms of a layer are far from orthogonal, so their gradients are strongly correlated, which Adam alone cannot undo.

    A group's `blocks` cuts each of its matrices into consecutive rows: (how many, their share of the rate).

    A group with a `lattice`, as text, holds a layer's amplitudes. They take the step that its coefficients would.
    """

    def __init__(self, params: Iterable[Any], lr: float, betas: tuple[float, float] = (0.9, 0.99)) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "blocks": None, "lattice": None})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            for parameter in (each for each in group["params"] if each.grad is not None):
                if text := group.get("lattice"):
                    lattice, change = Lattice.parse(text), torch.zeros_like(parameter)
                    gradient = to_coefficients(parameter.grad, lattice, is_gradient=True)
                    self._descend(group, self.state[parameter], change, gradient)
                    parameter += to_amplitudes(change, lattice)
                else:
                    self._descend(group, self.state[parameter], parameter, parameter.grad)
        return loss

    def _descend(self, group: dict[str, Any], state: dict[str, Any], values: Tensor, gradient: Tensor) -> None:
        rows, shares = zip(*group["blocks"] or [(len(values), 1.0)])
        matrices, gradients = (each.view(len(each), -1).split(rows) for each in (values, gradient))
        if not state:
            state.update(step=0, blocks=[_new_block(each) for each in matrices])
        state["step"] += 1
        for block, matrix, own, share in zip(state["blocks"], matrices, gradients, shares):
            _update(block, matrix, own, state["step"], share * group["lr"], *group["betas"])

    def resize(self, group: dict[str, Any], parameter: Tensor, lattice: Lattice) -> None:
        """Follow a layer's factors to a new lattice. What is known of their columns stays."""
        sides = lattice.sides
        group["lattice"] = group.get("lattice") and lattice.text
        if group["blocks"]:
            group["blocks"] = [(side, share) for side, (_, share) in zip(sides, group["blocks"], strict=True)]
        blocks = self.state[parameter].get("blocks", [])
        for block, matrix in zip(blocks, parameter.split(list(sides)) if group["blocks"] else [parameter]):
            new = _new_block(matrix)
            new["square"] += block["square"].mean(0)
            new["covariances"][1], new["bases"][1] = block["covariances"][1], block["bases"][1]
            block.update(new)


def _new_block(matrix: Tensor) -> _Block:
    covariances = [matrix.new_zeros(n, n) if 1 < n <= most else None for n, most in zip(matrix.shape, _MOST_ROTATED)]
    moments = {name: torch.zeros_like(matrix) for name in ("mean", "square")}
    return {**moments, "covariances": covariances, "bases": [None, None]}


def _update(block: _Block, values: Tensor, gradient: Tensor, step: int, lr: float, b1: float, b2: float) -> None:
    if step % 4 == 1 or step < _REFRESH:
        for covariance, side in zip(block["covariances"], (gradient, gradient.T)):
            if covariance is not None:
                covariance.addmm_(side, side.T, beta=b2**4)
    if step % _REFRESH == 0 or step in (1, 2, 4, 8):
        _refresh(block)
    rotated = _rotate(gradient, *block["bases"])
    block["mean"].lerp_(rotated, 1 - b1)
    block["square"].lerp_(rotated.square(), 1 - b2)
    change = block["mean"] / block["square"].sqrt().add_(1e-15)
    inverses = [None if basis is None else basis.T for basis in block["bases"]]
    values.sub_(_rotate(change, *inverses), alpha=lr * (1 - b2**step) ** 0.5 / (1 - b1**step))


def _refresh(block: _Block) -> None:
    """One round of subspace iteration, with Adam's moments carried into the new basis."""
    for axis, (covariance, old) in enumerate(zip(block["covariances"], block["bases"])):
        if covariance is None:
            continue
        eye = torch.eye(len(covariance), dtype=covariance.dtype, device=covariance.device)
        scaled = (covariance / covariance.trace().clamp_min(1e-30)).nan_to_num() + 1e-7 * eye
        if old is None:
            old, new = eye, torch.linalg.eigh(scaled.cpu().double())[1].flip(1).to(eye)
        else:
            images = scaled @ old
            new = torch.linalg.qr(images[:, (images * old).sum(0).argsort(descending=True)])[0]
        change, block["bases"][axis] = old.T @ new, new
        for name, matrix in (("mean", change), ("square", change.square())):
            block[name] = block[name] @ matrix if axis else matrix.T @ block[name]


def _rotate(matrix: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    matrix = matrix if left is None else left.T @ matrix
    return matrix if right is None else matrix @ right


def soap_for_layer(
    network: nn.Module, lr: float = FACTOR_LR, error: float = _ERROR, weight_lr: float = 0.125, path_lr: float = 0.04
) -> Soap:
    """`Soap` for a global layer or a `SplineNetwork` of one.

    `lr` is for factors of unit RMS. The rates of the terms' weights and of the
    residual path are `weight_lr` and `path_lr` times that.

    `error` is the root mean square error at the start. The smaller it is, the shorter the steps of whatever adds
    directly to the output, so that a close fit is not shaken apart.
    """
    layer: Any = global_layer(network)
    if layer is None:
        raise InrError(f"this optimiser is for one global layer, not a {type(network).__name__}; use Adam, or Soap")
    gain = min(1.0, error / _ERROR)
    bias = [network.bias] if isinstance(network, SplineNetwork) else []
    channels = getattr(network, "out_features", layer.out_features)
    hidden = layer.out_features - channels
    outputs = [(channels, 0.25 * gain), *([(hidden, 1.0)] if hidden else [])]
    axes = [(side, 1.0) for side in layer.lattice.sides]
    lattice = layer.lattice.text if layer.stores_amplitudes else None
    groups: list[dict[str, Any]] = [
        {"params": [layer.stored], "lr": lr * gain**0.5, "blocks": axes, "lattice": lattice},
        {"params": [layer.weights, *bias], "lr": lr * weight_lr, "blocks": outputs},
    ]
    if isinstance(network, SplineNetwork) and network.residual is not None:
        *inner, last = (own for each in network.residual.modules() if (own := list(each.parameters(recurse=False))))
        groups += [{"params": own, "lr": lr * path_lr} for own in inner]
        groups.append({"params": last, "lr": lr * path_lr * gain})
    return Soap(groups, lr)
