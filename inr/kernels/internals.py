"""Working under torch's modes, transforms and compiler.

Every private name of torch that this package uses is here. None is looked up at import, and each has a test.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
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


def without_autocast(like: Tensor) -> Any:
    """A layer's terms largely cancel, so their sum needs all the precision of its parameters."""
    kind = like.device.type
    casting = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if casting else contextlib.nullcontext()


def once(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Remember a function's results, and have torch.compile call it and take them as constants."""
    cached = functools.lru_cache(maxsize=256)(function)

    def constant(*arguments: Any) -> _Result:
        return cached(*arguments)

    # What `torch.compiler.assume_constant_result` does, without the second that it spends importing the compiler.
    constant._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return constant


def is_recording() -> bool:
    """Whether operations go into a graph, which must not depend on what a cache holds."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def cached_tensor(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Remember a function's tensors, so that a training step never waits for the host. Never change one."""
    cached = functools.lru_cache(maxsize=256)(ordinary_tensors()(make))
    return lambda *arguments: make(*arguments) if is_recording() else cached(*arguments)


def table(build: Callable[..., Any]) -> Callable[..., Tensor]:
    """`table(build)(device, dtype, *arguments)` is the array `build(*arguments)` as a `cached_tensor`."""
    numbers = once(lambda *arguments: (np.shape(array := build(*arguments)), tuple(np.ravel(array).tolist())))

    def tensor(device: torch.device, dtype: torch.dtype, *arguments: Any) -> Tensor:
        if not is_recording():
            return torch.tensor(build(*arguments), dtype=dtype, device=device)
        shape, flat = numbers(*arguments)  # The compiler keeps its own copy, and confuses tensors of one origin.
        return torch.tensor(flat, dtype=dtype, device=device).view(shape)

    return cached_tensor(tensor)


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
