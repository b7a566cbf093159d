"""The normalisations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tenslet import _core
from tenslet._core import ShapeError, Tensor
from tenslet.nn import functional
from tenslet.nn._construction import add_parameter, checked, count, epsilon, fill, floating, place, shown
from tenslet.nn._module import Module
from tenslet.nn._parameter import Parameter

if TYPE_CHECKING:
    from tenslet._core import _Device, _DType, _Shape


def _checked_shape(layer: Module, shape: _Shape) -> tuple[int, ...]:
    return checked(layer, "normalized_shape", shape, lambda op: _core._checked_normalized_shape(op, shape))


class _Affine(Module):
    """A normalisation with an optional scale and shift."""

    weight: Parameter | None
    bias: Parameter | None

    def _add_affine(self, shape: tuple[int, ...], dtype: _DType | None, affine: bool, bias: bool) -> None:
        add_parameter(self, "weight", shape, floating(self, dtype), affine)
        add_parameter(self, "bias", shape, floating(self, dtype), affine and bias)

    def reset_parameters(self) -> None:
        """Sets the weight to ones, and the bias to zeros."""
        fill(1, self.weight)
        fill(0, self.bias)


class _ChannelNorm(_Affine):
    _rank: int
    _function = staticmethod(_core._batch_norm_layer)
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float,
        momentum: float | None,
        affine: bool,
        track_running_stats: bool,
        device: _Device | None,
        dtype: _DType | None,
        bias: bool,
    ) -> None:
        self.num_features = count(self, "num_features", num_features)
        self.eps = epsilon(self, eps)
        self.momentum = momentum
        self.affine = bool(affine)
        self.track_running_stats = tracks = bool(track_running_stats)
        self._add_affine((num_features,), dtype, affine, bias)
        self.register_buffer("running_mean", _core.zeros(num_features, floating(self, dtype)) if tracks else None)
        self.register_buffer("running_var", _core.ones(num_features, floating(self, dtype)) if tracks else None)
        self.register_buffer("num_batches_tracked", _core.zeros((), _core.int64) if tracks else None)
        self.reset_parameters()
        place(self, device)

    def reset_running_stats(self) -> None:
        """Forgets the batches that it has seen."""
        fill(0, self.running_mean, self.num_batches_tracked)
        fill(1, self.running_var)

    def reset_parameters(self) -> None:
        """Sets the weight to ones and the bias to zeros, and resets the running statistics."""
        self.reset_running_stats()
        super().reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        """The normalised input."""
        return self._function(
            input,
            type(self).__name__,
            self._rank,
            self.num_features,
            self.weight,
            self.bias,
            self.running_mean,
            self.running_var,
            self.num_batches_tracked,
            bool(self.training),
            bool(self.track_running_stats),
            self.momentum,
            self.eps,
        )

    def extra_repr(self) -> str:
        return f"{self.num_features}, {shown(self, 'eps', 'momentum', 'affine', 'track_running_stats')}"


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
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias)


class _InstanceNorm(_ChannelNorm):
    _function = staticmethod(_core._instance_norm_layer)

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
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias)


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


class GroupNorm(_Affine):
    """Normalises each of `num_groups` equal runs of channels, in each sample."""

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
        self.num_groups = count(self, "num_groups", num_groups, 1)
        self.num_channels = count(self, "num_channels", num_channels)
        if num_channels % num_groups != 0:
            raise ShapeError(f"GroupNorm: expected channels that divide into {num_groups} groups, got {num_channels}")
        self.eps = epsilon(self, eps)
        self.affine = affine
        self._add_affine((num_channels,), dtype, affine, bias)
        self.reset_parameters()
        place(self, device)

    def forward(self, input: Tensor) -> Tensor:
        """The normalised input."""
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, {shown(self, 'eps', 'affine')}"


class LayerNorm(_Affine):
    """Normalises over the last axes, whose extents are `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: _Shape,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: _Device | None = None,
        dtype: _DType | None = None,
    ) -> None:
        self.normalized_shape = _checked_shape(self, normalized_shape)
        self.eps = epsilon(self, eps)
        self.elementwise_affine = elementwise_affine
        self._add_affine(self.normalized_shape, dtype, elementwise_affine, bias)
        self.reset_parameters()
        place(self, device)

    def forward(self, input: Tensor) -> Tensor:
        """The normalised input."""
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {shown(self, 'eps', 'elementwise_affine')}"


class RMSNorm(Module):
    """Divides by the root mean square over the last axes, whose extents are `normalized_shape`."""

    weight: Parameter | None

    def __init__(
        self,
        normalized_shape: _Shape,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: _Device | None = None,
        dtype: _DType | None = None,
    ) -> None:
        self.normalized_shape = _checked_shape(self, normalized_shape)
        self.eps = None if eps is None else epsilon(self, eps)
        self.elementwise_affine = elementwise_affine
        add_parameter(self, "weight", self.normalized_shape, floating(self, dtype), elementwise_affine)
        self.reset_parameters()
        place(self, device)

    def reset_parameters(self) -> None:
        """Sets the weight to ones."""
        fill(1, self.weight)

    def forward(self, input: Tensor) -> Tensor:
        """The normalised input."""
        return functional.rms_norm(input, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {shown(self, 'eps', 'elementwise_affine')}"
