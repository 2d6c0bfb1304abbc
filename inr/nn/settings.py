"""Settings that decide what a module's parameters mean, but that their shapes do not show."""

from __future__ import annotations

import abc
import json
import textwrap
from typing import Any

import torch
from torch import Tensor, nn

_KEY = "_extra_state"  # Where torch puts the result of `get_extra_state`.


class CheckedSettings(nn.Module, abc.ABC):
    """A module whose `state_dict` records its settings, and does not load into a module with other ones.

    A `state_dict` without that record loads unchecked.
    """

    @abc.abstractmethod
    def _settings(self) -> dict[str, Any]:
        """Numbers, or nested sequences of them, by name."""

    def get_extra_state(self) -> Tensor:
        """JSON as a tensor of bytes, because safetensors can hold nothing but tensors."""
        return torch.tensor(list(json.dumps(self._settings()).encode()), dtype=torch.uint8, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """Settings are only compared, and before any parameter is overwritten."""

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        record = state.setdefault(prefix + _KEY, self.get_extra_state())
        # Rounded, since averaging checkpoints turns every entry into floating point.
        saved = json.loads(bytes(map(round, record.tolist())))
        for name, own in json.loads(json.dumps(self._settings())).items():
            if saved.get(name) != own:
                errors = others[-1]
                errors.append(
                    f"{prefix}{name} is {_short(saved.get(name))} in the state_dict and {_short(own)} in this layer; "
                    "construct the layer as the saved one was"
                )
                return
        self._prepare_to_load(state, prefix)
        super()._load_from_state_dict(state, prefix, *others)

    def _prepare_to_load(self, state: dict[str, Any], prefix: str) -> None:
        """Called once the settings have been found to agree."""


def _short(value: object) -> str:
    return textwrap.shorten(str(value), 60, placeholder=" ...")
