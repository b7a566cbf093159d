"""The named tuples that functions with several results return."""

from typing import NamedTuple

from tenslet._core import Tensor


class TopKResult(NamedTuple):
    """The best elements along an axis, best first, and their indices."""

    values: Tensor
    indices: Tensor


class UniqueAllResult(NamedTuple):
    """The distinct elements, where each first occurs, the indices into them that rebuild the input, and counts."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    """The distinct elements, and how often each occurs."""

    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    """The distinct elements, and where each of the input's is among them."""

    values: Tensor
    inverse_indices: Tensor
