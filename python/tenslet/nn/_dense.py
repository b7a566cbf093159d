"""Linear layers, embeddings, dropout and losses."""

from tenslet._core import Generator, Tensor, _dropout, one_hot
from tenslet._core import _binary_cross_entropy as binary_cross_entropy
from tenslet._core import _binary_cross_entropy_with_logits as binary_cross_entropy_with_logits
from tenslet._core import _cross_entropy as cross_entropy
from tenslet._core import _embedding as embedding
from tenslet._core import _huber_loss as huber_loss
from tenslet._core import _l1_loss as l1_loss
from tenslet._core import _linear as linear
from tenslet._core import _mse_loss as mse_loss
from tenslet._core import _nll_loss as nll_loss
from tenslet.nn._activations import _overwritten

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


def dropout(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Zeros each element with probability `p`, and scales the rest up."""
    result = _dropout(input, p, training, generator=generator)
    return _overwritten(input, result) if inplace and training and p else result
