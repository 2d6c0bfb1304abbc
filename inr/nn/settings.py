"""Settings that decide what a module's parameters mean, but that their shapes do not show.

A `state_dict` has them in the name of one entry, as in `settings:degree=3;grid=[12,8]`, whose value is zero. So they
survive safetensors and any arithmetic on the values, such as the mean of checkpoints.
"""

from __future__ import annotations

import abc
import json
import zlib
from typing import Any

import torch
from torch import nn

_NAME = "settings:"
_LONGEST = 200
"""Characters of a setting. A longer one is recorded by its checksum."""


class CheckedSettings(nn.Module, abc.ABC):
    """A module whose `state_dict` records its settings, and does not load into a module with other ones.

    A `state_dict` without that record loads unchecked.
    """

    def __init__(self) -> None:
        super().__init__()
        self.register_state_dict_post_hook(_record)
        self.register_load_state_dict_pre_hook(_check)

    @abc.abstractmethod
    def _settings(self) -> dict[str, Any]:
        """Numbers, or nested sequences of them, by name."""

    def _prepare_to_load(self, state: dict[str, Any], prefix: str, saved: dict[str, str]) -> list[str]:
        """Returns the names of the `saved` settings that keep `state` from loading. If none does, it may adapt both."""
        return [name for name, own in as_text(self._settings()).items() if saved.get(name, own) != own]


def as_text(settings: dict[str, Any]) -> dict[str, str]:
    """JSON with _ as the decimal point, since a dot in a name stands for a submodule."""
    texts = {name: json.dumps(value, separators=(",", ":")).replace(".", "_") for name, value in settings.items()}
    return {name: text if len(text) <= _LONGEST else f"#{zlib.crc32(text.encode()):x}" for name, text in texts.items()}


def _record(module: CheckedSettings, state: dict[str, Any], prefix: str, _: Any) -> None:
    pairs = (f"{name}={text}" for name, text in as_text(module._settings()).items())
    state[prefix + _NAME + ";".join(pairs)] = torch.zeros(1, device="cpu")


def _check(module: CheckedSettings, state: dict[str, Any], prefix: str, *others: Any) -> None:
    saved: dict[str, str] = {}
    if (record := state.pop(prefix + "_extra_state", None)) is not None:  # Earlier releases kept JSON in a tensor.
        saved = as_text(json.loads(bytes(map(round, record.tolist()))))
    for key in [key for key in state if key.startswith(prefix + _NAME)]:
        del state[key]
        saved = dict(pair.split("=") for pair in key.removeprefix(prefix + _NAME).split(";"))
    for name in module._prepare_to_load(state, prefix, saved)[:1]:
        theirs, own = (
            texts[name].replace("_", ".").replace(",", ", ") for texts in (saved, as_text(module._settings()))
        )
        others[-1].append(
            f"{prefix}{name} is {theirs} in the state_dict and {own} in this layer; "
            "construct the layer as the saved one was"
        )
        state.update(module.named_parameters(prefix[:-1]))  # So that nothing is overwritten.
