"""Learning-rate schedules, with PyTorch's names and values. Making one sets the optimizer's rates for epoch 0."""

import operator as _operator
import weakref as _weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from tenslet import _core
from tenslet._core import Tensor, _Schedule
from tenslet.optim._optimizers import Optimizer

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "SequentialLR",
    "StepLR",
]


def _per_group(numbers: Any) -> list[float]:
    return [float(number) for number in (numbers if isinstance(numbers, Sequence) else [numbers])]


def _functions(functions: Any) -> list[Any]:
    listed = list(functions) if isinstance(functions, Sequence) else [functions]
    if not all(map(callable, listed)):
        raise TypeError
    return listed


# An option's type, as an error describes it, and the function that converts a value to it.
_Kind = tuple[str, Callable[[Any], Any]]
_NUMBER: _Kind = ("a number", float)
_PER_GROUP: _Kind = ("a number, or one for each group", _per_group)
_COUNT: _Kind = ("an integer", _operator.index)
_COUNT_OR_NONE: _Kind = ("an integer or None", lambda count: None if count is None else _operator.index(count))
_COUNTS: _Kind = ("a list of integers", lambda counts: [_operator.index(count) for count in counts])
_FLAG: _Kind = ("a bool", bool)
_FUNCTIONS: _Kind = ("a function, or one for each group", _functions)
_SCHEDULES: _Kind = ("a list of schedules", lambda schedules: [_native_of(schedule) for schedule in schedules])
_STRATEGY: _Kind = ("a str", lambda name: _core._AnnealStrategy[name])


def _native_of(schedule: object) -> _Schedule:
    if not isinstance(schedule, LRScheduler):
        raise TypeError
    return schedule._native


class LRScheduler:
    """What the schedules share. An epoch is one call of `step`. The options cannot be set afterwards."""

    _fixed: tuple[str, ...] = ()

    def __init__(self, optimizer: Optimizer, make: Callable[..., _Schedule], **options: tuple[Any, _Kind]) -> None:
        if not isinstance(optimizer, Optimizer):
            raise _core.DTypeError(f"{type(self).__name__}: expected an optimizer, got {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._native = make(optimizer._native, *(self._converted(name, *option) for name, option in options.items()))
        self._fixed = (*options, "optimizer", "base_lrs")

    def _converted(self, name: str, value: Any, kind: _Kind) -> Any:
        expected, convert = kind
        try:
            return convert(value)
        except (TypeError, ValueError):
            raise _core.DTypeError(f"{type(self).__name__}: expected {name} to be {expected}, got {value!r}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fixed:
            raise AttributeError(f"{type(self).__name__}: cannot change {name!r} to {value!r}; make a new schedule")
        super().__setattr__(name, value)

    def step(self) -> None:
        """Moves to the next epoch, and sets the optimizer's rates for it."""
        self._native.step()

    @property
    def last_epoch(self) -> int:
        """How many times `step` has been called."""
        return self._native.last_epoch()

    def get_last_lr(self) -> list[float]:
        """The learning rate of each of the optimizer's groups."""
        return self._native.get_last_lr()

    def state_dict(self) -> dict[str, Tensor]:
        """The epoch and the options, as named tensors. The rates are part of the optimizer's state."""
        return self._native.state_dict()

    def check_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Raises what `load_state_dict` would, and changes nothing."""
        self._native.check_state_dict(state_dict)

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Takes the epoch and the options, and sets the rates. A state that does not fit changes nothing."""
        self._native.load_state_dict(state_dict)


class StepLR(LRScheduler):
    """Multiplies the rates by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        super().__init__(optimizer, _Schedule.in_steps, step_size=(step_size, _COUNT), gamma=(gamma, _NUMBER))


class MultiStepLR(LRScheduler):
    """Multiplies the rates by `gamma` at each of the milestones."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        super().__init__(optimizer, _Schedule.at_milestones, milestones=(milestones, _COUNTS), gamma=(gamma, _NUMBER))


class ExponentialLR(LRScheduler):
    """Multiplies the rates by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, _Schedule.exponential, gamma=(gamma, _NUMBER))


class LinearLR(LRScheduler):
    """Scales the rates by a factor that goes in a line from `start_factor` to `end_factor`."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5
    ) -> None:
        super().__init__(
            optimizer,
            _Schedule.linear,
            start_factor=(start_factor, _NUMBER),
            end_factor=(end_factor, _NUMBER),
            total_iters=(total_iters, _COUNT),
        )


class CosineAnnealingLR(LRScheduler):
    """Lowers the rates to `eta_min` along half a cosine of `T_max` epochs."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:  # noqa: N803
        super().__init__(optimizer, _Schedule.cosine, T_max=(T_max, _COUNT), eta_min=(eta_min, _NUMBER))


class OneCycleLR(LRScheduler):
    """Raises the rates to `max_lr`, and then lowers them far below their start. Step it after each batch."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
    ) -> None:
        if anneal_strategy not in ("cos", "linear"):
            raise _core.ArgumentError(f"OneCycleLR: expected the strategy 'cos' or 'linear', got {anneal_strategy!r}")
        super().__init__(
            optimizer,
            _Schedule.one_cycle,
            max_lr=(max_lr, _PER_GROUP),
            total_steps=(total_steps, _COUNT_OR_NONE),
            epochs=(epochs, _COUNT_OR_NONE),
            steps_per_epoch=(steps_per_epoch, _COUNT_OR_NONE),
            pct_start=(pct_start, _NUMBER),
            anneal_strategy=(anneal_strategy, _STRATEGY),
            cycle_momentum=(cycle_momentum, _FLAG),
            base_momentum=(base_momentum, _PER_GROUP),
            max_momentum=(max_momentum, _PER_GROUP),
            div_factor=(div_factor, _NUMBER),
            final_div_factor=(final_div_factor, _NUMBER),
            three_phase=(three_phase, _FLAG),
        )


class LambdaLR(LRScheduler):
    """Sets each rate to its initial value times a function of the epoch: one for all groups, or one for each."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]]
    ) -> None:
        self.lr_lambdas = self._converted("lr_lambda", lr_lambda, _FUNCTIONS)
        # The garbage collector cannot see references from C++, so a function that leads back here would never be freed.
        owner = _weakref.proxy(self)

        def factor(index: int) -> Callable[[int], float]:
            return lambda epoch: float(owner.lr_lambdas[index](epoch))

        factors = [factor(index) for index in range(len(self.lr_lambdas))]
        super().__init__(optimizer, _Schedule.by_functions, lr_lambda=(factors, _FUNCTIONS))


class SequentialLR(LRScheduler):
    """Runs schedules in turn, each from its own epoch 0 and the initial rates, changing over at the milestones."""

    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]) -> None:
        # C++ refers to a LambdaLR's functions weakly, so the member schedules are kept alive here.
        self._schedulers = self._converted("schedulers", schedulers, (_SCHEDULES[0], list))
        super().__init__(
            optimizer, _Schedule.sequential, schedulers=(self._schedulers, _SCHEDULES), milestones=(milestones, _COUNTS)
        )
