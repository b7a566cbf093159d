"""Python's plain values as tensors, so that a checkpoint can hold them. docs/checkpoints.md describes their form."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tenslet._core import Tensor, asarray, uint8

_SCALARS = (type(None), bool, int, float, str)
_COLLECTIONS: dict[str, Callable[[Iterable[Any]], Any]] = {
    kind.__name__: kind for kind in (list, tuple, set, frozenset, bytes, dict)
}
_ARRAYS: dict[str, Callable[[Tensor], Any]] = {
    "tensor": lambda tensor: tensor,
    "array": np.array,
    "scalar": lambda tensor: np.array(tensor)[()],
}


def _encoded(value: Any, tensors: list[Tensor]) -> Any:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind in _COLLECTIONS.values():
        return [kind.__name__, *(_encoded(item, tensors) for item in (value.items() if kind is dict else value))]
    if isinstance(value, Tensor):
        tensors.append(value.detach())
        return ["tensor", len(tensors)]
    if kind is np.ndarray or isinstance(value, np.generic):
        tensors.append(asarray(np.array(value)))
        return ["array" if kind is np.ndarray else "scalar", len(tensors)]
    raise TypeError(f"expected numbers, strings, arrays or collections of them, got {kind.__name__}")


def _decoded(value: Any, tensor_at: Callable[[int], Tensor]) -> Any:
    if type(value) in _SCALARS:
        return value
    kind, *items = value
    if kind in _ARRAYS:
        return _ARRAYS[kind](tensor_at(*items))
    return _COLLECTIONS[kind](_decoded(item, tensor_at) for item in items)


def write(prefix: str, value: Any) -> dict[str, Tensor]:
    """The value as JSON under `prefix + "0"`, and its tensors and arrays under the next numbers.

    Raises TypeError for anything but plain data.
    """
    tensors: list[Tensor] = []
    try:
        text = json.dumps(_encoded(value, tensors))
    except RecursionError as error:
        raise TypeError(str(error)) from None
    encoded = asarray(np.frombuffer(bytearray(text.encode()), np.uint8))
    return {f"{prefix}{number}": tensor for number, tensor in enumerate([encoded, *tensors])}


def read(prefix: str, state: Mapping[str, Any]) -> Any:
    """A copy of the value that `write` was given. Raises ValueError if the entries are damaged."""

    def tensor_at(number: int) -> Tensor:
        return asarray(state[f"{prefix}{number}"]).detach().copy()

    try:
        text = tensor_at(0)
        if text.dtype != uint8:
            raise TypeError(f"expected uint8, got {text.dtype.name}")
        return _decoded(json.loads(np.array(text).tobytes()), tensor_at)
    except (TypeError, KeyError, RecursionError) as error:
        raise ValueError(str(error)) from None
