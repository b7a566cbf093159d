"""Linear layers, embeddings, dropout, activations and losses."""

from tenslet._core import _binary_cross_entropy as binary_cross_entropy
from tenslet._core import _binary_cross_entropy_with_logits as binary_cross_entropy_with_logits
from tenslet._core import _cross_entropy as cross_entropy
from tenslet._core import _dropout as dropout
from tenslet._core import _embedding as embedding
from tenslet._core import _hardsigmoid as hardsigmoid
from tenslet._core import _hardswish as hardswish
from tenslet._core import _huber_loss as huber_loss
from tenslet._core import _l1_loss as l1_loss
from tenslet._core import _linear as linear
from tenslet._core import _mse_loss as mse_loss
from tenslet._core import _nll_loss as nll_loss
from tenslet._core import _prelu as prelu
from tenslet._core import _relu6 as relu6
from tenslet._core import elu, gelu, leaky_relu, log_softmax, one_hot, relu, sigmoid, silu, softmax, softplus, tanh

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "huber_loss",
    "l1_loss",
    "leaky_relu",
    "linear",
    "log_softmax",
    "mse_loss",
    "nll_loss",
    "one_hot",
    "prelu",
    "relu",
    "relu6",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]
