"""Training a collection's decoder together with its members' codes."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from inr.nn.collection import CodedSpline
from inr.training.losses import Batch
from inr.training.modules import FitModule


class CollectionModule(FitModule):
    """An auto-decoder on the batches of a `CollectionDataModule`. Adam trains the model. A member's code takes a step
    of fixed length down its gradient, so that a member needs no state but its code.

    Args:
        model: The shared decoder.
        codes: (members, code), to start from. The datamodule's `signals.principal_components(code)` serve well.
        lr: The model's highest learning rate.
        code_lr: The root mean square of a code's step, at the start.
        noise: Added to the codes in training, so that the decoder is smooth between members.
    """

    codes: Tensor

    def __init__(
        self, model: CodedSpline, codes: Any, lr: float = 0.01, code_lr: float = 0.001, noise: float = 0.05
    ) -> None:
        super().__init__(model, lr, self._loss)
        self.code_lr, self.noise = code_lr, noise
        self.register_buffer("codes", torch.tensor(codes, dtype=torch.float32))

    def _loss(self, model: nn.Module, batch: Batch) -> Tensor:
        self._drawn = self.codes[batch["members"]].requires_grad_()
        generator = torch.Generator(self.device).manual_seed(self.global_step)
        noise = self.noise * torch.randn(self._drawn.shape, generator=generator, device=self.device)
        return ((model(batch["points"], self._drawn + noise) - batch["values"]) * batch["weights"]).square().mean()

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_index: int) -> None:
        assert self._drawn.grad is not None
        step = nn.functional.normalize(self._drawn.grad, eps=1e-30) * self.codes.shape[1] ** 0.5
        codes = self._drawn.detach() - self.code_lr * (1 - 0.9 * self.progress) * step
        self.codes[batch["members"]] = codes
