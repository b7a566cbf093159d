// The functions of linalg that are composed of other ops.

#include <cmath>

#include "base/fail.h"
#include "layout/shape.h"
#include "ops/elementwise.h"
#include "ops/linalg/matrices.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/linalg.h"
#include "tenslet/unary.h"

namespace tenslet {
namespace {

using namespace detail;

DType numeric_dtype(std::string_view op, DType first, DType second) {
  const DType dtype = promote(op, first, second);
  if (dtype == DType::boolean) fail<DTypeError>("{}: expected a numeric dtype, got bool", op);
  return dtype;
}

Tensor norm_of(const Tensor& x, const linalg::MatrixNormOrder& order) {
  if (const auto* name = std::get_if<linalg::NamedNorm>(&order.value))
    return *name == linalg::NamedNorm::fro ? vector_norm(x, {-2, -1}) : sum(linalg::svdvals(x), -1);
  const double ord = std::get<double>(order.value);
  const NormOptions extreme{.ord = std::copysign(HUGE_VAL, ord)};
  if (std::abs(ord) == 2) return vector_norm(linalg::svdvals(x), -1, extreme);
  if (std::abs(ord) == 1 || std::isinf(ord)) return vector_norm(sum(abs(x), std::isinf(ord) ? -1 : -2), -1, extreme);
  fail<ArgumentError>(
      "matrix_norm: expected the order fro, nuc, 1, 2, inf or the negative of a number among them, got {}", ord);
}

/// By repeated squaring, for a positive exponent.
Tensor power_of(Tensor x, std::uint64_t exponent) {
  Tensor product;
  while (true) {
    if (exponent % 2 == 1) product = product.defined() ? matmul(product, x) : x;
    exponent /= 2;
    if (exponent == 0) return product;
    x = matmul(x, x);
  }
}

}  // namespace

Tensor linalg::matrix_norm(const Tensor& x, const MatrixNormOptions& options) {
  const MatrixShape shape("matrix_norm", x.shape());
  const Tensor norm = norm_of(decomposable(x), options.ord).astype(real_dtype(floating_dtype(x.dtype())));
  return options.keepdims ? norm.view(shape.with({1, 1})) : norm;
}

Tensor linalg::diagonal(const Tensor& x, std::int64_t offset) {
  const MatrixShape shape("diagonal", x.shape());
  return x.diagonal(offset, -2, -1);
}

Tensor linalg::trace(const Tensor& x, const TraceOptions& options) {
  const MatrixShape shape("trace", x.shape());
  return sum(diagonal(x, options.offset), -1, {.dtype = options.dtype});
}

Tensor linalg::outer(const Tensor& x1, const Tensor& x2) {
  if (x1.ndim() != 1 || x2.ndim() != 1)
    fail<ShapeError>("outer: expected two vectors, got shapes {} and {}", x1.shape(), x2.shape());
  promote("outer", x1.dtype(), x2.dtype());
  return x1.unsqueeze(1) * x2;
}

Tensor linalg::cross(const Tensor& x1, const Tensor& x2, std::int64_t axis) {
  const DType dtype = numeric_dtype("cross", x1.dtype(), x2.dtype());
  const auto components = [&](const Tensor& x) {
    if (x.shape()[normalize_axis("cross", axis, x.shape().size())] != 3)
      fail<ShapeError>("cross: expected extent 3 on axis {}, got shapes {} and {}", axis, x1.shape(), x2.shape());
    const Tensor wide = widened(x.astype(dtype));
    return TensorList{wide.select(axis, 0), wide.select(axis, 1), wide.select(axis, 2)};
  };
  const TensorList a = components(x1);
  const TensorList b = components(x2);
  if (Shape shape = a[0].shape(); !broadcast_with(shape, b[0].shape()))
    fail<ShapeError>("cross: cannot broadcast the other axes of shapes {} and {}", x1.shape(), x2.shape());
  return stack({a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]}, axis).astype(dtype);
}

Tensor linalg::matrix_power(const Tensor& x, std::int64_t n) {
  const std::int64_t size = MatrixShape::square("matrix_power", x.shape()).rows;
  const DType dtype = numeric_dtype("matrix_power", x.dtype(), x.dtype());
  // Selecting keeps the identity in the graph, with its gradient of zero.
  if (n == 0) return where(full({}, true), eye(size, {.dtype = dtype, .device = x.device()}), x);
  if (n == 1) return x.copy();
  if (n > 1) return power_of(widened(x), static_cast<std::uint64_t>(n)).astype(dtype);
  Tensor inverse;
  try {
    inverse = inv(decomposable(x));
  } catch (const ArgumentError& error) {
    fail<ArgumentError>("matrix_power: {}", error.what());
  }
  return power_of(std::move(inverse), 0 - static_cast<std::uint64_t>(n)).astype(floating_dtype(dtype));
}

}  // namespace tenslet
