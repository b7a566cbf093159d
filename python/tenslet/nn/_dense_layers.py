"""Linear layers, embeddings, dropout and activations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tenslet._core import ShapeError, Tensor
from tenslet.nn import functional
from tenslet.nn._module import Module, _FunctionLayer, _TensorLayer, _undrawn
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


class Linear(_TensorLayer):
    """`input @ weight.T + bias`."""

    weight: Parameter
    bias: Parameter | None
    in_features: int
    out_features: int

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: _Device | None = None,
        dtype: _DType | None = None,
    ) -> None:
        recipe = ("linear", in_features, out_features, bool(bias), ...)
        self._make(recipe, device, dtype, in_features=in_features, out_features=out_features)


class Embedding(_TensorLayer):
    """Looks up rows of `weight` at integer indices.

    The row `padding_idx` starts as zeros, and gets no gradient.
    """

    weight: Parameter
    num_embeddings: int
    embedding_dim: int
    padding_idx: int | None

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: _Device | None = None,
        dtype: _DType | None = None,
    ) -> None:
        row = padding_idx + num_embeddings if padding_idx is not None and padding_idx < 0 else padding_idx
        recipe = ("embedding", num_embeddings, embedding_dim, padding_idx, ...)
        self._make(recipe, device, dtype, num_embeddings=num_embeddings, embedding_dim=embedding_dim, padding_idx=row)

    @classmethod
    def from_pretrained(cls, embeddings: Any, freeze: bool = True, padding_idx: int | None = None) -> Embedding:
        """A layer whose weight shares the memory of a matrix."""
        weight = Parameter(embeddings, requires_grad=not freeze)
        if weight.ndim != 2:
            raise ShapeError(f"Embedding: expected a matrix, got shape {list(weight.shape)}")
        with _undrawn():
            layer = cls(weight.shape[0], weight.shape[1], padding_idx, dtype=weight.dtype)
        layer.weight = weight
        return layer


class Dropout(_TensorLayer):
    """While training, sets each element to zero with probability `p`, and scales the others up."""

    p: float

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self._make(("dropout", p), p=p)


class Flatten(_TensorLayer):
    """Merges the axes from `start_axis` to `end_axis`, both included."""

    def __init__(self, start_axis: int = 1, end_axis: int = -1) -> None:
        self._make(("flatten", start_axis, end_axis), start_axis=start_axis, end_axis=end_axis)


class _Activation(_FunctionLayer):
    """`inplace` changes no result, so it is accepted and has no effect."""

    _function: str

    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        """The function of each element."""
        result: Tensor = getattr(functional, self._function)(input, **self._kept())
        return result


class ReLU(_Activation):
    """`maximum(input, 0)`."""

    _function = "relu"


class ReLU6(_Activation):
    """`clip(input, 0, 6)`."""

    _function = "relu6"


class LeakyReLU(_Activation):
    """The input where it is positive, and `negative_slope` times it elsewhere."""

    _function = "leaky_relu"

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self._keep(negative_slope=negative_slope)


class ELU(_Activation):
    """The input where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""

    _function = "elu"

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self._keep(alpha=alpha)


class GELU(_Activation):
    """The input times its normal distribution function, exactly or by "tanh"."""

    _function = "gelu"

    def __init__(self, approximate: str = "none") -> None:
        self._keep(approximate=approximate)


class SiLU(_Activation):
    """`input * sigmoid(input)`."""

    _function = "silu"


class Sigmoid(_Activation):
    """`1 / (1 + exp(-input))`."""

    _function = "sigmoid"


class Tanh(_Activation):
    """The hyperbolic tangent."""

    _function = "tanh"


class Hardswish(_Activation):
    """`input * relu6(input + 3) / 6`."""

    _function = "hardswish"


class Hardsigmoid(_Activation):
    """`relu6(input + 3) / 6`."""

    _function = "hardsigmoid"


class Softplus(_TensorLayer):
    """`softplus(beta * input) / beta`, and the input where `beta * input` exceeds `threshold`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self._make(("softplus", beta, threshold), beta=beta, threshold=threshold)


class Softmax(_TensorLayer):
    """The softmax along an axis, which may be left out for a vector or the rows of a matrix."""

    def __init__(self, axis: int | None = None) -> None:
        self._make(("softmax", False, axis), axis=axis)


class LogSoftmax(_TensorLayer):
    """The logarithm of Softmax."""

    def __init__(self, axis: int | None = None) -> None:
        self._make(("softmax", True, axis), axis=axis)


class PReLU(_TensorLayer):
    """LeakyReLU with learned slopes: one, or one for each channel on axis 1."""

    weight: Parameter

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: _Device | None = None, dtype: _DType | None = None
    ) -> None:
        self._make(("prelu", num_parameters, init, ...), device, dtype, num_parameters=num_parameters, init=init)
