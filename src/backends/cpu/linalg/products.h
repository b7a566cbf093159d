#pragma once

#include <cstdint>

#include "backends/cpu/linalg/matrix.h"

// The two operations in which a blocked factorization spends its time, BLAS's GEMM and TRSM, on Tenslet's own matrix
// product.

namespace tenslet::detail {

/// `c += factor * a * b`. No element of `c` is one of `a` or `b`.
template <class T>
void multiply_add(MatrixView<T> c, T factor, MatrixView<T> a, MatrixView<T> b);

/// Which elements of a square matrix count.
struct Triangle {
  bool lower;
  /// The diagonal is taken to be ones.
  bool unit = false;
};

/// Replaces `b` by the `x` for which `a * x` is `b`, where `a` is triangular.
template <class T>
void solve_triangular(MatrixView<T> a, Triangle triangle, MatrixView<T> b);

}  // namespace tenslet::detail
