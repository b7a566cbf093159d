"""The normalisations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tenslet._core import Tensor
from tenslet.nn._module import _TensorLayer
from tenslet.nn._parameter import Parameter

if TYPE_CHECKING:
    from tenslet._core import _Device, _DType, _Shape


def _extents(shape: _Shape) -> tuple[Any, ...]:
    return tuple(shape) if isinstance(shape, Sequence) else (shape,)


class _ChannelNorm(_TensorLayer):
    _rank: int
    weight: Parameter | None
    bias: Parameter | None
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None
    num_features: int
    eps: float
    momentum: float | None
    affine: bool
    track_running_stats: bool


class _BatchNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: _Device | None = None,
        dtype: _DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        flags = {"affine": bool(affine), "track_running_stats": bool(track_running_stats)}
        recipe = ("channel_norm", False, self._rank, num_features, eps, momentum, *flags.values(), bool(bias), ...)
        self._make(recipe, device, dtype, num_features=num_features, eps=eps, momentum=momentum, **flags)


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: _Device | None = None,
        dtype: _DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        flags = {"affine": bool(affine), "track_running_stats": bool(track_running_stats)}
        recipe = ("channel_norm", True, self._rank, num_features, eps, momentum, *flags.values(), bool(bias), ...)
        self._make(recipe, device, dtype, num_features=num_features, eps=eps, momentum=momentum, **flags)


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of [N, C] or [N, C, L] over the batch or, outside training, by running statistics."""

    _rank = 1


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of [N, C, H, W] over the batch or, outside training, by running statistics."""

    _rank = 2


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of [N, C, D, H, W] over the batch or, outside training, by running statistics."""

    _rank = 3


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample of [N, C, L] or [C, L]."""

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample of [N, C, H, W] or [C, H, W]."""

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each sample of [N, C, D, H, W] or [C, D, H, W]."""

    _rank = 3


class GroupNorm(_TensorLayer):
    """Normalises each of `num_groups` equal runs of channels, in each sample."""

    weight: Parameter | None
    bias: Parameter | None
    num_groups: int
    num_channels: int
    eps: float

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: _Device | None = None,
        dtype: _DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        recipe = ("group_norm", num_groups, num_channels, eps, bool(affine), bool(bias), ...)
        self._make(recipe, device, dtype, num_groups=num_groups, num_channels=num_channels, eps=eps, affine=affine)


class LayerNorm(_TensorLayer):
    """Normalises over the last axes, whose extents are `normalized_shape`."""

    weight: Parameter | None
    bias: Parameter | None
    normalized_shape: tuple[int, ...]
    eps: float

    def __init__(
        self,
        normalized_shape: _Shape,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: _Device | None = None,
        dtype: _DType | None = None,
    ) -> None:
        shape = _extents(normalized_shape)
        recipe = ("layer_norm", shape, eps, bool(elementwise_affine), bool(bias), ...)
        self._make(recipe, device, dtype, normalized_shape=shape, eps=eps, elementwise_affine=elementwise_affine)


class RMSNorm(_TensorLayer):
    """Divides by the root mean square over the last axes, whose extents are `normalized_shape`."""

    weight: Parameter | None
    normalized_shape: tuple[int, ...]
    eps: float | None

    def __init__(
        self,
        normalized_shape: _Shape,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: _Device | None = None,
        dtype: _DType | None = None,
    ) -> None:
        shape = _extents(normalized_shape)
        recipe = ("rms_norm", shape, eps, bool(elementwise_affine), ...)
        self._make(recipe, device, dtype, normalized_shape=shape, eps=eps, elementwise_affine=elementwise_affine)
