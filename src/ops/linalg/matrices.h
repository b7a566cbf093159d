#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "tenslet/op.h"
#include "tenslet/registry.h"
#include "tenslet/tensor.h"

// What the ops of linalg share.

namespace tenslet::detail {

void register_linalg_elimination_ops(KernelRegistry& registry);
void register_linalg_orthogonal_ops(KernelRegistry& registry);

/// The extents of a batch of matrices.
struct MatrixShape {
  /// Throws ShapeError if there are fewer than two axes.
  MatrixShape(std::string_view op, const Shape& shape);
  /// Throws ShapeError unless the matrices are square, too.
  static MatrixShape square(std::string_view op, const Shape& shape);

  std::int64_t shorter() const { return rows < columns ? rows : columns; }
  /// The batch axes, followed by these.
  Shape with(std::initializer_list<std::int64_t> extents) const;

  Shape batch;
  std::int64_t rows;
  std::int64_t columns;
};

/// `x` in the dtype that its kernels take: float32 in place of bools, integers and 16-bit floats.
Tensor decomposable(const Tensor& x);

/// Applies an op of linalg to `decomposable(x)` and any further inputs, and rounds the results if `x` has 16 bits.
TensorList decompose(const OpDef& op, const Attributes& attributes, const Tensor& x, const TensorList& others = {});

/// The conjugate transpose.
Tensor adjoint(const Tensor& x);

/// A square matrix of bools that is true on the diagonal, and one that is true below it.
Tensor on_diagonal(std::int64_t size);
Tensor below_diagonal(std::int64_t size);

/// A number for each matrix, ready to broadcast over its elements.
inline Tensor per_matrix(const Tensor& numbers) { return numbers.unsqueeze(-1).unsqueeze(-1); }

/// The inverse, or NaN for the matrices that are marked as singular.
Tensor inverse_or_nan(const Tensor& x, const Tensor& singular);

/// Whether any element is true. It reads on the host, so it is only for gradients that choose their formula by it.
bool holds_anywhere(const Tensor& condition);

}  // namespace tenslet::detail
