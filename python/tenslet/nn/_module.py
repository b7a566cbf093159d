"""Module: a tree of parameters, buffers and child modules, each of which is an ordinary attribute."""

import copyreg
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from tenslet import _core
from tenslet._core import ArgumentError, DTypeError, Tensor
from tenslet.nn import _conversion, _first_pickles, _hooks, _state
from tenslet.nn._checkpoint_part import CheckpointPart
from tenslet.nn._hooks import RemovableHandle
from tenslet.nn._parameter import Parameter
from tenslet.nn._state import IncompatibleKeys

if TYPE_CHECKING:
    from tenslet._core import _Device, _DType

_Item = TypeVar("_Item")
_Self = TypeVar("_Self", bound="Module")
_Hook = Callable[..., Any]
# A transient buffer is left out of the state dict.
_Role = Literal["parameter", "buffer", "transient_buffer", "child"]

# Modules often hold a function, such as `relu`. It is copied and pickled by name, as Python's own are.
copyreg.pickle(type(_core.relu), lambda function: function.__name__)
_blank_module = _first_pickles.blank_module


class _Listing(list[_Item]):
    """A list that `next` takes too, as it takes PyTorch's generators. Unlike those, it can be read twice."""

    _cursor: Iterator[_Item] | None = None

    def __next__(self) -> _Item:
        if self._cursor is None:
            self._cursor = iter(self)
        return next(self._cursor)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


class Module(_core._Callable):
    """A layer or a network: subclass it, assign modules and parameters to attributes, and define `forward`."""

    # Whether dropout and batch normalisation act as in training.
    training: bool = True

    # The registered values are in `__dict__` like any other, so that reading one costs nothing extra.
    _roles: dict[str, _Role]
    _child_names: list[str]
    _call_hooks: list[RemovableHandle]
    _state_hooks: list[RemovableHandle]
    _may_be_absent_from_checkpoints = False

    def __new__(cls: type[_Self], *args: Any, **kwargs: Any) -> _Self:
        module = super().__new__(cls)
        module.__dict__.update(_roles={}, _child_names=[], _call_hooks=[], _state_hooks=[])
        return module

    def __init__(self) -> None:
        pass

    def _no_forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes. Call the module itself, rather than this, so that its hooks run."""
        raise NotImplementedError(f"forward: {type(self).__name__} does not define it")

    # As an attribute, it lets a subclass give it any signature.
    forward: Callable[..., Any] = _no_forward

    def _call_with_hooks(self, /, *args: Any, **kwargs: Any) -> Any:
        """The base class's `__call__` calls this if there are `_call_hooks`, and otherwise `forward` itself."""
        return _hooks.call_with_hooks(self, args, kwargs)

    # Registering.

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter, as assigning it does. None holds the place of an absent one."""
        self._register("register_parameter", name, param, "parameter")

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds a tensor that is not trained. It is in `state_dict()` if it is `persistent`."""
        self._register("register_buffer", name, tensor, "buffer" if persistent else "transient_buffer")

    def register_module(self, name: str, module: "Module | None") -> None:
        """Adds a child, as assigning it does."""
        self._register("register_module", name, module, "child")

    add_module = register_module

    def _register(self, op: str, name: str, value: Any, role: _Role) -> None:
        if not isinstance(name, str):
            raise DTypeError(f"{op}: expected a str for the name, got {type(name).__name__}")
        if name not in self._roles and hasattr(self, name):
            raise ArgumentError(f"{op}: expected a new name, got {name!r}, which is an attribute")
        self._put(name, value, role)

    def _put(self, name: str, value: Any, role: _Role) -> None:
        """Registers a value in place of whatever has its name."""
        owner = type(self).__name__
        kind: type[Any] = Module if role == "child" else Parameter if role == "parameter" else Tensor
        if value is not None and not isinstance(value, kind):
            raise DTypeError(f"{owner}: expected a {kind.__name__} or None for {name!r}, got {type(value).__name__}")
        if not name or "." in name:
            raise ArgumentError(f"{owner}: expected a name that is not empty and has no dot, got {name!r}")
        if isinstance(value, Module) and id(self) in {id(below) for _, below in value._walk("", True)}:
            raise ArgumentError(f"{owner}: cannot make {name!r} a child of a module that it holds, or of itself")
        if (self._roles.get(name, role) == "child") != (role == "child"):
            self._unregister(name)
        if role == "child" and name not in self._roles:
            self._child_names.append(name)
        self._roles[name] = role
        self.__dict__[name] = value

    def _unregister(self, name: str) -> None:
        if self._roles.pop(name, None) == "child":
            self._child_names.remove(name)

    def __setattr__(self, name: str, value: Any) -> None:
        role = self._roles.get(name)
        if isinstance(value, Parameter):
            self._put(name, value, "parameter")
        elif role is not None:
            self._put(name, value, role)
        elif isinstance(value, Module):
            self._put(name, value, "child")
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._unregister(name)

    # Listing.

    def _entries(self) -> list[tuple[str, Any]]:
        """The children, with those that are repeated or None."""
        return [(name, self.__dict__[name]) for name in self._child_names]

    def _tensors(self, *roles: _Role) -> dict[str, Tensor]:
        """This module's own tensors of these roles, by name: the parameters, and then the buffers."""
        names = [name for name, role in self._roles.items() if role in roles and self.__dict__[name] is not None]
        names.sort(key=lambda name: self._roles[name] != "parameter")
        return {name: self.__dict__[name] for name in names}

    def _walk(self, prefix: str, remove_duplicate: bool) -> list[tuple[str, "Module"]]:
        """This module and all below it with their paths, depth first."""
        found: list[tuple[str, Module]] = []
        seen: set[int] = set()
        stack = [(prefix, self)]
        while stack:
            path, module = stack.pop()
            if module is not None and not (remove_duplicate and id(module) in seen):
                seen.add(id(module))
                found.append((path, module))
                if module._child_names:
                    stack += [(_joined(path, name), child) for name, child in reversed(module._entries())]
        return found

    def _named_tensors(self, prefix: str, recurse: bool, remove_duplicate: bool, *roles: _Role) -> _Listing[Any]:
        found: _Listing[Any] = _Listing()
        seen: set[int] = set()
        for path, module in self._walk(prefix, remove_duplicate) if recurse else [(prefix, self)]:
            for name, tensor in module._tensors(*roles).items():
                if not (remove_duplicate and tensor.id in seen):
                    seen.add(tensor.id)
                    found.append((_joined(path, name), tensor))
        return found

    def parameters(self, recurse: bool = True) -> _Listing[Parameter]:
        """The parameters of this module and of all below it, each once."""
        return _Listing([parameter for _, parameter in self.named_parameters(recurse=recurse)])

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> _Listing[tuple[str, Parameter]]:
        """Pairs of a dotted name and a parameter. A shared one is under its first name."""
        return self._named_tensors(prefix, recurse, remove_duplicate, "parameter")

    def buffers(self, recurse: bool = True) -> _Listing[Tensor]:
        """The buffers of this module and of all below it, each once."""
        return _Listing([buffer for _, buffer in self.named_buffers(recurse=recurse)])

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> _Listing[tuple[str, Tensor]]:
        """Pairs of a dotted name and a buffer."""
        return self._named_tensors(prefix, recurse, remove_duplicate, "buffer", "transient_buffer")

    def children(self) -> _Listing["Module"]:
        """The modules right below this one, each once."""
        return _Listing([child for _, child in self.named_children()])

    def named_children(self) -> _Listing[tuple[str, "Module"]]:
        """Pairs of a name and a child."""
        distinct: dict[int, tuple[str, Module]] = {}
        for name, child in self._entries():
            if child is not None:
                distinct.setdefault(id(child), (name, child))
        return _Listing(distinct.values())

    def modules(self) -> _Listing["Module"]:
        """This module and all below it, each once."""
        return _Listing([module for _, module in self.named_modules()])

    def named_modules(self, *, prefix: str = "", remove_duplicate: bool = True) -> _Listing[tuple[str, "Module"]]:
        """Pairs of a dotted name and a module, from this one down."""
        return _Listing(self._walk(prefix, remove_duplicate))

    def get_submodule(self, target: str) -> "Module":
        """The module at a dotted path."""
        found: Any = self
        for name in target.split(".") if target else ():
            found = found.__dict__.get(name)
            if not isinstance(found, Module):
                raise AttributeError(f"get_submodule: {type(self).__name__} has no module {target!r}")
        module: Module = found
        return module

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        module: Any = self
        rest = target
        # A Model's own names may have dots.
        while isinstance(module, Module):
            if isinstance(found := module._tensors("parameter").get(rest), Parameter):
                return found
            name, _, rest = rest.partition(".")
            module = module.__dict__.get(name)
        raise AttributeError(f"get_parameter: {type(self).__name__} has no parameter {target!r}")

    def apply(self: _Self, fn: Callable[["Module"], object]) -> _Self:
        """Calls a function on every module below this one, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Hooks.

    def register_forward_pre_hook(
        self, hook: _Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args)` before `forward`. It may return other arguments."""
        return RemovableHandle(self._call_hooks, "forward_pre", hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: _Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args, output)` after `forward`. It may return another output."""
        return RemovableHandle(self._call_hooks, "forward", hook, prepend, with_kwargs, always_call)

    def register_full_backward_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_output)` before the module's backward pass. It may return other gradients."""
        return RemovableHandle(self._call_hooks, "backward_pre", hook, prepend)

    def register_full_backward_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_input, grad_output)` after its backward pass. It may return another `grad_input`."""
        return RemovableHandle(self._call_hooks, "backward", hook, prepend)

    def register_state_dict_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Calls `hook(module, prefix, keep_vars)` before the module's state is read."""
        return RemovableHandle(self._state_hooks, "save_pre", hook)

    def register_state_dict_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Calls `hook(module, state_dict, prefix, local_metadata)`, which may change the dict, once it is filled."""
        return RemovableHandle(self._state_hooks, "save", hook)

    def register_load_state_dict_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Calls `hook(module, ...)`, with the arguments of `_load_from_state_dict`, before the module is loaded."""
        return RemovableHandle(self._state_hooks, "load_pre", hook)

    def register_load_state_dict_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Calls `hook(module, incompatible_keys)` after the module and its children are loaded."""
        return RemovableHandle(self._state_hooks, "load", hook)

    # State.

    def state_dict(
        self, *, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters, persistent buffers and extra state, by PyTorch's keys.

        The tensors share memory with the module's, and are detached unless `keep_vars` is set.
        """
        state = {} if destination is None else destination
        for hook in _hooks.functions_at(self._state_hooks, "save_pre"):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._entries():
            if child is not None:
                _state.save_child(child, state, f"{prefix}{name}.", keep_vars)
        for hook in _hooks.functions_at(self._state_hooks, "save"):
            hook(self, state, prefix, {})
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Copies tensors or arrays into the module's own, converting between floating dtypes.

        If they do not fit, one ArgumentError lists every missing, unexpected and misshapen key, and nothing changes.
        Without `strict`, missing and unexpected keys are returned instead.
        """
        return _state.load(self, state_dict, bool(strict))

    def check_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Raises or returns as `load_state_dict` would, and changes nothing."""
        return _state.check(self, state_dict, bool(strict))

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep any other value in the state dict, under "_extra_state"."""
        raise NotImplementedError(f"get_extra_state: {type(self).__name__} does not define it")

    def set_extra_state(self, state: Any) -> None:
        """Takes back what `get_extra_state` gave."""
        raise NotImplementedError(f"set_extra_state: {type(self).__name__} does not define it")

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Adds the state of this module alone. As in PyTorch, a subclass may override it, and the next."""
        for key, tensor in _state.own_tensors(self, prefix).items():
            destination[key] = tensor if keep_vars else tensor.detach()
        if _state.overrides(self, "get_extra_state"):
            destination[prefix + _state.EXTRA_STATE] = self.get_extra_state()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for hook in _hooks.functions_at(self._state_hooks, "load_pre"):
            hook(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        _state.load_own(self, state_dict, prefix, strict, IncompatibleKeys(missing_keys, unexpected_keys), error_msgs)

    def _checkpoint_part(self) -> CheckpointPart:
        return CheckpointPart(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({"_call_hooks": [], "_state_hooks": []} | _first_pickles.upgraded(state))
        # A shallow copy has attributes of its own, so it needs its own record of them.
        self.__dict__.update(_roles=dict(self._roles), _child_names=list(self._child_names))

    # Modes and conversions.

    def train(self: _Self, mode: bool = True) -> _Self:
        """Sets `training`, here and below, and returns the module."""
        self.training = bool(mode)
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: _Self) -> _Self:
        """`train(False)`."""
        return self.train(False)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the parameters' gradients, to None or else to zeros."""
        for parameter in self.parameters():
            parameter.grad = None if set_to_none or parameter.grad is None else _core.zeros_like(parameter)

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        """Freezes the parameters with False, and thaws them with True."""
        for parameter in self.parameters():
            parameter.requires_grad = bool(requires_grad)
        return self

    def to(
        self: _Self, *targets: "_DType | _Device | None", dtype: "_DType | None" = None, device: "_Device | None" = None
    ) -> _Self:
        """Moves the parameters and buffers to a device, converts the floating ones to a floating dtype, or both.

        Each parameter stays the same object, so ties hold, and optimizers follow with their running state.
        """
        _conversion.convert(self, *_conversion.dtype_and_device(targets, dtype, device))
        return self

    def cpu(self: _Self) -> _Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self: _Self, device: "int | _Device | None" = None) -> _Self:
        """`to("cuda")`, or to the GPU of that number."""
        return self.to(device="cuda" if device is None else f"cuda:{device}" if isinstance(device, int) else device)

    def half(self: _Self) -> _Self:
        """`to(float16)`."""
        return self.to(_core.float16)

    def bfloat16(self: _Self) -> _Self:
        """`to(bfloat16)`."""
        return self.to(_core.bfloat16)

    def float(self: _Self) -> _Self:
        """`to(float32)`."""
        return self.to(_core.float32)

    def double(self: _Self) -> _Self:
        """`to(float64)`."""
        return self.to(_core.float64)

    def extra_repr(self) -> str:
        """The text in parentheses after the class's name, where the module is printed."""
        return ""

    def __repr__(self) -> str:
        extra = self.extra_repr().splitlines()
        children = [f"({name}): {child!r}" for name, child in self._entries()]
        if not children and len(extra) <= 1:
            return f"{type(self).__name__}({''.join(extra)})"
        return "\n".join([f"{type(self).__name__}(", *extra, *children]).replace("\n", "\n  ") + "\n)"
