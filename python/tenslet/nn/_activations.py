"""Activations, with PyTorch's arguments. With `inplace`, the result is written over the input, which is returned."""

from collections.abc import Callable

from tenslet import _core
from tenslet._core import ArgumentError, Tensor, gelu, sigmoid, softplus, tanh
from tenslet._core import _prelu as prelu

__all__ = [
    "elu",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "leaky_relu",
    "log_softmax",
    "prelu",
    "relu",
    "relu6",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]


def _overwritten(input: Tensor, result: Tensor) -> Tensor:
    destination = input if isinstance(input, Tensor) else _core.asarray(input)
    destination[...] = result
    return destination


def _in_place(function: Callable[..., Tensor], input: Tensor, *options: float) -> Tensor:
    """For a function whose gradient reads its input, which therefore has to outlive the write."""
    x = _core.asarray(input)
    return _overwritten(input, function(x.copy() if x.requires_grad and _core.is_grad_enabled() else x, *options))


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`maximum(input, 0)`."""
    return _overwritten(input, _core.relu(input)) if inplace else _core.relu(input)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`clip(input, 0, 6)`."""
    return _in_place(_core._relu6, input) if inplace else _core._relu6(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """The input where it is positive, and `negative_slope` times it elsewhere."""
    return _in_place(_core.leaky_relu, input, negative_slope) if inplace else _core.leaky_relu(input, negative_slope)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """The input where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return _in_place(_core.elu, input, alpha) if inplace else _core.elu(input, alpha)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return _in_place(_core.silu, input) if inplace else _core.silu(input)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`."""
    return _in_place(_core._hardsigmoid, input) if inplace else _core._hardsigmoid(input)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _in_place(_core._hardswish, input) if inplace else _core._hardswish(input)


def _softmax_axis(op: str, input: Tensor, axis: int | None) -> int:
    if axis is not None:
        return axis
    # Above rank 2, PyTorch guesses an axis that is not the last.
    shape = _core.asarray(input).shape
    if len(shape) > 2:
        raise ArgumentError(f"{op}: expected an axis for an input of shape {list(shape)}, got none")
    return -1


def softmax(input: Tensor, axis: int | None = None) -> Tensor:
    """The softmax along an axis, which may be left out for a vector or the rows of a matrix."""
    return _core.softmax(input, _softmax_axis("softmax", input, axis))


def log_softmax(input: Tensor, axis: int | None = None) -> Tensor:
    """`log(softmax(input, axis))`, without underflow."""
    return _core.log_softmax(input, _softmax_axis("log_softmax", input, axis))
