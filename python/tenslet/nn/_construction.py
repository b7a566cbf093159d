"""What the layers' constructors share. The checks and the bounds of the first values are those of the C++ layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from tenslet import _core
from tenslet._core import DType, DTypeError, Tensor
from tenslet.nn import init
from tenslet.nn._module import Module
from tenslet.nn._parameter import Parameter

if TYPE_CHECKING:
    from tenslet._core import _Device, _DType

_Checked = TypeVar("_Checked")


def checked(layer: Module, name: str, value: Any, check: Callable[[str], _Checked]) -> _Checked:
    """Runs a C++ check, which takes the layer's name. An argument of the wrong type becomes an error that names it."""
    try:
        return check(type(layer).__name__)
    except _core.Error:
        raise
    except TypeError:
        raise DTypeError(f"{type(layer).__name__}: an argument is of the wrong type: {name}={value!r}") from None


def count(layer: Module, name: str, value: int, least: int = 0) -> int:
    return checked(layer, name, value, lambda op: _core._checked_count(op, name, value, least))


def probability(layer: Module, name: str, value: float) -> float:
    checked(layer, name, value, lambda op: _core._checked_probability(op, name, value))
    return value


def epsilon(layer: Module, value: float) -> float:
    return checked(layer, "eps", value, lambda op: _core._checked_eps(op, value))


def floating(layer: Module, dtype: _DType | None) -> DType:
    given = _core.float32 if dtype is None else dtype
    return checked(layer, "dtype", dtype, lambda op: _core._checked_floating(op, given))


def add_parameter(layer: Module, name: str, shape: Sequence[int], dtype: DType, present: bool = True) -> None:
    """Registers a parameter for `reset_parameters` to fill, or None in its place."""
    layer._put(name, Parameter(_core.empty(shape, dtype)) if present else None, "parameter")


def draw_by_fan(fan: int, *tensors: Tensor | None) -> None:
    """PyTorch's default initialisation: uniform within `1 / sqrt(fan)` of zero."""
    bound = _core._fan_bound(fan)
    for tensor in tensors:
        if tensor is not None:
            init.uniform_(tensor, -bound, bound)


def fill(value: float, *tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None:
            init.constant_(tensor, value)


def place(layer: Module, device: _Device | None) -> None:
    """Moves a new layer, whose first values were drawn on the CPU so that they are the same for every device."""
    if device is not None:
        Module.to(layer, device=device)


def shown(layer: Module, *names: str) -> str:
    """Options as `extra_repr` gives them."""
    return ", ".join(f"{name}={getattr(layer, name)!r}" for name in names)
