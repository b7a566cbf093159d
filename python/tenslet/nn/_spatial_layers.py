"""Convolutions, pools and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tenslet._core import ArgumentError, Tensor
from tenslet.nn import functional
from tenslet.nn._module import _FunctionLayer, _Layer
from tenslet.nn._parameter import Parameter

if TYPE_CHECKING:
    from tenslet._core import _Device, _DType, _Shape


class _Filter(_Layer):
    _rank: int
    weight: Parameter
    bias: Parameter | None
    in_channels: int
    out_channels: int
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...] | str
    dilation: tuple[int, ...]
    groups: int
    padding_mode: str

    def _per_axis(self, **options: Any) -> dict[str, Any]:
        """Options as their attributes show them."""
        for name, value in options.items():
            if not isinstance(value, str):
                values = tuple(value) if isinstance(value, Sequence) else (value,)
                options[name] = values * self._rank if len(values) == 1 else values
        return options


class _Conv(_Filter):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Shape,
        stride: _Shape = 1,
        padding: _Shape | str = 0,
        dilation: _Shape = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: _Device | None = None,
        dtype: _DType | None = None,
    ) -> None:
        name, widths = (padding, 0) if isinstance(padding, str) else (None, padding)
        sizes = (self._rank, in_channels, out_channels, kernel_size)
        recipe = ("conv", *sizes, stride, name, widths, dilation, groups, bool(bias), padding_mode, ...)
        options = self._per_axis(kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation)
        options.update(in_channels=in_channels, out_channels=out_channels, groups=groups, padding_mode=padding_mode)
        self._make(recipe, device, dtype, **options)

    def forward(self, input: Tensor) -> Tensor:
        """The convolution of a batch, or of one sample."""
        return self._native.forward(input)


class _ConvTranspose(_Filter):
    output_padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Shape,
        stride: _Shape = 1,
        padding: _Shape = 0,
        output_padding: _Shape = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: _Shape = 1,
        padding_mode: str = "zeros",
        device: _Device | None = None,
        dtype: _DType | None = None,
    ) -> None:
        if padding_mode != "zeros":
            raise ArgumentError(f'{type(self).__name__}: expected the padding_mode "zeros", got "{padding_mode}"')
        sizes = (self._rank, in_channels, out_channels, kernel_size)
        recipe = ("conv_transpose", *sizes, stride, padding, output_padding, groups, bool(bias), dilation, ...)
        options = self._per_axis(
            kernel_size=kernel_size, stride=stride, padding=padding, output_padding=output_padding, dilation=dilation
        )
        options.update(in_channels=in_channels, out_channels=out_channels, groups=groups, padding_mode=padding_mode)
        self._make(recipe, device, dtype, **options)

    def forward(self, input: Tensor, output_size: _Shape | None = None) -> Tensor:
        """The transposed convolution. `output_size` chooses the output padding."""
        return self._native.forward(input) if output_size is None else self._native.convolve_to(input, output_size)


class Conv1d(_Conv):
    """A learned convolution of [N, C, L] or [C, L]."""

    _rank = 1


class Conv2d(_Conv):
    """A learned convolution of [N, C, H, W] or [C, H, W]."""

    _rank = 2


class Conv3d(_Conv):
    """A learned convolution of [N, C, D, H, W] or [C, D, H, W]."""

    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    """A learned transposed convolution of [N, C, L] or [C, L]."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """A learned transposed convolution of [N, C, H, W] or [C, H, W]."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """A learned transposed convolution of [N, C, D, H, W] or [C, D, H, W]."""

    _rank = 3


class _Pool(_FunctionLayer):
    _family: str
    _rank: int

    def forward(self, input: Tensor) -> Any:
        """The pooled input, and the maxima's positions too with `return_indices`."""
        return getattr(functional, f"{self._family}{self._rank}d")(input, **self._kept())


class _MaxPool(_Pool):
    _family = "max_pool"

    def __init__(
        self,
        kernel_size: _Shape,
        stride: _Shape | None = None,
        padding: _Shape = 0,
        dilation: _Shape = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        self._keep(
            kernel_size=kernel_size,
            stride=kernel_size if stride is None else stride,
            padding=padding,
            dilation=dilation,
            return_indices=bool(return_indices),
            ceil_mode=bool(ceil_mode),
        )


class _AvgPool(_Pool):
    _family = "avg_pool"

    def __init__(
        self,
        kernel_size: _Shape,
        stride: _Shape | None = None,
        padding: _Shape = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self._keep(
            kernel_size=kernel_size,
            stride=kernel_size if stride is None else stride,
            padding=padding,
            ceil_mode=bool(ceil_mode),
            count_include_pad=bool(count_include_pad),
            divisor_override=divisor_override,
        )


class _AdaptiveMaxPool(_Pool):
    _family = "adaptive_max_pool"

    def __init__(self, output_size: int | Sequence[int | None], return_indices: bool = False) -> None:
        self._keep(output_size=output_size, return_indices=bool(return_indices))


class _AdaptiveAvgPool(_Pool):
    _family = "adaptive_avg_pool"

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        self._keep(output_size=output_size)


class MaxPool1d(_MaxPool):
    """The greatest element of each window over the last axis."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """The greatest element of each window over the last two axes."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """The greatest element of each window over the last three axes."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """The mean of each window over the last axis."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """The mean of each window over the last two axes."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """The mean of each window over the last three axes."""

    _rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The greatest elements of `output_size` windows over the last axis."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The greatest elements of `output_size` windows over the last two axes."""

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The greatest elements of `output_size` windows over the last three axes."""

    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """The means of `output_size` windows over the last axis."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """The means of `output_size` windows over the last two axes."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """The means of `output_size` windows over the last three axes."""

    _rank = 3


class Upsample(_FunctionLayer):
    """Resizes the axes after the channels, as `functional.interpolate` does."""

    def __init__(
        self,
        size: _Shape | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self._keep(
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            recompute_scale_factor=recompute_scale_factor,
        )

    def forward(self, input: Tensor) -> Tensor:
        """The resized input."""
        return functional.interpolate(input, **self._kept())
