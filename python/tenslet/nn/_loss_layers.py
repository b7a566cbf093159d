"""Losses as modules, which are called with an input and a target. Their weights are buffers."""

from tenslet._core import Tensor
from tenslet.nn import functional
from tenslet.nn._module import _FunctionLayer


class _Loss(_FunctionLayer):
    _function: str
    _weights: tuple[str, ...] = ()

    def _keep_weights(self, **weights: Tensor | None) -> None:
        self._weights = tuple(weights)
        for name, weight in weights.items():
            self.register_buffer(name, weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The loss."""
        weights = {name: getattr(self, name) for name in self._weights}
        loss: Tensor = getattr(functional, self._function)(input, target, **weights, **self._kept())
        return loss


class MSELoss(_Loss):
    """The squared difference."""

    _function = "mse_loss"

    def __init__(self, *, reduction: str = "mean") -> None:
        self._keep(reduction=reduction)


class L1Loss(_Loss):
    """The absolute difference."""

    _function = "l1_loss"

    def __init__(self, *, reduction: str = "mean") -> None:
        self._keep(reduction=reduction)


class HuberLoss(_Loss):
    """Half the squared difference up to `delta`, and growing linearly from there."""

    _function = "huber_loss"

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        self._keep(reduction=reduction, delta=delta)


class CrossEntropyLoss(_Loss):
    """The negative log-likelihood of classes or probabilities, from logits."""

    _function = "cross_entropy"

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        self._keep(ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing)
        self._keep_weights(weight=weight)


class NLLLoss(_Loss):
    """The negative log-likelihood of classes, from log-probabilities."""

    _function = "nll_loss"

    def __init__(self, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        self._keep(ignore_index=ignore_index, reduction=reduction)
        self._keep_weights(weight=weight)


class BCELoss(_Loss):
    """The binary cross-entropy, from probabilities."""

    _function = "binary_cross_entropy"

    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        self._keep(reduction=reduction)
        self._keep_weights(weight=weight)


class BCEWithLogitsLoss(_Loss):
    """The binary cross-entropy, from logits."""

    _function = "binary_cross_entropy_with_logits"

    def __init__(
        self, weight: Tensor | None = None, *, reduction: str = "mean", pos_weight: Tensor | None = None
    ) -> None:
        self._keep(reduction=reduction)
        self._keep_weights(weight=weight, pos_weight=pos_weight)
