"""Saving and loading the state of a tree of modules. C++ checks and copies the tensors (src/nn/state_dict.h).

Most trees load in one call of C++. One with a user's code in its loading goes module by module, as in PyTorch, and is
put back from a copy if that fails.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tenslet import _core
from tenslet._core import ArgumentError, DTypeError, Tensor
from tenslet.nn._hooks import functions_at

if TYPE_CHECKING:
    from tenslet.nn._module import Module

EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict` passes over without `strict`."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def overrides(module: Module, method: str) -> bool:
    """Whether the user has replaced one of Module's methods, in a subclass or on the object."""
    for kind in type(module).__mro__:
        if method in kind.__dict__:
            return method in module.__dict__ or kind.__module__ != "tenslet.nn._module"
    return False


def prefixed_modules(root: Module) -> list[tuple[str, Module]]:
    """Each module under every path that leads to it, with the prefix of its keys."""
    return [(f"{path}." if path else "", module) for path, module in root._walk("", remove_duplicate=False)]


def own_tensors(module: Module, prefix: str) -> dict[str, Tensor]:
    """The parameters and persistent buffers of this module alone, by key."""
    return {prefix + name: tensor for name, tensor in module._tensors("parameter", "buffer").items()}


def all_tensors(root: Module) -> dict[str, Tensor]:
    """The same for the whole tree, detached, with none of the user's code run."""
    return {
        key: tensor.detach()
        for prefix, module in prefixed_modules(root)
        for key, tensor in own_tensors(module, prefix).items()
    }


def save_child(child: Module, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
    """Adds a child's state, through its own `state_dict`, which need not take PyTorch's arguments."""
    if overrides(child, "state_dict"):
        # Importing it takes longer than importing Tenslet.
        import inspect

        parameters = inspect.signature(child.state_dict).parameters
        if "prefix" not in parameters and all(each.kind != each.VAR_KEYWORD for each in parameters.values()):
            destination.update({prefix + key: value for key, value in child.state_dict().items()})
            return
    child.state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)


def _loads_itself(child: Module) -> bool:
    """Whether a child has a form of state that only its own `load_state_dict` knows."""
    return overrides(child, "state_dict") and overrides(child, "load_state_dict")


def _may_rename_keys(module: Module) -> bool:
    return overrides(module, "_load_from_state_dict") or bool(module._state_hooks)


def is_plain(root: Module) -> bool:
    """Whether a load is nothing but a copy into `all_tensors`."""
    for module in root.modules():
        has_extra_state = overrides(module, "get_extra_state") or overrides(module, "set_extra_state")
        if has_extra_state or _may_rename_keys(module) or (module is not root and _loads_itself(module)):
            return False
    return True


def _as_dict(state: Mapping[str, Any]) -> dict[str, Any]:
    if not hasattr(state, "items"):
        raise DTypeError(f"load_state_dict: expected a dict of tensors, got {type(state).__name__}")
    return {str(key): value for key, value in state.items()}


def load(root: Module, state: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    """Loads all of the state, or none."""
    if is_plain(root):
        return IncompatibleKeys(*_core._load_state(all_tensors(root), _as_dict(state), strict))
    before = _Snapshot(root)
    try:
        return load_by_module(root, state, strict)
    except BaseException:
        before.restore()
        raise


def check(root: Module, state: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    """Raises or returns as a load would, and leaves the state as it was."""
    if is_plain(root) and not _loads_itself(root):
        return IncompatibleKeys(*_core._check_state(all_tensors(root), _as_dict(state), strict))
    if not _loads_itself(root) and list(filter(_may_rename_keys, root.modules())):
        # Only running the user's code can tell which keys it takes.
        before = _Snapshot(root)
        try:
            return load_by_module(root, state, strict)
        finally:
            before.restore()
    # The keys are those that it saves. What the user's code adds may have any shape, so only its presence is checked.
    own, given, saved = all_tensors(root), _as_dict(state), root.state_dict()
    present = _core.zeros(0)
    expected = {key: own.get(key, present) for key in saved}
    given = {key: value if key in own else present for key, value in given.items()}
    return IncompatibleKeys(*_core._check_state(expected, given, strict))


def load_by_module(root: Module, state: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    """Calls each module's `_load_from_state_dict` and hooks. If it raises, part of the state may have been loaded."""
    given = _as_dict(state)
    tensors = {key: value.detach() for key, value in given.items() if isinstance(value, Tensor)}
    given |= _core._without_aliases(all_tensors(root), tensors)
    keys = IncompatibleKeys([], [])
    errors: list[str] = []
    _load_tree(root, given, "", strict, keys, errors)
    if strict:
        sections = (("missing", keys.missing_keys), ("unexpected", keys.unexpected_keys))
        errors[:0] = [f"{title}: {', '.join(names)}" for title, names in sections if names]
    if errors:
        raise ArgumentError("\n  ".join(["load_state_dict: the tensors do not fit the module", *errors]))
    return keys


def _load_tree(
    module: Module, state: dict[str, Any], prefix: str, strict: bool, keys: IncompatibleKeys, errors: list[str]
) -> None:
    module._load_from_state_dict(state, prefix, {}, True, keys.missing_keys, keys.unexpected_keys, errors)
    # One pass sorts the keys by child, which keeps the time linear in the number of children.
    by_child: dict[str, dict[str, Any]] = {}
    for key, value in state.items():
        if key.startswith(prefix):
            by_child.setdefault(key[len(prefix) :].partition(".")[0], {})[key] = value
    for name, child in module._entries():
        if child is None:
            continue
        inner, part = f"{prefix}{name}.", by_child.get(name, {})
        if not _loads_itself(child):
            _load_tree(child, part, inner, strict, keys, errors)
        elif part:
            local = {key.removeprefix(inner): value for key, value in part.items()}
            result = child.load_state_dict(local) if strict else child.load_state_dict(local, strict=False)
            if isinstance(result, IncompatibleKeys):
                keys.missing_keys.extend([inner + key for key in result.missing_keys])
                keys.unexpected_keys.extend([inner + key for key in result.unexpected_keys])
        else:
            keys.missing_keys.extend([inner + key for key in child.state_dict()])
    for hook in functions_at(module._state_hooks, "load"):
        hook(module, keys)


def load_own(
    module: Module, state: dict[str, Any], prefix: str, strict: bool, keys: IncompatibleKeys, errors: list[str]
) -> None:
    """Loads the tensors and the extra state of one module, and notes what does not fit."""
    own = {key: tensor.detach() for key, tensor in own_tensors(module, prefix).items()}
    missing: list[str] = []
    try:
        missing, _ = _core._load_state(own, {key: state[key] for key in own if key in state}, False)
    except ArgumentError as error:
        errors.append(str(error))
    known = set(own)
    if overrides(module, "set_extra_state"):
        known.add(prefix + EXTRA_STATE)
        if prefix + EXTRA_STATE in state:
            module.set_extra_state(state[prefix + EXTRA_STATE])
        else:
            missing.append(prefix + EXTRA_STATE)
    if not strict:
        return
    keys.missing_keys.extend(missing)
    children = {name for name, child in module._entries() if child is not None}
    for key in state:
        name, dot, _ = key.removeprefix(prefix).partition(".")
        if key.startswith(prefix) and key not in known and not (dot and name in children):
            keys.unexpected_keys.append(key)


class _Snapshot:
    """A copy of all that a load may change."""

    def __init__(self, root: Module) -> None:
        below = root.modules()
        tensors = {tensor.id: tensor for module in below for tensor in own_tensors(module, "").values()}
        self._tensors = [(each.detach(), each.detach().copy()) for each in tensors.values() if not each.is_read_only()]
        self._restorers: list[tuple[Any, Any]] = []
        for module in below:
            if module is not root and _loads_itself(module):
                self._restorers.append((module.load_state_dict, copy.deepcopy(module.state_dict())))
            elif overrides(module, "get_extra_state") and overrides(module, "set_extra_state"):
                self._restorers.append((module.set_extra_state, copy.deepcopy(module.get_extra_state())))

    def restore(self) -> None:
        for tensor, values in self._tensors:
            tensor[...] = values
        for restorer, state in self._restorers:
            restorer(state)
