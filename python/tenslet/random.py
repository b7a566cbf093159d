"""Random draws, with NumPy's names. `tenslet.manual_seed` seeds them, or each takes a `tenslet.Generator`."""

from tenslet._core import _integers as integers
from tenslet._core import _normal as normal
from tenslet._core import _permutation as permutation
from tenslet._core import _uniform as uniform

__all__ = ["integers", "normal", "permutation", "uniform"]
