"""Learning-rate schedules, with PyTorch's names and values. Making one sets the optimizer's rates for epoch 0."""

import weakref as _weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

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


class LRScheduler:
    """What the schedules share. An epoch is one call of `step`."""

    def __init__(self, optimizer: Optimizer, make: Callable[[_core._Optimizer], _Schedule]) -> None:
        if not isinstance(optimizer, Optimizer):
            raise _core.DTypeError(f"{type(self).__name__}: expected an optimizer, got {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._native = make(optimizer._native)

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
        """Takes the epoch and the options. A state that does not fit changes nothing."""
        self._native.load_state_dict(state_dict)


class StepLR(LRScheduler):
    """Multiplies the rates by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        super().__init__(optimizer, lambda native: _Schedule.in_steps(native, step_size, gamma))


class MultiStepLR(LRScheduler):
    """Multiplies the rates by `gamma` at each of the milestones."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        super().__init__(optimizer, lambda native: _Schedule.at_milestones(native, list(milestones), gamma))


class ExponentialLR(LRScheduler):
    """Multiplies the rates by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, lambda native: _Schedule.exponential(native, gamma))


class LinearLR(LRScheduler):
    """Scales the rates by a factor that goes in a line from `start_factor` to `end_factor`."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5
    ) -> None:
        super().__init__(optimizer, lambda native: _Schedule.linear(native, start_factor, end_factor, total_iters))


class CosineAnnealingLR(LRScheduler):
    """Lowers the rates to `eta_min` along half a cosine of `T_max` epochs."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:  # noqa: N803
        super().__init__(optimizer, lambda native: _Schedule.cosine(native, T_max, eta_min))


def _per_group(numbers: float | Sequence[float]) -> list[float]:
    return list(numbers) if isinstance(numbers, Sequence) else [numbers]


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
        cycle = (total_steps, epochs, steps_per_epoch, pct_start, _core._AnnealStrategy[anneal_strategy])
        momentum = (cycle_momentum, _per_group(base_momentum), _per_group(max_momentum))
        ends = (div_factor, final_div_factor, three_phase)
        super().__init__(
            optimizer, lambda native: _Schedule.one_cycle(native, _per_group(max_lr), *cycle, *momentum, *ends)
        )


class LambdaLR(LRScheduler):
    """Sets each rate to its initial value times a function of the epoch: one for all groups, or one for each."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]]
    ) -> None:
        self.lr_lambdas = list(lr_lambda) if isinstance(lr_lambda, Sequence) else [lr_lambda]
        # The garbage collector cannot see references from C++, so a function that leads back here would never be freed.
        owner = _weakref.proxy(self)

        def factor(index: int) -> Callable[[int], float]:
            return lambda epoch: float(owner.lr_lambdas[index](epoch))

        factors = [factor(index) for index in range(len(self.lr_lambdas))]
        super().__init__(optimizer, lambda native: _Schedule.by_functions(native, factors))


class SequentialLR(LRScheduler):
    """Runs schedules in turn, each from its own epoch 0 and the initial rates, changing over at the milestones."""

    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]) -> None:
        # These own the functions of any LambdaLR.
        self._schedulers = list(schedulers)
        members = [scheduler._native for scheduler in self._schedulers]
        super().__init__(optimizer, lambda native: _Schedule.sequential(native, members, list(milestones)))
