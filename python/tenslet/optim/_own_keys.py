"""The keys that a user adds to a parameter group, as named tensors. docs/checkpoints.md describes their form."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tenslet._core import ArgumentError, DTypeError, Tensor, asarray, uint8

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


def write(op: str, group: int, keys: Mapping[Any, Any]) -> dict[str, Tensor]:
    """The entries of a state dict for one group. Functions and modules are the program's to give again."""
    pairs: list[Any] = []
    tensors: list[Tensor] = []
    for key, value in keys.items():
        try:
            if not callable(value):
                pairs.append(_encoded((key, value), tensors))
        except (TypeError, RecursionError) as error:
            raise DTypeError(f"{op}: cannot save the key {key!r} of group {group}: {error}") from None
    if not pairs:
        return {}
    text = asarray(np.frombuffer(bytearray(json.dumps(["dict", *pairs]).encode()), np.uint8))
    return {f"param_groups.{group}.own.{number}": tensor for number, tensor in enumerate([text, *tensors])}


def read(op: str, group: int, state: Mapping[str, Any]) -> dict[Any, Any]:
    """A copy of the keys that a state dict holds for one group."""
    prefix = f"param_groups.{group}.own."
    if f"{prefix}0" not in state:
        return {}

    def tensor_at(number: int) -> Tensor:
        return asarray(state[f"{prefix}{number}"]).detach().copy()

    try:
        text = tensor_at(0)
        keys = _decoded(json.loads(np.array(text).tobytes()), tensor_at) if text.dtype == uint8 else None
    except (ValueError, TypeError, KeyError, RecursionError):
        keys = None
    if not isinstance(keys, dict):
        raise ArgumentError(f"{op}: the state does not fit:\n  bad value in '{prefix}0': expected a group's own keys")
    return keys
