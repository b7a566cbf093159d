"""`compile`: it takes the tensors out of a call's arguments and results, and leaves the rest to the graph compiler."""

import functools
import itertools
import operator
import types
from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from tenslet._core import ArgumentError, Tensor, _PlanCache, asarray

__all__ = ["Compiled", "compile"]

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# By the id of a tensor: its position, and itself.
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
    if is_argument and isinstance(value, np.ndarray):
        return _outline(asarray(value), tensors, is_argument)
    if kind in _PLAIN:
        return ("value", kind, value)
    if isinstance(value, float | complex | np.number):
        # Their text tells -0.0 from 0.0, and lets NaN equal itself.
        return ("number", kind, repr(value), _Unkeyed(value))
    if is_argument and _is_fixed(value):
        return ("value", kind, value)
    raise _OpaqueError(f"{'takes' if is_argument else 'returns'} a {kind.__name__}")


def _is_fixed(value: object) -> bool:
    """Whether an argument is one that cannot change without the compiler knowing: a dtype, a function or a module."""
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


def _with_tensors(value: Any) -> Any:
    """An argument with its arrays as tensors. A container that holds no array stays the caller's own."""
    if isinstance(value, np.ndarray):
        return asarray(value)
    if type(value) not in (tuple, list, dict):
        return value
    items = list(value.values() if isinstance(value, dict) else value)
    converted = [_with_tensors(item) for item in items]
    if all(map(operator.is_, items, converted)):
        return value
    return dict(zip(value, converted, strict=True)) if isinstance(value, dict) else type(value)(converted)


def _listed(tensors: _Found) -> list[Tensor]:
    return [tensor for _, tensor in tensors.values()]


class Compiled(Generic[_Parameters, _Result]):
    """What `compile` gives. Call it as the function."""

    def __init__(self, function: Callable[_Parameters, _Result], max_plans: int, strict: bool) -> None:
        if max_plans < 1:
            raise ArgumentError(f"compile: expected max_plans to be at least 1, got {max_plans}")
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., Any] = function
        self._plans = _PlanCache(max_plans)
        self._max_variants = 4 * max_plans
        self._strict = strict
        # By the outline of the arguments: a number for the cache, or the reason why the results cannot be outlined.
        self._variants: dict[Any, int | str] = {}
        self._numbers = itertools.count()

    def __call__(self, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        result: _Result = self._run(args, kwargs, names_ops=False)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def ops(self, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> list[str]:
        """Runs it, and names the op of each step. Raises ArgumentError, with the reason, if it would run eagerly."""
        names: list[str] = self._run(args, kwargs, names_ops=True)
        return names

    @property
    def plan_count(self) -> int:
        """How many plans it holds."""
        return len(self._plans)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], names_ops: bool) -> Any:
        strict = self._strict or names_ops
        inputs: _Found = {}
        outline = None

        def body(placeholders: list[Tensor]) -> tuple[list[Tensor], Any]:
            traced = _fill(outline, placeholders)
            result = self._function(*traced[0], **traced[1])
            given = {id(tensor): (index, tensor) for index, tensor in enumerate(placeholders)}
            if _outline(traced, given, is_argument=True) != outline:
                raise _OpaqueError("changes a list or a dict among its arguments")
            outputs: _Found = {}
            form = _outline(result, outputs, is_argument=False)
            return _listed(outputs), form

        try:
            outline = _outline((args, kwargs), inputs, is_argument=True)
            variant = self._variants.get(outline)
            if variant is None:
                if len(self._variants) >= self._max_variants:
                    self._variants.clear()
                variant = self._variants[outline] = next(self._numbers)
            if isinstance(variant, str):
                raise _OpaqueError(variant)
            found = self._plans.run(body, _listed(inputs), variant, strict, names_ops)
        except _OpaqueError as error:
            if strict:
                raise ArgumentError(f"compile: the function {error}") from None
            if outline is not None:
                self._variants[outline] = str(error)
            found = None
        if found is not None:
            return found if names_ops else _fill(found[1], found[0])
        return self._function(*_with_tensors(args), **_with_tensors(kwargs))


@overload
def compile(
    function: Callable[_Parameters, _Result], /, *, max_plans: int = 64, strict: bool = False
) -> Compiled[_Parameters, _Result]: ...
@overload
def compile(
    *, max_plans: int = 64, strict: bool = False
) -> Callable[[Callable[_Parameters, _Result]], Compiled[_Parameters, _Result]]: ...
def compile(function: Callable[..., Any] | None = None, /, *, max_plans: int = 64, strict: bool = False) -> Any:
    """A function or a module that runs as an optimised graph, traced once for each set of input layouts.

    Where it cannot be traced it runs eagerly, or raises ArgumentError if `strict`. It is also a decorator.
    """
    if function is None:
        return functools.partial(compile, max_plans=max_plans, strict=strict)
    if not callable(function):
        raise ArgumentError(f"compile: expected a function or a module, got {type(function).__name__}")
    return Compiled(function, max_plans, strict)
