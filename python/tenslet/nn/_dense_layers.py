"""Linear layers, embeddings, dropout and activations."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from tenslet import _core
from tenslet._core import ArgumentError, ShapeError, Tensor
from tenslet.nn import functional, init
from tenslet.nn._activations import _in_place, _softmax_axis
from tenslet.nn._construction import add_parameter, count, draw_by_fan, fill, floating, place, probability, shown
from tenslet.nn._module import Module
from tenslet.nn._parameter import Parameter

if TYPE_CHECKING:
    from tenslet._core import _Device, _DType


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        """The input."""
        return input


class Linear(Module):
    """`input @ weight.T + bias`."""

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: _Device | None = None,
        dtype: _DType | None = None,
    ) -> None:
        self.in_features = count(self, "in_features", in_features)
        self.out_features = count(self, "out_features", out_features)
        add_parameter(self, "weight", (out_features, in_features), floating(self, dtype))
        add_parameter(self, "bias", (out_features,), floating(self, dtype), bias)
        self.reset_parameters()
        place(self, device)

    def reset_parameters(self) -> None:
        """Draws the first values again."""
        draw_by_fan(self.weight.shape[1], self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        """The layer's output."""
        return functional.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{shown(self, 'in_features', 'out_features')}, bias={self.bias is not None}"


class Embedding(Module):
    """Looks up rows of `weight` at integer indices.

    The row `padding_idx` starts as zeros, and gets no gradient.
    """

    weight: Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: _Device | None = None,
        dtype: _DType | None = None,
        _weight: Parameter | None = None,
    ) -> None:
        self.num_embeddings = rows = count(self, "num_embeddings", num_embeddings)
        self.embedding_dim = count(self, "embedding_dim", embedding_dim)
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise _core.IndexError(f"Embedding: padding_idx {padding_idx} is out of range for {rows} rows")
        self.padding_idx = None if padding_idx is None else count(self, "padding_idx", padding_idx % rows)
        if _weight is None:
            add_parameter(self, "weight", (rows, embedding_dim), floating(self, dtype))
            self.reset_parameters()
        else:
            floating(self, _weight.dtype)
            self.weight = _weight
        place(self, device)

    def reset_parameters(self) -> None:
        """Draws the first values again."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            fill(0, self.weight.detach()[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        """The rows at the indices."""
        return functional.embedding(input, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"

    @classmethod
    def from_pretrained(cls, embeddings: Any, freeze: bool = True, padding_idx: int | None = None) -> Embedding:
        """A layer whose weight shares the memory of a matrix."""
        weight = Parameter(embeddings, requires_grad=not freeze)
        if weight.ndim != 2:
            raise ShapeError(f"Embedding: expected a matrix, got shape {list(weight.shape)}")
        return cls(weight.shape[0], weight.shape[1], padding_idx, _weight=weight)


class _Elementwise(Module):
    """A function of each element. With `inplace`, the result is written over the input."""

    inplace = False
    _shown: tuple[str, ...] = ()

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def extra_repr(self) -> str:
        return shown(self, *self._shown, *(["inplace"] if self.inplace else []))


class Dropout(_Elementwise):
    """While training, sets each element to zero with probability `p`, and scales the others up."""

    _shown = ("p",)

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = probability(self, "p", p)
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        """The input, with elements dropped."""
        if self.inplace:
            return functional.dropout(input, self.p, self.training, inplace=True)
        return _core._dropout(input, self.p, self.training)


class Flatten(Module):
    """Merges the axes from `start_axis` to `end_axis`, both included."""

    def __init__(self, start_axis: int = 1, end_axis: int = -1) -> None:
        self.start_axis, self.end_axis = start_axis, end_axis

    def forward(self, input: Tensor) -> Tensor:
        """A view where the strides allow one, and otherwise a copy."""
        x = input if isinstance(input, Tensor) else _core.asarray(input)
        return x.flatten(self.start_axis, self.end_axis)

    def extra_repr(self) -> str:
        return shown(self, "start_axis", "end_axis")


class ReLU(_Elementwise):
    """`maximum(input, 0)`."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.relu(input, self.inplace)


class ReLU6(_Elementwise):
    """`clip(input, 0, 6)`."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.relu6(input, self.inplace)


class LeakyReLU(_Elementwise):
    """The input where it is positive, and `negative_slope` times it elsewhere."""

    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return functional.leaky_relu(input, self.negative_slope, self.inplace)


class ELU(_Elementwise):
    """The input where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return functional.elu(input, self.alpha, self.inplace)


class GELU(_Elementwise):
    """The input times its normal distribution function, exactly or by "tanh"."""

    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return functional.gelu(input, approximate=self.approximate)


class SiLU(_Elementwise):
    """`input * sigmoid(input)`."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.silu(input, self.inplace)


class Sigmoid(_Elementwise):
    """`1 / (1 + exp(-input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return _in_place(_core.sigmoid, input) if self.inplace else _core.sigmoid(input)


class Tanh(_Elementwise):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return _in_place(_core.tanh, input) if self.inplace else _core.tanh(input)


class Hardswish(_Elementwise):
    """`input * relu6(input + 3) / 6`."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.hardswish(input, self.inplace)


class Hardsigmoid(_Elementwise):
    """`relu6(input + 3) / 6`."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.hardsigmoid(input, self.inplace)


class Softplus(Module):
    """`softplus(beta * input) / beta`, and the input where `beta * input` exceeds `threshold`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        if beta == 0 or not math.isfinite(beta):
            raise ArgumentError(f"Softplus: expected a finite beta other than 0, got {beta}")
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return _core._scaled_softplus(input, self.beta, self.threshold)

    def extra_repr(self) -> str:
        return shown(self, "beta", "threshold")


class _AlongAxis(Module):
    def __init__(self, axis: int | None = None) -> None:
        self.axis = axis

    def extra_repr(self) -> str:
        return "" if self.axis is None else shown(self, "axis")


class Softmax(_AlongAxis):
    """The softmax along an axis, which may be left out for a vector or the rows of a matrix."""

    def forward(self, input: Tensor) -> Tensor:
        return _core.softmax(input, _softmax_axis("Softmax", input, self.axis))


class LogSoftmax(_AlongAxis):
    """The logarithm of Softmax."""

    def forward(self, input: Tensor) -> Tensor:
        return _core.log_softmax(input, _softmax_axis("LogSoftmax", input, self.axis))


class PReLU(Module):
    """LeakyReLU with learned slopes: one, or one for each channel on axis 1."""

    weight: Parameter

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: _Device | None = None, dtype: _DType | None = None
    ) -> None:
        self.num_parameters = count(self, "num_parameters", num_parameters, 1)
        self.init = init
        add_parameter(self, "weight", (num_parameters,), floating(self, dtype))
        self.reset_parameters()
        place(self, device)

    def reset_parameters(self) -> None:
        """Sets the slopes to `init`."""
        fill(self.init, self.weight)

    def forward(self, input: Tensor) -> Tensor:
        return functional.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return shown(self, "num_parameters")
