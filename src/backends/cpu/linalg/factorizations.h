#pragma once

#include <cstdint>

#include "backends/cpu/linalg/matrix.h"

namespace tenslet::detail {

/// Eigen's factorizations, in place, with results stored as LAPACK stores them. They take matrices that are finite and
/// not empty. Those made of Householder reflections square the elements, which must be scaled to near 1 first.
template <class T>
struct Factorize {
  /// Leaves L, without its unit diagonal, and U. Row `i` was swapped with row `pivots[i]`, for each `i` in turn.
  static void lu(const Matrix<T>& a, int* pivots);

  /// Leaves L in the lower triangle, and anything above it. Returns false if a pivot is not positive.
  static bool cholesky(const Matrix<T>& a);

  /// Leaves R, whose diagonal is real, and below it the reflections of Q.
  static void qr(const Matrix<T>& a, T* coefficients);

  /// Reduces the lower triangle of a Hermitian matrix to a real tridiagonal one, with the reflections below that.
  static void tridiagonal(const Matrix<T>& a, T* coefficients);

  /// Reduces a matrix that is not wide to a real upper bidiagonal one. `a` is left with the coefficients of the
  /// reflections on its two diagonals, those from the left below them, and those from the right above.
  static void bidiagonal(const Matrix<T>& a, double* diagonal, double* above);

  /// Multiplies `target` from the left by the product of `count` reflections. The vector of reflection `i` has a 1 in
  /// row `i + shift`, and below that column `i` of `vectors`. The coefficients are as `qr` gives them.
  static void reflect(const Matrix<T>& vectors, const T* coefficients, std::int64_t count, std::int64_t shift,
                      const Matrix<T>& target);
};

}  // namespace tenslet::detail
