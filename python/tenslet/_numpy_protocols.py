"""How NumPy treats a tensor: `ndarray + tensor` gives a tensor, and NumPy's other functions see an array."""

from collections.abc import Callable
from typing import Any

from tenslet._core import Tensor

# For each ufunc that stands for an operator, the method that Python would call on the right operand.
_REFLECTED = {
    "add": "__radd__",
    "subtract": "__rsub__",
    "multiply": "__rmul__",
    "divide": "__rtruediv__",
    "floor_divide": "__rfloordiv__",
    "remainder": "__rmod__",
    "power": "__rpow__",
    "matmul": "__rmatmul__",
    "bitwise_and": "__rand__",
    "bitwise_or": "__ror__",
    "bitwise_xor": "__rxor__",
    "left_shift": "__rlshift__",
    "right_shift": "__rrshift__",
    "equal": "__eq__",
    "not_equal": "__ne__",
    "less": "__gt__",
    "less_equal": "__ge__",
    "greater": "__lt__",
    "greater_equal": "__le__",
}


def _as_arrays(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.numpy()
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_as_arrays(item) for item in value)
    return value


def _call_on_arrays(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    return function(*_as_arrays(args), **{name: _as_arrays(value) for name, value in kwargs.items()})


def _array_ufunc(self: Tensor, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
    # `ndarray += tensor` comes with an `out`, and writes to the array.
    if method == "__call__" and not kwargs and ufunc.__name__ in _REFLECTED and inputs[1] is self:
        return getattr(self, _REFLECTED[ufunc.__name__])(inputs[0])
    return _call_on_arrays(getattr(ufunc, method), inputs, kwargs)


def _array_function(self: Tensor, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    # The function itself would come back here for a tensor inside any other kind of container.
    return _call_on_arrays(getattr(function, "_implementation", function), args, kwargs)


def install() -> None:
    for name, method in {"__array_ufunc__": _array_ufunc, "__array_function__": _array_function}.items():
        setattr(Tensor, name, method)
