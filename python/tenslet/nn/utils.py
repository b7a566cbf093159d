"""Gradient clipping, in place. Parameters without a gradient are skipped."""

from collections.abc import Iterable

from tenslet import _core

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _listed(parameters: _core.Tensor | Iterable[_core.Tensor]) -> list[_core.Tensor]:
    return [parameters] if isinstance(parameters, _core.Tensor) else list(parameters)


def clip_grad_norm_(
    parameters: _core.Tensor | Iterable[_core.Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> _core.Tensor:
    """Scales the gradients so that their joint norm is at most `max_norm`, and returns the norm that they had."""
    return _core._clip_grad_norm(_listed(parameters), max_norm, float(norm_type), error_if_nonfinite)


def clip_grad_value_(parameters: _core.Tensor | Iterable[_core.Tensor], clip_value: float) -> None:
    """Brings each element of the gradients into `[-clip_value, clip_value]`."""
    _core._clip_grad_value(_listed(parameters), clip_value)
