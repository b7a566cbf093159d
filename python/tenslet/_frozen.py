"""Takes the tensors out of a frozen function's arguments and results, so that a plan can stand in for the function.

What is left, the nesting and the plain values, is the outline. It is what JAX calls a pytree's treedef.
"""

import functools
import itertools
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tenslet._core import ArgumentError, Tensor, _abandon_trace

# Maps a tensor's id to its position in the flat list, and to the tensor.
_Found = dict[int, tuple[int, Tensor]]
_PLAIN = (bool, int, str, bytes, type(None))


class _OpaqueError(Exception):
    """A value that may hide tensors, or may change unseen."""


def _outline(value: object, tensors: _Found, is_argument: bool) -> Any:
    """A hashable form of nested tuples, lists and dicts, whose tensors go to `tensors`."""
    if isinstance(value, Tensor):
        # A tensor that is given twice stays one object, which `query is key` relies on.
        return ("tensor", tensors.setdefault(id(value), (len(tensors), value))[0])
    kind = type(value)
    if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        assert isinstance(value, tuple | list)
        return ("sequence", kind, tuple([_outline(item, tensors, is_argument) for item in value]))
    if isinstance(value, dict) and kind is dict:
        return ("dict", _outline(list(value.items()), tensors, is_argument))
    if kind in _PLAIN:
        return ("value", kind, value)
    if isinstance(value, float | complex | np.number):
        # Compared by repr, which tells -0.0 from 0.0 and lets NaN equal itself.
        return ("number", kind, repr(value), _Unkeyed(value))
    if is_argument and _is_fixed(value):
        return ("value", kind, value)
    raise _OpaqueError(f"{'takes' if is_argument else 'returns'} a {kind.__name__}")


def _is_fixed(value: object) -> bool:
    """Whether an argument is a constant that is known by its identity: a dtype, a function or a module."""
    is_ours = any(kind.__module__.startswith(("tenslet", "nanobind")) for kind in type(value).__mro__)
    return isinstance(value, Hashable) and (is_ours or isinstance(value, types.FunctionType | type))


class _Unkeyed:
    """Carries a value in an outline without taking part in comparisons."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unkeyed)

    def __hash__(self) -> int:
        return 0


def _fill(outline: Any, tensors: list[Tensor]) -> Any:
    match outline[0]:
        case "tensor":
            return tensors[outline[1]]
        case "sequence":
            items = [_fill(item, tensors) for item in outline[2]]
            return outline[1](*items) if hasattr(outline[1], "_fields") else outline[1](items)
        case "dict":
            return dict(_fill(outline[1], tensors))
        case "number":
            return outline[3].value
    return outline[2]


def _listed(tensors: _Found) -> list[Tensor]:
    return [tensor for _, tensor in tensors.values()]


class Frozen:
    """The calls of one frozen function. An outline of None stands for distinct tensors by position."""

    def __init__(self, max_plans: int) -> None:
        self._max_variants = 4 * max_plans
        # Maps the arguments' outline to the number that keys their plans in the cache.
        self._variants: dict[Any, int] = {}
        self._numbers = itertools.count(1)

    def flatten(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], strict: bool
    ) -> tuple[list[Tensor], int, Any] | None:
        """The tensors, the variant and the outline of the arguments, or None if no plan can take them."""
        inputs: _Found = {}
        try:
            outline = _outline((args, kwargs), inputs, is_argument=True)
        except _OpaqueError as error:
            if strict:
                raise ArgumentError(f"compile: the function {error}") from None
            return None
        variant = self._variants.get(outline)
        if variant is None:
            if len(self._variants) >= self._max_variants:
                self._variants.clear()
            variant = self._variants[outline] = next(self._numbers)
        return _listed(inputs), variant, outline

    @staticmethod
    def trace(
        function: Callable[..., Any], outline: Any, placeholders: list[Tensor]
    ) -> tuple[list[Tensor], Callable[[list[Tensor]], Any] | None]:
        """Calls the function. Gives the tensors of its result, and what builds such a result from others."""
        args, kwargs = (placeholders, {}) if outline is None else _fill(outline, placeholders)
        result = function(*args, **kwargs)
        given = {id(tensor): (index, tensor) for index, tensor in enumerate(placeholders)}
        outputs: _Found = {}
        try:
            if outline is not None and _outline((args, kwargs), given, is_argument=True) != outline:
                raise _OpaqueError("changes a list or a dict among its arguments")
            form = _outline(result, outputs, is_argument=False)
        except _OpaqueError as error:
            _abandon_trace(str(error))
            raise
        return _listed(outputs), None if isinstance(result, Tensor) else functools.partial(_fill, form)
