"""Hooks: a user's functions that run around a module's call, its backward pass, and the saving and loading of it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from tenslet._core import ArgumentError, AutogradError, DTypeError, Tensor, is_grad_enabled
from tenslet.autograd import Function, FunctionContext

if TYPE_CHECKING:
    from tenslet.nn._module import Module

Moment = Literal["forward_pre", "forward", "backward_pre", "backward", "save_pre", "save", "load_pre", "load"]


class RemovableHandle:
    """A registered hook. `remove()`, or the end of a `with` block, takes it off its module."""

    def __init__(
        self,
        hooks: list[RemovableHandle],
        moment: Moment,
        function: Callable[..., Any],
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> None:
        if not callable(function):
            raise DTypeError(f"Module: expected a function for the hook, got {type(function).__name__}")
        self._hooks, self._moment, self._function = hooks, moment, function
        self._with_kwargs, self._always_call = with_kwargs, always_call
        hooks.insert(0 if prepend else len(hooks), self)

    def remove(self) -> None:
        """Takes the hook off, if it is still on."""
        if self in self._hooks:
            self._hooks.remove(self)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def functions_at(hooks: list[RemovableHandle], moment: Moment) -> list[Callable[..., Any]]:
    return [hook._function for hook in hooks if hook._moment == moment]


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`module.forward`, between its hooks."""
    # A hook may remove itself.
    hooks = list(module._call_hooks)
    pending = [hook for hook in hooks if hook._moment == "forward"]
    result = None

    def after_forward(hook: RemovableHandle) -> Any:
        return hook._function(module, args, *([kwargs] if hook._with_kwargs else []), result)

    try:
        for hook in hooks:
            if hook._moment == "forward_pre":
                args, kwargs = _before_forward(hook, module, args, kwargs)
        backward = _BackwardHooks(module, hooks)
        args = backward.watch_inputs(args)
        result = module.forward(*args, **kwargs)
        while pending:
            changed = after_forward(pending.pop(0))
            result = result if changed is None else changed
    except Exception:
        for hook in pending:
            if hook._always_call:
                # The first error is the one to report.
                with contextlib.suppress(Exception):
                    after_forward(hook)
        raise
    return backward.watch_outputs(result)


def _before_forward(
    hook: RemovableHandle, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    changed = hook._function(module, args, *([kwargs] if hook._with_kwargs else []))
    if changed is None:
        return args, kwargs
    if not hook._with_kwargs:
        return changed if isinstance(changed, tuple) else (changed,), kwargs
    if not isinstance(changed, tuple) or len(changed) != 2:
        raise ArgumentError(f"forward pre-hook: expected None or a pair of args and kwargs, got {changed!r}")
    return changed[0], changed[1]


class _Intercept(Function):
    """The identity, whose gradients pass through a callback."""

    @staticmethod
    def forward(context: FunctionContext, callback: Callable[..., Any], *tensors: Tensor) -> tuple[Tensor, ...]:
        context.callback = callback
        return tuple(tensor.detach() for tensor in tensors)

    @staticmethod
    def backward(context: FunctionContext, *gradients: Tensor) -> tuple[Any, ...]:
        return (None, *context.callback(gradients))


def _intercepted(values: tuple[Any, ...], change: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> tuple[Any, ...]:
    """The values, whose gradients will go through `change`. It sees None for a value that has no gradient."""
    count = len(values)
    places = [place for place, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]

    def callback(gradients: tuple[Tensor, ...]) -> list[Tensor | None]:
        by_place = dict(zip(places, gradients, strict=True))
        changed = change(tuple(by_place.get(place) for place in range(count)))
        return [changed[place] for place in places]

    if not places:
        return values
    watched = dict(zip(places, _Intercept.apply(callback, *(values[place] for place in places)), strict=True))
    return tuple(watched.get(place, value) for place, value in enumerate(values))


class _BackwardHooks:
    """The backward hooks of one call. They see the gradients of its positional inputs and of its outputs."""

    def __init__(self, module: Module, hooks: list[RemovableHandle]) -> None:
        self._module = module
        self._before, self._after = functions_at(hooks, "backward_pre"), functions_at(hooks, "backward")
        self._is_active = bool(self._before or self._after) and is_grad_enabled()
        self._input_count = 0
        self._watches_inputs = False
        self._output_gradients: tuple[Any, ...] | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not self._is_active or not self._after:
            return args
        watched = _intercepted(args, self._at_inputs)
        self._input_count, self._watches_inputs = len(args), watched is not args
        return watched

    def watch_outputs(self, result: Any) -> Any:
        if not self._is_active:
            return result
        if not isinstance(result, tuple):
            return _intercepted((result,), self._at_outputs)[0]
        return getattr(type(result), "_make", tuple)(_intercepted(result, self._at_outputs))

    def _at_outputs(self, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        self._output_gradients = gradients = self._run(self._before, gradients)
        if not self._watches_inputs:
            self._at_inputs((None,) * self._input_count)
        return gradients

    def _at_inputs(self, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        outputs, self._output_gradients = self._output_gradients, None
        return gradients if outputs is None else self._run(self._after, gradients, outputs)

    def _run(self, hooks: list[Callable[..., Any]], gradients: tuple[Any, ...], *others: Any) -> tuple[Any, ...]:
        for hook in hooks:
            changed = hook(self._module, gradients, *others)
            if changed is not None and (isinstance(changed, Tensor) or len(changed) != len(gradients)):
                raise AutogradError(f"backward hook: expected None or a tuple of {len(gradients)} gradients")
            gradients = gradients if changed is None else tuple(changed)
        return gradients
