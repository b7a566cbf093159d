"""Module, which shows the C++ tree of modules as attributes."""

import copyreg
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, TypeVar

from tenslet import _core
from tenslet._core import ArgumentError, DTypeError, Tensor, _NativeModule, _Role
from tenslet.nn._parameter import Parameter, _holding

if TYPE_CHECKING:
    from tenslet._core import _Device, _DType

_Item = TypeVar("_Item")
_Self = TypeVar("_Self", bound="Module")

# Modules often hold a function, such as `relu`. It is copied and pickled by name, as Python's own are.
copyreg.pickle(type(_core.relu), lambda function: function.__name__)


class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict` passes over without `strict`."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class _Listing(list[_Item]):
    """A list that `next` takes too, as it takes PyTorch's generators. Unlike those, it can be read twice."""

    _cursor: Iterator[_Item] | None = None

    def __next__(self) -> _Item:
        if self._cursor is None:
            self._cursor = iter(self)
        return next(self._cursor)


@contextmanager
def _undrawn() -> Iterator[None]:
    """Makes layers whose weights are about to be replaced, without using the random generator."""
    previous = _NativeModule.set_drawing_weights(False)
    try:
        yield
    finally:
        _NativeModule.set_drawing_weights(previous)


def _check_device(layer: object, device: "_Device | None") -> None:
    if device not in (None, "cpu", _core.Target.cpu):
        raise ArgumentError(f'{type(layer).__name__}: expected the device "cpu", got {device!r}')


def _check_name(op: str, module: "Module", name: str) -> None:
    if not isinstance(name, str):
        raise DTypeError(f"{op}: expected a str for the name, got {type(name).__name__}")
    if name not in module._registered and hasattr(module, name):
        raise ArgumentError(f"{op}: expected a new name, got {name!r}, which is an attribute")


def _blank_module(kind: type[_Self], recipe: tuple[Any, ...] | None) -> _Self:
    module = Module.__new__(kind)
    if recipe is not None:
        with _undrawn():
            module.__dict__["_native"] = getattr(_NativeModule, recipe[0])(*recipe[1:])
    return module


class Module:
    """A layer or a network: subclass it, assign modules and parameters to attributes, and define `forward`."""

    _native: _NativeModule
    # The role of each registered attribute, in order; None for a child.
    _registered: dict[str, _Role | None]
    # For a layer that C++ computes, the name of what makes its native half, and the arguments.
    _recipe: tuple[Any, ...] | None = None

    def __new__(cls: type[_Self], *args: Any, **kwargs: Any) -> _Self:
        module = super().__new__(cls)
        module.__dict__.update(_native=_NativeModule(), _registered={})
        return module

    def __init__(self) -> None:
        pass

    def _no_forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes. Call the module itself, rather than this."""
        raise NotImplementedError(f"forward: {type(self).__name__} does not define it")

    # As an attribute, it lets a subclass give it any signature.
    forward: Callable[..., Any] = _no_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter, as assigning it does. None holds the place of an absent one."""
        _check_name("register_parameter", self, name)
        self._put(name, param, _Role.parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds a tensor that is not trained. It is in `state_dict()` if it is `persistent`."""
        _check_name("register_buffer", self, name)
        self._put(name, tensor, _Role.buffer if persistent else _Role.transient_buffer)

    def register_module(self, name: str, module: "Module | None") -> None:
        """Adds a child, as assigning it does."""
        _check_name("register_module", self, name)
        self._put(name, module, None)

    add_module = register_module

    def _put(self, name: str, value: Any, role: _Role | None) -> None:
        kind: type[Any] = Module if role is None else Parameter if role == _Role.parameter else Tensor
        if value is not None and not isinstance(value, kind):
            raise DTypeError(
                f"{type(self).__name__}: expected a {kind.__name__} or None for {name!r}, got {type(value).__name__}"
            )
        if role is not None:
            self._native.put_tensor(name, value, role)
        elif value is None:
            self._native.put_child(name, None, None)
        else:
            # A layer that C++ computes calls back into Python for a child that C++ does not.
            calls_back = self._recipe is not None and not value._is_computed_natively()
            self._native.put_child(name, value._native, value if calls_back else None)
        previous = self._registered.get(name, role)
        if previous == _Role.attribute or (previous is None) != (role is None):
            self._registered.pop(name, None)
        self._registered[name] = role
        self.__dict__[name] = value

    def _is_computed_natively(self) -> bool:
        return False

    def __setattr__(self, name: str, value: Any) -> None:
        role = self._registered.get(name)
        if isinstance(value, Parameter):
            self._put(name, value, _Role.parameter)
        elif isinstance(value, Module) and role in (None, _Role.attribute):
            self._put(name, value, None)
        elif name in self._registered:
            self._put(name, value, role)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in self._registered:
            self._native.withdraw(name)
            # A layer goes on computing with whatever tensor is assigned to the name.
            if self._registered.pop(name) is not None and self._recipe is not None:
                self._registered[name] = _Role.attribute

    def _at(self, path: str) -> Any:
        found: Any = self
        for name in path.split(".") if path else ():
            found = found.__dict__[name]
        return found

    def _listed(self, what: str, prefix: str, recurse: bool = True) -> _Listing[tuple[str, Any]]:
        paths = [path for path in self._native.paths(what) if recurse or "." not in path]
        return _Listing((".".join(filter(None, (prefix, path))), self._at(path)) for path in paths)

    def _entries(self) -> list[tuple[str, Any]]:
        """The children, with those that are repeated or None."""
        return [(name, self.__dict__[name]) for name, role in self._registered.items() if role is None]

    def parameters(self, recurse: bool = True) -> _Listing[Parameter]:
        """The parameters of this module and of all below it, each once."""
        return _Listing(parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> _Listing[tuple[str, Parameter]]:
        """Pairs of a dotted name and a parameter. A shared one is under its first name."""
        return self._listed("parameters", prefix, recurse)

    def buffers(self, recurse: bool = True) -> _Listing[Tensor]:
        """The buffers of this module and of all below it, each once."""
        return _Listing(buffer for _, buffer in self.named_buffers(recurse=recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> _Listing[tuple[str, Tensor]]:
        """Pairs of a dotted name and a buffer."""
        return self._listed("buffers", prefix, recurse)

    def children(self) -> _Listing["Module"]:
        """The modules right below this one, each once."""
        return _Listing(child for _, child in self.named_children())

    def named_children(self) -> _Listing[tuple[str, "Module"]]:
        """Pairs of a name and a child."""
        distinct: dict[int, tuple[str, Module]] = {}
        for name, child in self._entries():
            if child is not None:
                distinct.setdefault(id(child), (name, child))
        return _Listing(distinct.values())

    def modules(self) -> _Listing["Module"]:
        """This module and all below it, each once."""
        return _Listing(module for _, module in self.named_modules())

    def named_modules(self, *, prefix: str = "") -> _Listing[tuple[str, "Module"]]:
        """Pairs of a dotted name and a module, from this one down."""
        return self._listed("modules", prefix)

    def get_submodule(self, target: str) -> "Module":
        """The module at a dotted path."""
        found: Module = self._checked_at("get_submodule", target, Module)
        return found

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        found: Parameter = self._checked_at("get_parameter", target, Parameter)
        return found

    def _checked_at(self, op: str, path: str, kind: type) -> Any:
        try:
            found = self._at(path)
        except (KeyError, AttributeError):
            found = None
        if not isinstance(found, kind):
            raise AttributeError(f"{op}: {type(self).__name__} has no {kind.__name__.lower()} {path!r}")
        return found

    def apply(self: _Self, fn: Callable[["Module"], object]) -> _Self:
        """Calls a function on every module below this one, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and persistent buffers, by PyTorch's keys.

        The tensors are detached, and share memory with the module's.
        """
        return self._native.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Copies tensors or arrays into the module's own, converting between floating dtypes.

        If they do not fit, one ArgumentError lists every missing, unexpected and misshapen key, and nothing changes.
        Without `strict`, missing and unexpected keys are returned instead.
        """
        return IncompatibleKeys(*self._native.load_state_dict(state_dict, bool(strict), False))

    def check_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Raises or returns as `load_state_dict` would, and changes nothing."""
        return IncompatibleKeys(*self._native.load_state_dict(state_dict, bool(strict), True))

    @property
    def training(self) -> bool:
        """Whether dropout and batch normalisation act as in training, which they do at first."""
        return self._native.training

    @training.setter
    def training(self, mode: bool) -> None:
        self._native.training = bool(mode)

    def train(self: _Self, mode: bool = True) -> _Self:
        """Sets `training`, here and below."""
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: _Self) -> _Self:
        """`train(False)`."""
        return self.train(False)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the parameters' gradients, to None or else to zeros."""
        self._native.zero_grad(bool(set_to_none))

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        """Freezes the parameters with False, and thaws them with True."""
        self._native.requires_grad_(bool(requires_grad))
        return self

    def to(self: _Self, dtype: "_DType | _Device | None" = None, *, device: "_Device | None" = None) -> _Self:
        """Converts the floating parameters and buffers to a floating dtype, keeping ties.

        They become new tensors, so make an optimizer afterwards. The one device, "cpu", changes nothing.
        """
        if isinstance(dtype, _core.Target) or (isinstance(dtype, str) and dtype.startswith(("cpu", "cuda", "mps"))):
            dtype, device = None, dtype
        _check_device(self, device)
        if dtype is not None:
            self._native.to(dtype)
            replacements: dict[int, Tensor] = {}
            for module in self.modules():
                module._show_tensors(replacements)
        return self

    def _show_tensors(self, objects: dict[int, Tensor]) -> None:
        """Makes attributes of the tensors that C++ holds, with one object for each."""
        for name, role in self._native.slots():
            tensor, shown = self._native.tensor(name), self.__dict__.get(name)
            if role == _Role.attribute and tensor is None:
                continue
            if tensor is not None and isinstance(shown, Tensor) and shown.id == tensor.id:
                continue
            if tensor is not None and role == _Role.parameter:
                tensor = _holding(type(shown) if isinstance(shown, Parameter) else Parameter, tensor)
                tensor.__dict__.update(getattr(shown, "__dict__", {}))
            self._registered[name] = role
            self.__dict__[name] = None if tensor is None else objects.setdefault(tensor.id, tensor)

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
        return self._native.extra_repr()

    def __repr__(self) -> str:
        extra = self.extra_repr().splitlines()
        children = [f"({name}): {child!r}" for name, child in self._entries()]
        if not children and len(extra) <= 1:
            return f"{type(self).__name__}({''.join(extra)})"
        return "\n".join([f"{type(self).__name__}(", *extra, *children]).replace("\n", "\n  ") + "\n)"

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in self.__dict__.items() if name != "_native"}
        return {**state, "training": self.training}

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # The native half is there before any state is, since modules may refer to each other.
        return _blank_module, (type(self), self._recipe), self.__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        self.training = state.pop("training")
        registered = state.pop("_registered")
        self.__dict__.update(state)
        for name, role in registered.items():
            self._native.withdraw(name)
            self._put(name, state.get(name), role)


class _Layer(Module):
    """A module that C++ computes. Its options are attributes, which either reach C++ when set or refuse to be."""

    _options: tuple[str, ...] = ()
    # The names of the parameters that it is made with.
    _made_with: tuple[str, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.forward(*args, **kwargs)
        except ArgumentError as error:
            # C++ meets a tensor that is absent without knowing its name.
            absent = self._absent_parameters() if str(error).startswith("Tensor: expected a tensor") else []
            if absent:
                raise ArgumentError(f"{type(self).__name__}: expected a tensor for {absent[0]!r}, got None") from None
            raise

    def _absent_parameters(self) -> list[str]:
        return [
            f"{path}.{name}" if path else name
            for path, module in self.named_modules()
            for name in getattr(module, "_made_with", ())
            if module.__dict__.get(name) is None
        ]

    def _make(
        self, recipe: tuple[Any, ...], device: "_Device | None" = None, dtype: "_DType | None" = None, **options: Any
    ) -> None:
        """Makes the native half. A recipe that ends with an ellipsis takes the dtype there."""
        _check_device(self, device)
        if recipe[-1] is ...:
            recipe = (*recipe[:-1], _core.float32 if dtype is None else dtype)
        try:
            native = getattr(_NativeModule, recipe[0])(*recipe[1:])
        except _core.Error:
            raise
        except TypeError:
            given = ", ".join(f"{name}={value!r}" for name, value in {**options, "dtype": dtype}.items())
            raise DTypeError(f"{type(self).__name__}: an argument is of the wrong type, among {given}") from None
        earlier = dict(self._registered)
        self.__dict__.update(options, _native=native, _registered={}, _recipe=recipe, _options=tuple(options))
        self._show_tensors({})
        self._refuse_properties([*self._registered, *options])
        self._made_with = tuple(name for name in self._registered if isinstance(self.__dict__[name], Parameter))
        for name in [name for name in earlier if name not in self._registered]:
            self._put(name, self.__dict__.get(name), earlier[name])

    def _refuse_properties(self, names: Iterable[str]) -> None:
        for name in names:
            if hasattr(getattr(type(self), name, None), "__set__"):
                raise ArgumentError(
                    f"{type(self).__name__}: expected {name!r} not to be a property, which the built-in layer would "
                    "not read; override forward, and give the property another name"
                )

    def _show_children(self, make: Callable[[], dict[str, "_Layer"]]) -> None:
        """Makes attributes of the children that C++ has made, from stand-ins of the same classes and options."""
        with _undrawn():
            children = make()
        self._refuse_properties(children)
        self._registered.update(dict.fromkeys(children))
        self.__dict__.update(children)
        for name, child in children.items():
            child._adopt(self._native.child(name))

    def _adopt(self, native: _NativeModule) -> None:
        self.__dict__["_native"] = native
        self._show_tensors({})
        for name, child in self._entries():
            child._adopt(native.child(name))

    def _is_computed_natively(self) -> bool:
        kind = type(self)
        return kind.__call__ is _Layer.__call__ and kind.forward.__module__.startswith("tenslet.nn.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._options and not self._set_option(name, value):
            raise AttributeError(f"{type(self).__name__}: cannot change {name!r} to {value!r}; make a new layer")
        super().__setattr__(name, value)

    def _set_option(self, name: str, value: Any) -> bool:
        is_number = hasattr(value, "__float__")
        return (is_number or value is None) and self._native.set_option(name, float(value) if is_number else None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for name in self._options:
            self._set_option(name, state[name])


class _TensorLayer(_Layer):
    """One that takes a single tensor."""

    def forward(self, input: Tensor) -> Tensor:
        """The layer's output."""
        return self._native.forward(input)


class _FunctionLayer(Module):
    """A module that passes its attributes to a function."""

    _arguments: tuple[str, ...] = ()

    def _keep(self, **arguments: Any) -> None:
        self.__dict__.update(arguments, _arguments=tuple(arguments))

    def _kept(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in self._arguments}

    def extra_repr(self) -> str:
        """The options, as they are printed."""
        return ", ".join(f"{name}={value!r}" for name, value in self._kept().items())
