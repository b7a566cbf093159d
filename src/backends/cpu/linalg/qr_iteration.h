#pragma once

#include <cstdint>

#include "backends/cpu/linalg/rotated_basis.h"

// The implicitly shifted QR iteration, which diagonalizes the tridiagonal or bidiagonal form that Householder reduction
// gives. Eigen 3.4's own divide-and-conquer SVD has known faults in its handling of repeated and zero singular values.

namespace tenslet::detail {

/// A real bidiagonal or symmetric tridiagonal matrix: its diagonal and its off-diagonal. The elements are finite, and
/// scaled so that squaring the largest is safe.
struct Band {
  std::int64_t size;
  double* diagonal;
  double* beside;
};

// Each leaves its values on the diagonal, in no order, and rotates the bases that are not null. It returns false if it
// does not converge, of which no case is known.

/// The eigenvalues of a symmetric tridiagonal matrix.
bool diagonalize_tridiagonal(const Band& band, RotatedBasis* vectors);

/// The singular values of an upper bidiagonal matrix, some of them negated.
bool diagonalize_bidiagonal(const Band& band, RotatedBasis* left, RotatedBasis* right);

}  // namespace tenslet::detail
