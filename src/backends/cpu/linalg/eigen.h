#pragma once

// Eigen 3.4, with its matrix products replaced by Tenslet's at the four places where its own BLAS backend replaces
// them. Eigen's would be compiled for the baseline CPU alone, and run on one thread.

#include <concepts>

#include "backends/cpu/linalg/products.h"

// A program may use Eigen itself, with other settings. Under another name, no symbol of ours can be taken for its own.
#define Eigen TensletEigen
#define EIGEN_MPL2_ONLY
#define EIGEN_DONT_PARALLELIZE
#define EIGEN_NO_DEBUG
#define EIGEN_NO_IO
#define EIGEN_STACK_ALLOCATION_LIMIT 16384

#include <Eigen/Core>

static_assert(EIGEN_WORLD_VERSION == 3 && EIGEN_MAJOR_VERSION == 4, "these specializations are for Eigen 3.4");

namespace Eigen::internal {

template <class T>
concept Wide = std::same_as<T, double> || std::same_as<T, std::complex<double>>;

/// Eigen's operand as a MatrixView. The const is cast away, but nothing writes through it.
template <int order, bool conjugated, class T>
tenslet::detail::MatrixView<T> operand(const T* data, Index rows, Index columns, Index stride) {
  return {const_cast<T*>(data),           rows,      columns, order == RowMajor ? stride : 1,
          order == RowMajor ? 1 : stride, conjugated};
}

/// Vectorised complex division squares the divisor, and so overflows from 1e154 on.
template <>
struct functor_traits<div_assign_op<std::complex<double>, std::complex<double>>> {
  static constexpr int Cost = HugeCost;
  static constexpr bool PacketAccess = false;
};

template <class Size, Wide T, int left_order, bool left_conjugated, int right_order, bool right_conjugated, int step>
struct general_matrix_matrix_product<Size, T, left_order, left_conjugated, T, right_order, right_conjugated, ColMajor,
                                     step> {
  using Traits = gebp_traits<T, T>;

  static void run(Size rows, Size columns, Size depth, const T* left, Size left_stride, const T* right,
                  Size right_stride, T* result, Size result_step, Size result_stride, T factor,
                  level3_blocking<T, T>& /*blocking*/, GemmParallelInfo<Size>* /*info*/ = nullptr) {
    tenslet::detail::multiply_add<T>({result, rows, columns, result_step, result_stride}, factor,
                                     operand<left_order, left_conjugated>(left, rows, depth, left_stride),
                                     operand<right_order, right_conjugated>(right, depth, columns, right_stride));
  }
};

/// The lower triangle of a product, a strip of columns at a time. It writes a little above the diagonal too, where the
/// Cholesky factorization, its one user, keeps nothing.
template <class Size, Wide T, int left_order, bool left_conjugated, int right_order, bool right_conjugated, int step>
struct general_matrix_matrix_triangular_product<Size, T, left_order, left_conjugated, T, right_order, right_conjugated,
                                                ColMajor, step, Lower, Specialized> {
  static void run(Size size, Size depth, const T* left, Size left_stride, const T* right, Size right_stride, T* result,
                  Size result_step, Size result_stride, const T& factor, level3_blocking<T, T>& /*blocking*/) {
    constexpr Size strip = 96;
    const tenslet::detail::MatrixView<T> c{result, size, size, result_step, result_stride};
    const auto a = operand<left_order, left_conjugated>(left, size, depth, left_stride);
    const auto b = operand<right_order, right_conjugated>(right, depth, size, right_stride);
    for (Size first = 0; first < size; first += strip) {
      const Size width = std::min(strip, size - first);
      tenslet::detail::multiply_add(c.block(first, first, size - first, width), factor,
                                    a.block(first, 0, size - first, depth), b.block(0, first, depth, width));
    }
  }
};

/// A triangular matrix times a general one. The triangles are small, so they are filled out with zeros.
template <Wide T, class Size, int mode, int left_order, bool left_conjugated, int right_order, bool right_conjugated,
          int step>
struct product_triangular_matrix_matrix<T, Size, mode, true, left_order, left_conjugated, right_order, right_conjugated,
                                        ColMajor, step, Specialized> {
  static_assert((mode & ZeroDiag) == 0);

  static void run(Size rows, Size columns, Size depth, const T* left, Size left_stride, const T* right,
                  Size right_stride, T* result, Size result_step, Size result_stride, const T& factor,
                  level3_blocking<T, T>& /*blocking*/) {
    const auto triangle = operand<left_order, left_conjugated>(left, rows, depth, left_stride);
    const tenslet::detail::Matrix<T> filled(rows, depth);
    for (Size column = 0; column < depth; ++column) {
      for (Size row = 0; row < rows; ++row) {
        const bool inside = (mode & Lower) != 0 ? row >= column : row <= column;
        filled(row, column) = inside ? triangle.value(row, column) : 0;
      }
      if ((mode & UnitDiag) != 0 && column < rows) filled(column, column) = 1;
    }
    tenslet::detail::multiply_add<T>({result, rows, columns, result_step, result_stride}, factor, filled,
                                     operand<right_order, right_conjugated>(right, depth, columns, right_stride));
  }
};

template <class T, int side, int mode, bool conjugated, int order>
struct TriangularSystem {
  static void run(Index size, Index count, const T* triangle, Index triangle_stride, T* other, Index other_step,
                  Index other_stride, level3_blocking<T, T>& /*blocking*/) {
    const auto a = operand<order, conjugated>(triangle, size, size, triangle_stride);
    constexpr bool lower = (mode & Lower) != 0;
    constexpr bool unit = (mode & UnitDiag) != 0;
    if (side == OnTheLeft) {
      tenslet::detail::solve_triangular<T>(a, {lower, unit}, {other, size, count, other_step, other_stride});
    } else {
      tenslet::detail::solve_triangular<T>(a.transposed(), {!lower, unit},
                                           {other, size, count, other_stride, other_step});
    }
  }
};

template <Wide T, int mode, bool conjugated, int order, int step>
struct triangular_solve_matrix<T, Index, OnTheLeft, mode, conjugated, order, ColMajor, step>
    : TriangularSystem<T, OnTheLeft, mode, conjugated, order> {};

template <Wide T, int mode, bool conjugated, int order, int step>
struct triangular_solve_matrix<T, Index, OnTheRight, mode, conjugated, order, ColMajor, step>
    : TriangularSystem<T, OnTheRight, mode, conjugated, order> {};

}  // namespace Eigen::internal

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/QR>
#include <Eigen/SVD>
