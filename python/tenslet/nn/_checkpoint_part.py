"""A module as a part of a checkpoint, which holds nothing but tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tenslet import _plain_data
from tenslet._core import ArgumentError, DTypeError, Tensor
from tenslet.nn import _state
from tenslet.nn._state import EXTRA_STATE

if TYPE_CHECKING:
    from tenslet.nn._module import Module


def _is_extra_state(key: object) -> bool:
    return isinstance(key, str) and key.rpartition(".")[2] == EXTRA_STATE


class CheckpointPart:
    """What `save_checkpoint` and `load_checkpoint` call in a module's place."""

    def __init__(self, module: Module) -> None:
        self._module = module

    def state_dict(self) -> dict[str, Any]:
        """The module's, with each extra state that is no tensor written as plain data."""
        state: dict[str, Any] = {}
        for key, value in self._module.state_dict().items():
            if not _is_extra_state(key) or isinstance(value, Tensor):
                state[key] = value
                continue
            try:
                state |= _plain_data.write(f"{key}.", value)
            except TypeError as error:
                raise DTypeError(f"save_checkpoint: cannot save {key!r}: {error}") from None
        return state

    def check_state_dict(self, state: dict[str, Tensor]) -> None:
        self._module.check_state_dict(self._as_module_state(state))

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        if _state.overrides(self._module, "load_state_dict"):
            self._module.load_state_dict(self._as_module_state(state))
        else:
            # `load_checkpoint` holds a copy to go back to, so this needs no second one.
            _state.load_by_module(self._module, self._as_module_state(state), strict=True)

    def destinations(self) -> dict[str, Tensor] | None:
        """The tensors that C++ may swap the state into, with no copy; None if a user's code has to run."""
        is_plain = _state.is_plain(self._module) and not _state.overrides(self._module, "load_state_dict")
        return _state.all_tensors(self._module) if is_plain else None

    def _as_module_state(self, stored: dict[str, Tensor]) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for key, tensor in stored.items():
            stem, _, number = key.rpartition(".")
            if not _is_extra_state(stem):
                state[key] = tensor
            elif number == "0":
                try:
                    state[stem] = _plain_data.read(f"{stem}.", stored)
                except ValueError as error:
                    raise ArgumentError(f"load_checkpoint: bad value in {key!r}: {error}") from None
        # The first release's checkpoints have no extra state, and no weights of a Model that a module holds. Those stay
        # as they are.
        for prefix, module in _state.prefixed_modules(self._module):
            if prefix + EXTRA_STATE not in state and _state.overrides(module, "get_extra_state"):
                state[prefix + EXTRA_STATE] = module.get_extra_state()
            if prefix and module._may_be_absent_from_checkpoints:
                weights = _state.own_tensors(module, prefix)
                if state.keys().isdisjoint(weights):
                    state |= weights
        return state
