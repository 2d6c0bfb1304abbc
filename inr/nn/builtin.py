"""What a model provides so that it can be built again: its sizes for recipes and files, and its settings for torch."""

from __future__ import annotations

import abc
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

Sizes = tuple[int, ...]
PerAxis = int | Sequence[int]
_NAME = "settings:"
_LONGEST = 200
"""Characters of a setting. A longer one is recorded by its checksum."""


@dataclass(frozen=True)
class Request:
    """What a recipe and a signal ask of a model. The recipe's keys are described in `inr.methods.options`."""

    finest: Sequence[int]
    """The signal's resolution along each axis."""
    grid: Sequence[int] | None = None
    """The spans along each axis, if the recipe gives them."""
    spans: Sequence[int] = ()
    """`grid`, or else the spans that suit a sum of products at this budget."""
    rank: int | None = None
    most_terms: int = 1 << 30
    degree: int = 3
    layers: int | None = None
    path: str = "mlp"
    hidden: Sequence[int] = ()
    """The widths of the residual path; empty if there is none."""

    def scaled(self, share: float) -> Sequence[int]:
        """`grid`, or else that share of the signal's resolution."""
        return self.grid or [max(1, round(size * min(1.0, share))) for size in self.finest]


class BuiltIn(nn.Module, abc.ABC):
    """A model on [0, 1]^dims that a few whole numbers describe. Its row in `inr.codec.architectures.KINDS` says what
    they are."""

    dims: int
    out_features: int
    sizes: Sizes | None
    """The argument of `from_sizes` that builds a model like this one, or None if there is none."""

    @classmethod
    def from_sizes(cls, dims: int, out_features: int, sizes: Sizes) -> nn.Module:
        """A new model, at its random start."""
        return cls(dims, out_features, *sizes)

    @staticmethod
    @abc.abstractmethod
    def sizes_for(request: Request, n: int) -> Sizes:
        """The n-th of a family of models that never shrink as n grows. A fit takes the largest within its budget."""


class CheckedSettings(nn.Module):
    """A module with settings that decide what its parameters mean, but that their shapes do not show.

    Its `state_dict` does not load into a module with other ones. It has them in the name of one entry, as in
    `settings:degree=3;grid=[12,8]`, whose value is zero. So they survive safetensors and any arithmetic on the values,
    such as the mean of checkpoints. A `state_dict` without that entry loads unchecked.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._given_settings = settings
        self.register_state_dict_post_hook(_record)
        self.register_load_state_dict_pre_hook(_check)

    def _settings(self) -> dict[str, Any]:
        """Numbers, or nested sequences of them, by name."""
        return self._given_settings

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
        texts = saved[name], as_text(module._settings())[name]
        theirs, own = (text.replace("_", ".").replace(",", ", ") for text in texts)
        problem = f"{prefix}{name} is {theirs} in the state_dict and {own} in this layer"
        others[-1].append(f"{problem}; construct the layer as the saved one was")
        state.update(module.named_parameters(prefix[:-1]))  # So that nothing is overwritten.
