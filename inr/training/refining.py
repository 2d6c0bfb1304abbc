"""Gradient descent on a global layer that starts from a least-squares fit."""

from __future__ import annotations

from typing import Any

import torch

from inr.nn.network import SplineNetwork
from inr.training.modules import FitModule
from inr.training.soap import Soap

FACTOR_LR = 0.12
_WEIGHT_SHARE, _PATH_SHARE = 0.125, 0.04
"""The rates of the terms' weights and of the residual path, over that of the factors."""
_USUAL_ERROR = 0.03
_WARM_UP = 0.02


class RefineModule(FitModule):
    """Least squares by `Soap`, with a linear decay. `lr` is for factors of unit RMS.

    `error` is the root mean square error at the start. The smaller it is, the shorter the steps of whatever adds
    directly to the output, so that a close fit is not shaken apart.
    """

    def __init__(self, model: SplineNetwork, error: float, lr: float = FACTOR_LR) -> None:
        super().__init__(model, lr)
        self._gain = min(1.0, error / _USUAL_ERROR)

    def parameter_groups(self) -> list[dict[str, Any]]:
        network, gain = self.model, self._gain
        assert isinstance(network, SplineNetwork)
        layer, hidden = network.splines[0], len(network.bias) - network.out_features
        outputs = [(network.out_features, 0.25 * gain), *([(hidden, 1.0)] if hidden else [])]
        groups = [
            {
                "params": [layer.coefficients],
                "lr": self.lr * gain**0.5,
                "blocks": [(n, 1.0) for n in layer.lattice.sides],
            },
            {"params": [layer.weights, network.bias], "lr": self.lr * _WEIGHT_SHARE, "blocks": outputs},
        ]
        if network.residual is not None:
            *inner, last = (own for each in network.residual.modules() if (own := list(each.parameters(recurse=False))))
            groups += [{"params": own, "lr": self.lr * _PATH_SHARE} for own in inner]
            groups.append({"params": last, "lr": self.lr * _PATH_SHARE * gain})
        return groups

    def configure_optimizers(self) -> Any:
        self._steps = steps = max(1, self.trainer.estimated_stepping_batches)
        optimiser = Soap(self.parameter_groups(), self.lr)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min(1, (step + 1) / (_WARM_UP * steps)) * max(0, 1 - step / steps)
        )
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
