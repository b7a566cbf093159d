#include "ops/linalg/matrices.h"

#include <cmath>

#include "base/fail.h"
#include "ops/elementwise.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/linalg.h"

namespace tenslet::detail {

MatrixShape::MatrixShape(std::string_view op, const Shape& shape) {
  if (shape.size() < 2) fail<ShapeError>("{}: expected at least 2 axes, got shape {}", op, shape);
  batch = Shape(shape.begin(), shape.end() - 2);
  rows = shape[shape.size() - 2];
  columns = shape.back();
}

MatrixShape MatrixShape::square(std::string_view op, const Shape& shape) {
  MatrixShape result(op, shape);
  if (result.rows != result.columns) fail<ShapeError>("{}: expected square matrices, got shape {}", op, shape);
  return result;
}

Shape MatrixShape::with(std::initializer_list<std::int64_t> extents) const {
  Shape shape = batch;
  for (const std::int64_t extent : extents) shape.push_back(extent);
  return shape;
}

Tensor decomposable(const Tensor& x) { return x.astype(computed_dtype(floating_dtype(x.dtype()))); }

TensorList decompose(const OpDef& op, const Attributes& attributes, const Tensor& x, const TensorList& others) {
  linalg::register_ops();
  TensorList inputs{decomposable(x)};
  for (const Tensor& other : others) inputs.push_back(other);
  TensorList results = apply(op, attributes, std::move(inputs));
  if (is_half_dtype(x.dtype())) {
    for (Tensor& result : results) result = result.astype(x.dtype());
  }
  return results;
}

Tensor adjoint(const Tensor& x) { return matrix_transpose(conjugated(x)); }

Tensor on_diagonal(std::int64_t size) { return arange(size).unsqueeze(1) == arange(size); }
Tensor below_diagonal(std::int64_t size) { return arange(size).unsqueeze(1) > arange(size); }

Tensor inverse_or_nan(const Tensor& x, const Tensor& singular) {
  // Multiplying, unlike selecting, carries the NaN into gradients of a higher order.
  return linalg::inv(x * where(per_matrix(singular), NAN, 1.0));
}

bool holds_anywhere(const Tensor& condition) { return any(condition).item<bool>(); }

}  // namespace tenslet::detail
