"""Filling parameters in place. Each function records nothing, and returns its tensor."""

from typing import TypeVar

from tenslet import _core
from tenslet._core import Generator, Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_Filled = TypeVar("_Filled", bound=Tensor)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor of the deviation that makes up for a nonlinearity. `param` is the slope of "leaky_relu"."""
    return _core._init_gain(nonlinearity, param)


def constant_(tensor: _Filled, val: float) -> _Filled:
    """Fills a tensor with one value."""
    _core._init_constant(tensor, val)
    return tensor


def zeros_(tensor: _Filled) -> _Filled:
    """Fills a tensor with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: _Filled) -> _Filled:
    """Fills a tensor with ones."""
    return constant_(tensor, 1)


def uniform_(tensor: _Filled, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> _Filled:
    """Draws uniformly from `[a, b)`."""
    _core._init_draw(tensor, False, a, b, generator)
    return tensor


def normal_(tensor: _Filled, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> _Filled:
    """Draws from a normal distribution."""
    _core._init_draw(tensor, True, mean, std, generator)
    return tensor


def xavier_uniform_(tensor: _Filled, gain: float = 1.0, generator: Generator | None = None) -> _Filled:
    """Draws uniformly, with a deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    _core._init_xavier(tensor, False, gain, generator)
    return tensor


def xavier_normal_(tensor: _Filled, gain: float = 1.0, generator: Generator | None = None) -> _Filled:
    """Draws normally, with a deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    _core._init_xavier(tensor, True, gain, generator)
    return tensor


def kaiming_uniform_(
    tensor: _Filled,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> _Filled:
    """Draws uniformly, with a deviation of `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    _core._init_kaiming(tensor, False, a, mode, nonlinearity, generator)
    return tensor


def kaiming_normal_(
    tensor: _Filled,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> _Filled:
    """Draws normally, with a deviation of `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    _core._init_kaiming(tensor, True, a, mode, nonlinearity, generator)
    return tensor
