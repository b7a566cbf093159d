"""Linear layers, embeddings, dropout and losses."""

from tenslet._core import _binary_cross_entropy as binary_cross_entropy
from tenslet._core import _binary_cross_entropy_with_logits as binary_cross_entropy_with_logits
from tenslet._core import _cross_entropy as cross_entropy
from tenslet._core import _dropout as dropout
from tenslet._core import _embedding as embedding
from tenslet._core import _huber_loss as huber_loss
from tenslet._core import _l1_loss as l1_loss
from tenslet._core import _linear as linear
from tenslet._core import _mse_loss as mse_loss
from tenslet._core import _nll_loss as nll_loss
from tenslet._core import one_hot

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "dropout",
    "embedding",
    "huber_loss",
    "l1_loss",
    "linear",
    "mse_loss",
    "nll_loss",
    "one_hot",
]
