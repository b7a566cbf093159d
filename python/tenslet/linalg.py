"""The array API's linear algebra. A matrix is the last two axes of a tensor, and the axes before them are a batch."""

from typing import Literal, NamedTuple

from tenslet import _core
from tenslet._core import Tensor, matmul, matrix_transpose, tensordot, vecdot, vector_norm
from tenslet._core import _cholesky as cholesky
from tenslet._core import _cross as cross
from tenslet._core import _det as det
from tenslet._core import _diagonal as diagonal
from tenslet._core import _eigvalsh as eigvalsh
from tenslet._core import _inv as inv
from tenslet._core import _matrix_norm as matrix_norm
from tenslet._core import _matrix_power as matrix_power
from tenslet._core import _matrix_rank as matrix_rank
from tenslet._core import _outer as outer
from tenslet._core import _pinv as pinv
from tenslet._core import _solve as solve
from tenslet._core import _svdvals as svdvals
from tenslet._core import _trace as trace

__all__ = [
    "EighResult",
    "QrResult",
    "SlogdetResult",
    "SvdResult",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


class EighResult(NamedTuple):
    """Real eigenvalues, from the least up, and orthonormal eigenvectors as columns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class QrResult(NamedTuple):
    """Orthonormal columns, and an upper triangle."""

    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    """A determinant as `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


class SvdResult(NamedTuple):
    """Orthonormal columns, real singular values from the greatest down, and orthonormal rows."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def eigh(x: Tensor, /) -> EighResult:
    """The eigenvalues and eigenvectors of each Hermitian matrix, whose lower triangle is read."""
    return EighResult(*_core._eigh(x))


def qr(x: Tensor, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QrResult:
    """Each matrix as `Q @ R`. In the complete mode, Q is square."""
    return QrResult(*_core._qr(x, mode))


def slogdet(x: Tensor, /) -> SlogdetResult:
    """The sign of each determinant, and the logarithm of its magnitude, which does not overflow."""
    return SlogdetResult(*_core._slogdet(x))


def svd(x: Tensor, /, *, full_matrices: bool = True) -> SvdResult:
    """Each matrix as `U @ diag(S) @ Vh`. With `full_matrices`, U and Vh are square."""
    return SvdResult(*_core._svd(x, full_matrices))
