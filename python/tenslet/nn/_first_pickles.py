"""Reads the modules that the first release pickled. Those name `_core._Role` and `_module._blank_module`."""

import enum
from typing import Any

from tenslet import _core


class _Role(enum.Enum):
    parameter = 0
    buffer = 1
    transient_buffer = 2
    attribute = 3


setattr(_core, _Role.__name__, _Role)


def blank_module(kind: Any, recipe: object) -> Any:
    return kind.__new__(kind)


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A module's attributes in today's form."""
    if "_registered" not in state:
        return state
    roles = {name: "child" if role is None else role.name for name, role in state["_registered"].items()}
    dropped = ("_registered", "_recipe", "_options", "_made_with", "_arguments")
    return {name: value for name, value in state.items() if name not in dropped} | {
        "_roles": {name: role for name, role in roles.items() if role != "attribute"},
        "_child_names": [name for name, role in roles.items() if role == "child"],
    }
