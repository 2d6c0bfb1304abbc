"""Every private name of torch that this package uses. None is looked up at import, and each has a test."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

_Result = TypeVar("_Result")


def is_transformed() -> bool:
    """Whether a transform of torch.func, or forward-mode autograd, is active. They need to see every operation."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


@contextlib.contextmanager
def ordinary_tensors() -> Iterator[None]:
    """For making a cached tensor, which outlives whatever mode or transform first asks for it."""
    with torch.inference_mode(False), torch._C._DisableFuncTorch(), torch._C._DisableTorchDispatch():
        yield


def once(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Remember a function's results, and have torch.compile call it and take them as constants."""
    cached = functools.lru_cache(maxsize=256)(function)

    def constant(*arguments: Any) -> _Result:
        return cached(*arguments)

    # What `torch.compiler.assume_constant_result` does, without the second that it spends importing the compiler.
    constant._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return constant


def untraced(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """`torch.compiler.disable`, without importing the compiler."""
    disabled = functools.cache(lambda: torch.compiler.disable(function))
    return lambda *arguments: (disabled() if "torch._dynamo" in sys.modules else function)(*arguments)


def uncompiled(module: nn.Module) -> nn.Module:
    """The module that `torch.compile` has wrapped, or else the module itself."""
    return getattr(module, "_orig_mod", module)


def has_hooks(module: nn.Module) -> bool:
    """Whether calling the module does more than its `forward`."""
    forward = module._forward_hooks or module._forward_pre_hooks
    return bool(forward or module._backward_hooks or module._backward_pre_hooks)


def writes(tensor: Tensor) -> int:
    """How often the tensor has been changed in place."""
    return tensor._version


def unscales_gradients(optimiser: torch.optim.Optimizer) -> bool:
    """Whether a `GradScaler` leaves that to the optimiser's step."""
    return getattr(optimiser, "_step_supports_amp_scaling", False)


def cloned(tree: Any) -> Any:
    """With a copy of each tensor in nested lists, tuples and dictionaries."""
    return torch.utils._pytree.tree_map_only(Tensor, Tensor.clone, tree)


def openmp_library() -> str:
    """A shared library that is linked to torch's OpenMP."""
    return torch._C.__file__
