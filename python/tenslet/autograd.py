"""The Python face of gradient recording: context managers, and functions with hand-written gradients."""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, TypeVar, cast

from tenslet._core import AutogradError, Tensor, _apply_function, set_grad_enabled

__all__ = ["Function", "FunctionContext", "enable_grad", "no_grad"]

_Decorated = TypeVar("_Decorated", bound=Callable[..., Any])


class _Body(Generator[Any, Any, Any]):
    """Runs a generator or an awaitable in a mode of its own. Whenever that pauses, the caller has its mode back."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._steps: Any = None

    def of(self, steps: Any) -> "_Body":
        self._steps = steps
        return self

    def call(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        outer = set_grad_enabled(self._enabled)
        try:
            return function(*args, **keywords)
        finally:
            self._enabled = set_grad_enabled(outer)

    def send(self, value: Any) -> Any:
        return self.call(self._steps.send, value)

    def throw(self, *exception: Any) -> Any:
        return self.call(self._steps.throw, *exception)

    def close(self) -> None:
        self.call(self._steps.close)

    def __await__(self) -> "_Body":
        return self


def _first_step(generator: AsyncGenerator[Any, Any]) -> Any:
    """Hides the generator from the event loop, which would close it out of its mode; its wrapper closes it."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _in_mode(function: Callable[..., Any], enabled: bool) -> Callable[..., Any]:
    """A function of the same kind, whose body runs with recording on or off."""

    def plain(*args: Any, **keywords: Any) -> Any:
        return _Body(enabled).call(function, *args, **keywords)

    def generator(*args: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        return (yield from _Body(enabled).of(function(*args, **keywords)))

    async def coroutine(*args: Any, **keywords: Any) -> Any:
        return await _Body(enabled).of(function(*args, **keywords))

    async def async_generator(*args: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        body, items = _Body(enabled), function(*args, **keywords)
        step = _first_step(items)
        while True:
            try:
                item = await body.of(step)
            except StopAsyncIteration:
                return
            try:
                step = items.asend((yield item))
            except GeneratorExit:
                await body.of(items.aclose())
                raise
            except BaseException as error:
                step = items.athrow(error)

    if inspect.isgeneratorfunction(function):
        return generator
    if inspect.iscoroutinefunction(function):
        return coroutine
    return async_generator if inspect.isasyncgenfunction(function) else plain


class _GradMode:
    _enabled: bool

    def __init__(self) -> None:
        self._previous: list[bool] = []

    def __call__(self, function: _Decorated) -> _Decorated:
        return cast(_Decorated, functools.wraps(function)(_in_mode(function, self._enabled)))

    def __enter__(self) -> None:
        self._previous.append(set_grad_enabled(self._enabled))

    def __exit__(self, *exception: object) -> None:
        set_grad_enabled(self._previous.pop())


class no_grad(_GradMode):  # noqa: N801
    """Stops this thread recording ops for gradients, in a `with` block or as a decorator."""

    _enabled = False


class enable_grad(_GradMode):  # noqa: N801
    """Records ops again inside `no_grad`."""

    _enabled = True


class FunctionContext:
    """What a Function's forward pass hands to its backward pass. Other values can be set on it as attributes."""

    def __init__(self) -> None:
        self.saved_tensors: tuple[Tensor, ...] = ()
        self.needs_input_grad: tuple[bool, ...] = ()

    def save_for_backward(self, *tensors: Tensor) -> None:
        """Keeps tensors for `backward`. Inputs and outputs stay differentiable, and are checked for changes."""
        self.saved_tensors = tensors

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"forward set no attribute {name!r} on the context")

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value


class Function:
    """A function with a hand-written gradient.

    A subclass defines two static methods. `forward(ctx, *args)` returns a tensor or a tuple of tensors, and must not
    write to its arguments. `backward(ctx, *grad_outputs)` returns a gradient, or None, for each argument; if it is
    written in Tenslet's ops, it has higher-order gradients too. Call the function with `apply`.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Runs `forward`, and records it."""
        call = _Call(cls, args)
        outputs = _apply_function(cls.__name__, call.forward, call.backward, call.tensors())
        return tuple(outputs) if call.returns_tuple else outputs[0]


class _Call:
    """Translates between a Function, whose arguments may be anything, and the library, which sees only the tensors."""

    def __init__(self, function: type[Function], args: tuple[Any, ...]) -> None:
        self.function = function
        self.args = args
        self.is_tensor = [isinstance(arg, Tensor) for arg in args]
        self.context = FunctionContext()
        self.returns_tuple = False

    def tensors(self) -> list[Tensor]:
        return [arg for arg in self.args if isinstance(arg, Tensor)]

    def set_needs(self, needs: list[bool]) -> None:
        remaining = iter(needs)
        self.context.needs_input_grad = tuple(is_tensor and next(remaining) for is_tensor in self.is_tensor)

    def forward(self, needs: list[bool]) -> tuple[list[Tensor], list[Tensor]]:
        self.set_needs(needs)
        # The graph holds this object, and must not hold the program's tensors through it.
        args, self.args = self.args, ()
        result = self.function.forward(self.context, *args)
        saved, self.context.saved_tensors = self.context.saved_tensors, ()
        self.returns_tuple = isinstance(result, tuple | list)
        outputs = list(result) if self.returns_tuple else [result]
        if not all(isinstance(value, Tensor) for value in (*outputs, *saved)):
            raise AutogradError(f"{self.function.__name__}: expected forward to return and save only tensors")
        return outputs, list(saved)

    def backward(self, needs: list[bool], saved: list[Tensor], grads: list[Tensor]) -> list[Tensor | None]:
        self.set_needs(needs)
        self.context.saved_tensors = tuple(saved)
        try:
            result = self.function.backward(self.context, *grads)
        finally:
            self.context.saved_tensors = ()
        results = list(result) if isinstance(result, tuple | list) else [result]
        if len(results) != len(self.is_tensor) or not all(isinstance(value, Tensor | None) for value in results):
            raise AutogradError(
                f"{self.function.__name__}: expected backward to return a tensor or None for each of "
                f"{len(self.is_tensor)} arguments, got {[type(value).__name__ for value in results]}"
            )
        return [value for value, is_tensor in zip(results, self.is_tensor, strict=True) if is_tensor]
