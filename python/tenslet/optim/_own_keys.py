"""The keys that a user adds to a parameter group, as named tensors. docs/checkpoints.md describes their form."""

from collections.abc import Mapping
from typing import Any

from tenslet import _plain_data
from tenslet._core import ArgumentError, DTypeError, Tensor


def write(op: str, group: int, keys: Mapping[Any, Any]) -> dict[str, Tensor]:
    """The entries of a state dict for one group. Functions and modules are left out."""
    saved = {key: value for key, value in keys.items() if not callable(value)}
    # Each is tried alone first, so that the error can name it.
    for key, value in saved.items():
        try:
            _plain_data.write("", {key: value})
        except TypeError as error:
            raise DTypeError(f"{op}: cannot save the key {key!r} of group {group}: {error}") from None
    return _plain_data.write(f"param_groups.{group}.own.", saved) if saved else {}


def read(op: str, group: int, state: Mapping[str, Any]) -> dict[Any, Any]:
    """A copy of the keys that a state dict holds for one group."""
    prefix = f"param_groups.{group}.own."
    if f"{prefix}0" not in state:
        return {}
    try:
        keys = _plain_data.read(prefix, state)
    except ValueError:
        keys = None
    if not isinstance(keys, dict):
        raise ArgumentError(f"{op}: the state does not fit:\n  bad value in '{prefix}0': expected a group's own keys")
    return keys
