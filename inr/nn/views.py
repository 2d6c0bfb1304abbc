"""`coefficients` of a layer that stores amplitudes: a tensor that is computed, but acts as if it were the parameter."""

from __future__ import annotations

import copy
import operator
import re
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from inr.kernels.autograd import is_transformed
from inr.kernels.tables import once
from inr.nn.amplitudes import gradient_to_amplitudes, gradient_to_coefficients, to_amplitudes, to_coefficients
from inr.splines.lattice import Lattice

_TENSOR: Any = Tensor
_IN_PLACE = re.compile(r"\w*[^_]_|__(set|setitem|iadd|isub|imul|itruediv|ipow)__")


class LiveView(Tensor):
    """The coefficients that `_source` stands for, or a view of them. The source is a layer's amplitudes, or their
    gradient.

    Each operation first reads the source anew, and one that works in place writes its result back. Autograd and
    optimisers take the whole view for a leaf: its gradient, hooks and `requires_grad` are those of the source.
    """

    _source: Tensor
    _lattice: Lattice
    _is_gradient: bool
    _is_whole: bool
    _layout: tuple[tuple[int, ...], tuple[int, ...], int]
    """Of a part: its shape, strides and offset within the whole."""
    _snapshot: Tensor
    """All the coefficients, as last read. The view shares its memory."""

    @staticmethod
    def of(source: Tensor, lattice: Lattice, is_gradient: bool = False) -> Tensor:
        if torch.compiler.is_compiling():
            if not torch.is_grad_enabled():  # It may be about to be changed in place, which a graph would lose.
                return _view_untraced(source, lattice, is_gradient)
            return _read(source, lattice, is_gradient)
        if is_transformed():
            plain: Any = _read(source, lattice, is_gradient)
            plain._source, plain._is_whole = source, True
            return plain
        with torch.inference_mode(False), torch.enable_grad():
            snapshot = _Read.apply(source, lattice, is_gradient)
            view: Any = snapshot.as_subclass(LiveView)
        view._source, view._lattice, view._is_gradient = source, lattice, is_gradient
        view._snapshot, view._is_whole = snapshot, True
        return view

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if torch.compiler.is_compiling() and not _works_in_place(func, kwargs):
                return _on_values(func, args, kwargs or {})
            return (_on_views_untraced if "torch._dynamo" in sys.modules else _on_views)(func, args, kwargs or {})

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        """A layer and an optimiser of its coefficients that are copied together stay linked."""
        if self._is_whole and not self._is_gradient:
            source = copy.deepcopy(self._source, memo)
            return source if is_converted(self._source) else LiveView.of(source, self._lattice)
        return self._unlinked()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A file gets plain values, which load without this package."""
        return self._unlinked().__reduce_ex__(protocol)

    def _unlinked(self) -> Tensor:
        values = self.detach().clone()
        is_parameter = self._is_whole and not self._is_gradient
        return nn.Parameter(values, self._source.requires_grad) if is_parameter else values

    def _current(self) -> Tensor:
        """What an operation works on. The source may have moved to another dtype or device since the view was made."""
        if self._is_whole:
            return (
                self._source if is_converted(self._source) else self.of(self._source, self._lattice, self._is_gradient)
            )
        self._refresh()
        return self

    def _refresh(self) -> None:
        with torch.no_grad():
            self._snapshot.data.copy_(_read(self._source, self._lattice, self._is_gradient))

    def _write(self) -> None:
        values = self._snapshot.detach()
        if not is_converted(self._source):
            values = (gradient_to_amplitudes if self._is_gradient else to_amplitudes)(values, self._lattice)
        self._source.detach().copy_(values)

    def _values(self) -> Tensor:
        """A plain tensor, by operations that a compiler or a transform can follow."""
        values = _read(self._source, self._lattice, self._is_gradient)
        if self._is_whole:
            return values
        values = values.as_strided(*self._layout)
        return values if self.requires_grad else values.detach()

    def _linked_if_alias(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, LiveView) or not torch._C._is_alias_of(tensor, self._snapshot):  # type: ignore[attr-defined]
            return tensor
        view: Any = tensor.as_subclass(LiveView)
        vars(view).update(
            vars(self), _is_whole=False, _layout=(tuple(view.shape), view.stride(), view.storage_offset())
        )
        return view

    def _as_own_gradient(self, gradient: Tensor) -> Tensor:
        return gradient if is_converted(self._source) else gradient_to_coefficients(gradient, self._lattice)

    def _as_source_gradient(self, gradient: Tensor) -> Tensor:
        return gradient if is_converted(self._source) else gradient_to_amplitudes(gradient, self._lattice)


def source_of(value: object) -> Tensor | None:
    """The parameter behind a layer's `coefficients`, and None for anything else."""
    return vars(value)["_source"] if getattr(value, "_is_whole", False) else None


def mark_converted(source: Tensor, converted: bool) -> None:
    """Tell the views that are still held whether their source now holds the coefficients themselves."""
    vars(source)["_is_converted"] = converted


def is_converted(source: Tensor) -> bool:
    return getattr(source, "_is_converted", False)


def _read(source: Tensor, lattice: Lattice, is_gradient: bool) -> Tensor:
    if is_converted(source):
        return source.clone()
    return (gradient_to_coefficients if is_gradient else to_coefficients)(source, lattice)


class _Read(torch.autograd.Function):
    """It saves no tensor, so a view that is held can be part of any number of backward passes."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, lattice: Lattice, is_gradient: bool) -> Tensor:
        ctx.source, ctx.lattice, ctx.is_gradient = source, lattice, is_gradient
        return _read(source, lattice, is_gradient)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        if not is_converted(ctx.source):
            cotangent = (to_amplitudes if ctx.is_gradient else gradient_to_amplitudes)(cotangent, ctx.lattice)
        return cotangent, None, None


def _works_in_place(func: Any, kwargs: Any) -> bool:
    return _is_named_in_place(func) or "out" in (kwargs or {})


@once
def _is_named_in_place(func: Any) -> bool:
    return bool(_IN_PLACE.fullmatch(getattr(func, "__name__", "")))


def _on_values(func: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only(LiveView, LiveView._values, (args, kwargs))
    return func(*args, **kwargs)


def _on_views(func: Any, args: Any, kwargs: Any) -> Any:
    if func in _OF_AUTOGRAD:
        return _OF_AUTOGRAD[func](*args, **kwargs)
    if func in _OF_THE_SOURCE and source_of(args[0]) is not None:
        return _OF_THE_SOURCE[func](*args, **kwargs)
    if func in _OF_THE_LAYOUT:
        return func(*args, **kwargs)
    if func == _TENSOR.data.__set__:
        args[0].data.copy_(args[1])
        return args[0]._write()
    if is_transformed():
        return _on_values(func, args, kwargs)
    held = _views_in((args, kwargs))
    args, kwargs = tree_map_only(LiveView, LiveView._current, (args, kwargs))
    views = _views_in((args, kwargs))
    versions = [view._version for view in views]
    result = func(*args, **kwargs)
    for view, version in zip(views, versions):
        if view._version != version:
            view._write()
        result = tree_map_only(Tensor, view._linked_if_alias, result)
    if _works_in_place(func, kwargs):  # torch.func reads a tensor's memory, and does not ask.
        for view in held:
            view._refresh()
    if views and func in (Tensor.numpy, Tensor.__array__):
        result.flags.writeable = False  # No write to an array can be seen, so it would be lost.
    return result


_on_views_untraced = torch._disable_dynamo(_on_views)
_view_untraced = torch._disable_dynamo(LiveView.of)


def _views_in(tree: Any) -> list[LiveView]:
    return [each for each in tree_leaves(tree) if isinstance(each, LiveView)]


def _sources(inputs: Any) -> list[Any]:
    return [each if (source := source_of(each)) is None else source for each in inputs]


def _grad(outputs: Any, inputs: Any, **options: Any) -> tuple[Tensor | None, ...]:
    gradients = torch.autograd.grad(outputs, _sources(inputs), **options)
    return tuple(
        gradient if gradient is None or source_of(each) is None else each._as_own_gradient(gradient)
        for each, gradient in zip(inputs, gradients)
    )


def _backward(outputs: Any, inputs: Any = None, **options: Any) -> None:
    torch.autograd.backward(outputs, inputs=None if inputs is None else _sources(inputs), **options)


def _get_gradient(view: LiveView) -> Tensor | None:
    gradient = view._source.grad
    if gradient is None or is_converted(view._source):
        return gradient
    return LiveView.of(gradient, view._lattice, is_gradient=True)


def _set_gradient(view: LiveView, gradient: Tensor | None) -> None:
    view._source.grad = None if gradient is None else view._as_source_gradient(gradient)


def _set_requires_grad(view: LiveView, requires_grad: bool = True) -> Tensor:
    view._source.requires_grad_(requires_grad)
    return view


def _register_hook(view: LiveView, hook: Callable[[Tensor], Tensor | None]) -> Any:
    def on_source(gradient: Tensor) -> Tensor:
        own = view._as_own_gradient(gradient)
        changed = hook(own)
        return view._as_source_gradient(own if changed is None else changed)

    return view._source.register_hook(on_source)


_OF_THE_LAYOUT = {
    *(getattr(Tensor, name).__get__ for name in ("_base", "shape", "ndim", "dtype", "device")),
    *(getattr(Tensor, name) for name in ("__len__", "size", "dim", "numel", "stride", "is_contiguous")),
}
"""These read no values."""
_OF_AUTOGRAD: dict[Any, Callable[..., Any]] = {torch.autograd.grad: _grad, torch.autograd.backward: _backward}
_OF_THE_SOURCE: dict[Any, Callable[..., Any]] = {
    **{
        getattr(Tensor, name).__get__: operator.attrgetter(f"_source.{name}")
        for name in ("is_leaf", "requires_grad", "dtype", "device")
    },
    _TENSOR.retain_grad: lambda view: view._source.retain_grad(),
    _TENSOR.grad.__get__: _get_gradient,
    _TENSOR.grad.__set__: _set_gradient,
    _TENSOR.requires_grad.__set__: _set_requires_grad,
    _TENSOR.requires_grad_: _set_requires_grad,
    _TENSOR.register_hook: _register_hook,
    _TENSOR.register_post_accumulate_grad_hook: lambda view, hook: view._source.register_post_accumulate_grad_hook(
        lambda _: hook(view)
    ),
}
