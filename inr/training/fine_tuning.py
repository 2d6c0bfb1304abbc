"""Gradient descent on a global layer that starts from a least-squares fit."""

from __future__ import annotations

from typing import Any

from torch import nn

from inr.errors import InrError
from inr.nn.network import SplineNetwork
from inr.training.soap import Soap
from inr.training.start import global_layer

FACTOR_LR = 0.12
_USUAL_ERROR = 0.03


def soap_for_layer(
    network: nn.Module,
    lr: float = FACTOR_LR,
    error: float = _USUAL_ERROR,
    weight_lr: float = 0.125,
    path_lr: float = 0.04,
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
    gain = min(1.0, error / _USUAL_ERROR)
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
