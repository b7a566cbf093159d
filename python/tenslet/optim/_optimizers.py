from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from tenslet import _core
from tenslet._core import ArgumentError, DTypeError, Tensor
from tenslet.autograd import enable_grad
from tenslet.optim import _own_keys

Params = Iterable[Tensor] | Iterable[Mapping[str, Any]]


class ParamGroup(MutableMapping[str, Any]):
    """A group's parameters and options, as a dict. Setting an option changes the optimizer."""

    def __init__(self, native: _core._Optimizer, index: int, options: Iterable[str], params: Iterable[Tensor]) -> None:
        self._native = native
        self._index = index
        self._options = {*options, "initial_lr"}
        self._params = tuple(params)
        # The keys that the user has added, which are no options of the optimizer.
        self._own: dict[str, Any] = {}

    def _items(self) -> dict[str, Any]:
        options = {key: value for key, value in self._native.options(self._index).items() if key in self._options}
        return self._own | {"params": self._params} | options

    def __getitem__(self, key: str) -> Any:
        return self._items()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "params":
            raise ArgumentError("param_groups: cannot set 'params'; use add_param_group")
        if key in self._options:
            self._native.set_options(self._index, {key: value})
        else:
            self._own[key] = value

    def __delitem__(self, key: str) -> None:
        if key == "params" or key in self._options:
            raise ArgumentError(f"param_groups: cannot remove {key!r}")
        del self._own[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __len__(self) -> int:
        return len(self._items())

    def __repr__(self) -> str:
        return repr(self._items())


class Optimizer:
    """What the optimizers share. `params` is an iterable of tensors, or of dicts that each describe a group."""

    def __init__(self, method: _core._Method, params: Params, defaults: dict[str, Any]) -> None:
        self._native = _core._Optimizer.make(method)
        self._groups: list[ParamGroup] = []
        self._shown_groups: tuple[ParamGroup, ...] = ()
        self.defaults = defaults
        items = self._listed(params)
        if not items:
            raise ArgumentError(f"{type(self).__name__}: expected at least one parameter, got none")
        for group in items if isinstance(items[0], Mapping) else [{"params": items}]:
            self.add_param_group(group)

    def _listed(self, params: object) -> list[Any]:
        # The order of a set changes from run to run, and a checkpoint knows parameters by their order.
        if isinstance(params, Tensor | set | frozenset) or not isinstance(params, Iterable):
            raise DTypeError(f"{type(self).__name__}: expected parameters in a list, got {type(params).__name__}")
        return list(params)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Adds the tensors under "params", with any options that differ from the constructor's."""
        name = type(self).__name__
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise ArgumentError(f"{name}: expected each group to be a dict with the key 'params'")
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else self._listed(given)
        for param in params:
            if not isinstance(param, Tensor):
                raise DTypeError(f"{name}: expected each parameter to be a tensor, got {type(param).__name__}")
        options = {key: param_group[key] for key in (*self.defaults, "initial_lr") if key in param_group}
        self._native.add_group(params, self.defaults | options)
        group = ParamGroup(self._native, len(self._groups), self.defaults, params)
        group.update({key: value for key, value in param_group.items() if key != "params" and key not in options})
        self._groups.append(group)

    @property
    def param_groups(self) -> tuple[ParamGroup, ...]:
        """Each group's parameters and options; `param_groups[0]["lr"] = 0.1` sets one. `add_param_group` adds one."""
        if len(self._shown_groups) != len(self._groups):
            self._shown_groups = tuple(self._groups)
        return self._shown_groups

    @property
    def lr(self) -> float:
        """The first group's learning rate. Setting it sets that of every group."""
        return float(self._groups[0]["lr"])

    @lr.setter
    def lr(self, lr: float) -> None:
        self._native.set_lr(lr)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates in place each parameter that has a gradient. A closure is called first, and its loss is returned."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._native.step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the gradients, to None or else to zeros."""
        self._native.zero_grad(set_to_none)

    def state_dict(self) -> dict[str, Tensor]:
        """The options, the groups' other keys and the running state, as named tensors."""
        state = {key: tensor for key, tensor in self._native.state_dict().items() if ".own." not in key}
        for index, group in enumerate(self._groups):
            state |= _own_keys.write(type(self).__name__, index, group._own)
        return state

    def check_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Raises what `load_state_dict` would, and changes nothing."""
        self._native.check_state_dict(state_dict)
        self._own_keys_after(state_dict)

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Takes a copy of all that `state_dict` gives. A state that does not fit changes nothing."""
        self._native.check_state_dict(state_dict)
        own = self._own_keys_after(state_dict)
        self._native.load_state_dict(state_dict)
        self._set_own_keys(own)

    def _get_own_keys(self) -> list[dict[str, Any]]:
        return [group._own for group in self._groups]

    def _own_keys_after(self, state: Mapping[str, Tensor]) -> list[dict[str, Any]]:
        """What each group has once the state is loaded. It keeps the keys that the state lacks."""
        name = type(self).__name__
        return [own | _own_keys.read(name, index, state) for index, own in enumerate(self._get_own_keys())]

    def _set_own_keys(self, keys: list[dict[str, Any]]) -> None:
        for group, own in zip(self._groups, keys, strict=True):
            group._own = own


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        options = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(_core._Method.sgd, params, options | {"nesterov": nesterov, "maximize": maximize})


class Adam(Optimizer):
    """Adam, whose weight decay is added to the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(_core._Method.adam, params, options | {"amsgrad": amsgrad, "maximize": maximize})


class AdamW(Optimizer):
    """Adam whose weight decay shrinks the parameters directly."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(_core._Method.adamw, params, options | {"amsgrad": amsgrad, "maximize": maximize})
