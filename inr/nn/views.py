"""A tensor that is computed from a parameter, and that can be changed in place as if it were the parameter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from inr.kernels.autograd import is_transformed

Map = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class LinearMap:
    """`forward` and its inverse, and the maps that carry a gradient each way."""

    forward: Map
    inverse: Map
    gradient_forward: Map
    gradient_inverse: Map

    @property
    def of_gradients(self) -> LinearMap:
        return LinearMap(self.gradient_forward, self.gradient_inverse, self.forward, self.inverse)


class LiveView(Tensor):
    """`mapping.forward(source)`, or a view of that. Each operation first reads the source anew, and one that works in
    place writes its result back. `grad` and `requires_grad` are the source's, so an optimiser can step it."""

    _source: Tensor
    _mapping: LinearMap
    _whole: Tensor

    @staticmethod
    def of(source: Tensor, mapping: LinearMap) -> Tensor:
        if torch.compiler.is_compiling() or is_transformed():
            return mapping.forward(source)
        with torch.inference_mode(False), torch.enable_grad():
            whole = mapping.forward(source)
            return _linked(whole, source, mapping, whole)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        views = [each for each in tree_leaves((args, kwargs)) if isinstance(each, LiveView)]
        with torch._C.DisableTorchFunctionSubclass():
            first = views[0]
            if func in _OF_THE_SOURCE and first.shape == first._source.shape:
                return _OF_THE_SOURCE[func](first._source, first._mapping, *args[1:], **kwargs or {})
            if func == Tensor.data.__set__:  # type: ignore[attr-defined]
                first.data.copy_(args[1])
                return first._write()
            for view in views:
                view._whole.data.copy_(view._mapping.forward(view._source.detach()))
            versions = [view._version for view in views]
            result = func(*args, **kwargs or {})
            for view, version in zip(views, versions):
                if view._version != version:
                    view._write()
            return tree_map_only(Tensor, first._linked_if_view, result)

    def is_view_of(self, source: Tensor) -> bool:
        return self._source is source

    def _write(self) -> None:
        self._source.detach().copy_(self._mapping.inverse(self._whole.detach()))

    def _linked_if_view(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, LiveView) or not torch._C._is_alias_of(tensor, self._whole):  # type: ignore[attr-defined]
            return tensor
        return _linked(tensor, self._source, self._mapping, self._whole)


def _linked(tensor: Tensor, source: Tensor, mapping: LinearMap, whole: Tensor) -> Tensor:
    view: Any = tensor.as_subclass(LiveView)
    view._source, view._mapping, view._whole = source, mapping, whole
    return view


def _get_gradient(source: Tensor, mapping: LinearMap) -> Tensor | None:
    return None if source.grad is None else LiveView.of(source.grad, mapping.of_gradients)


def _set_gradient(source: Tensor, mapping: LinearMap, gradient: Tensor | None) -> None:
    source.grad = None if gradient is None else mapping.gradient_inverse(gradient)


def _set_requires_grad(source: Tensor, mapping: LinearMap, requires_grad: bool = True) -> Tensor:
    return LiveView.of(source.requires_grad_(requires_grad), mapping)


_TENSOR: Any = Tensor
_OF_THE_SOURCE: dict[Any, Callable[..., Any]] = {
    _TENSOR.is_leaf.__get__: lambda source, _: source.is_leaf,
    _TENSOR.grad.__get__: _get_gradient,
    _TENSOR.grad.__set__: _set_gradient,
    _TENSOR.requires_grad.__set__: _set_requires_grad,
    _TENSOR.requires_grad_: _set_requires_grad,
}
