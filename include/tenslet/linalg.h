#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "tenslet/contraction.h"
#include "tenslet/manipulation.h"
#include "tenslet/matmul.h"
#include "tenslet/reduction.h"
#include "tenslet/tensor.h"

// The array API's linear algebra. A matrix is the last two axes of a tensor, in any layout, and the axes before them
// are a batch; too few axes, or a matrix that should be square and is not, are a ShapeError. Decompositions are
// computed in double precision and rounded, give float32 for bools and integers, and give NaN throughout for a matrix
// with an element that is not finite. docs/linalg.md says where each gradient exists.

namespace tenslet::linalg {

/// Adds the ops and kernels of linalg to `KernelRegistry::global()`, once, from any thread. The functions here call it,
/// so it is needed only to find those ops in the registry beforehand. A program that calls none links none of them.
void register_ops();

using tenslet::matmul;
using tenslet::matrix_transpose;
using tenslet::tensordot;
using tenslet::vecdot;
using tenslet::vector_norm;

// Systems of equations. A matrix in which elimination meets a pivot of exactly zero is singular.

/// The inverse. Throws ArgumentError, with the batch index, for a singular matrix.
Tensor inv(const Tensor& x);

/// The `x` for which `matmul(x1, x)` is `x2`, where `x2` is one vector or a batch of matrices, and the batches
/// broadcast. Throws ArgumentError, with the batch index, for a singular matrix.
Tensor solve(const Tensor& x1, const Tensor& x2);

/// The determinant; 1 for an empty matrix.
Tensor det(const Tensor& x);

struct SlogdetResult {
  /// Of magnitude 1, or 0 for a singular matrix.
  Tensor sign;
  /// Real, and minus infinity for a singular matrix.
  Tensor logabsdet;
};

/// The determinant as `sign * exp(logabsdet)`, which does not overflow.
SlogdetResult slogdet(const Tensor& x);

// Decompositions.

struct CholeskyOptions {
  /// Reads the upper triangle instead, and gives the `U` for which `x` is `U^H U`.
  bool upper = false;
};

/// The lower triangular `L` for which the Hermitian `x`, whose lower triangle alone is read, is `L L^H`. Throws
/// ArgumentError, with the batch index, for a matrix that is not positive definite.
Tensor cholesky(const Tensor& x, const CholeskyOptions& options = {});

enum class QrMode : std::uint8_t {
  /// Q has as many columns as the shorter side of `x`.
  reduced,
  /// Q is square.
  complete,
};

struct QrResult {
  Tensor Q;
  Tensor R;
};

/// `x` as `Q R`, where `Q` has orthonormal columns, and `R` is upper triangular with a real diagonal of any signs.
QrResult qr(const Tensor& x, QrMode mode = QrMode::reduced);

struct EighResult {
  /// Real, in ascending order.
  Tensor eigenvalues;
  /// Orthonormal columns.
  Tensor eigenvectors;
};

/// The eigenvalues and eigenvectors of a Hermitian matrix, whose lower triangle alone is read.
EighResult eigh(const Tensor& x);
/// The eigenvalues alone, which is quicker.
Tensor eigvalsh(const Tensor& x);

struct SvdOptions {
  /// Makes `U` and `Vh` square. Otherwise they have one column and one row for each singular value.
  bool full_matrices = true;
};

struct SvdResult {
  Tensor U;
  /// Real, in descending order.
  Tensor S;
  Tensor Vh;
};

/// `x` as `U diag(S) Vh`, where `U` has orthonormal columns and `Vh` orthonormal rows.
SvdResult svd(const Tensor& x, const SvdOptions& options = {});
/// The singular values alone, which is quicker.
Tensor svdvals(const Tensor& x);

struct RankOptions {
  /// A singular value counts as zero unless it exceeds this times the greatest. It is a real number, or a tensor that
  /// broadcasts to the batch. The default is the longer side times the epsilon of float64, or else of float32.
  std::optional<Operand> rtol = std::nullopt;
};

/// The Moore-Penrose pseudo-inverse.
Tensor pinv(const Tensor& x, const RankOptions& options = {});

/// How many singular values are not zero, as int64. Throws ArgumentError if an element is not finite.
Tensor matrix_rank(const Tensor& x, const RankOptions& options = {});

// Norms.

enum class NamedNorm : std::uint8_t {
  /// The Frobenius norm: the square root of the sum of squares.
  fro,
  /// The nuclear norm: the sum of the singular values.
  nuc,
};

/// A NamedNorm; 1 for the greatest sum of magnitudes in a column, infinity for that in a row, and 2 for the greatest
/// singular value; or the negative of one of these for the least.
struct MatrixNormOrder {
  MatrixNormOrder(NamedNorm name) : value(name) {}
  MatrixNormOrder(double number) : value(number) {}

  std::variant<NamedNorm, double> value;
};

struct MatrixNormOptions {
  bool keepdims = false;
  MatrixNormOrder ord = NamedNorm::fro;
};

/// A real number for each matrix. Throws ArgumentError for any other order.
Tensor matrix_norm(const Tensor& x, const MatrixNormOptions& options = {});

// These keep integers as they are.

/// A view of the diagonal that is `offset` above the main one.
Tensor diagonal(const Tensor& x, std::int64_t offset = 0);

struct TraceOptions {
  std::int64_t offset = 0;
  /// As in SumOptions.
  std::optional<DType> dtype = std::nullopt;
};

/// The sum of a diagonal.
Tensor trace(const Tensor& x, const TraceOptions& options = {});

/// The matrix of the products of two vectors' elements.
Tensor outer(const Tensor& x1, const Tensor& x2);

/// The cross product along an axis of extent 3. The other axes broadcast.
Tensor cross(const Tensor& x1, const Tensor& x2, std::int64_t axis = -1);

/// The product of `n` copies of `x` or, for a negative `n`, of its inverse, in which case integers give float32.
Tensor matrix_power(const Tensor& x, std::int64_t n);

}  // namespace tenslet::linalg
