// inv, solve, det, slogdet and cholesky.

#include "base/fail.h"
#include "core/call.h"
#include "core/transfer.h"
#include "layout/shape.h"
#include "ops/elementwise.h"
#include "ops/linalg/matrices.h"
#include "tenslet/autograd.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/linalg.h"
#include "tenslet/unary.h"

namespace tenslet {
namespace {

using namespace detail;

/// The minors of a matrix take memory as the fourth power of its size.
constexpr std::int64_t largest_size_for_minors = 64;
/// Beyond this condition number, derivatives of `det(x) * inv(x)` lose too many digits.
constexpr double worst_condition = 1e6;

void square_rule(ShapeContext& context) {
  MatrixShape::square(context.op(), context.input().shape);
  context.add_output(context.input().dtype, context.input().shape);
}

/// The op itself takes matrices; `solve` gives a vector its second axis.
void solve_rule(ShapeContext& context) {
  const Shape& left = context.input(0).shape;
  const Shape& right = context.input(1).shape;
  MatrixShape system = MatrixShape::square(context.op(), left);
  const MatrixShape sides(context.op(), right);
  if (sides.rows != system.rows)
    fail<ShapeError>("solve: expected {} rows on the right of shape {}, got shape {}", system.rows, left, right);
  if (!broadcast_with(system.batch, sides.batch))
    fail<ShapeError>("solve: cannot broadcast the batch axes of shapes {} and {}", left, right);
  const DType dtype = promote(context.op(), context.input(0).dtype, context.input(1).dtype);
  context.promote_inputs(dtype);
  context.add_output(dtype, system.with({sides.rows, sides.columns}));
}

void det_rule(ShapeContext& context) {
  context.add_output(context.input().dtype, MatrixShape::square(context.op(), context.input().shape).batch);
}

void slogdet_rule(ShapeContext& context) {
  det_rule(context);
  context.add_output(real_dtype(context.input().dtype), MatrixShape(context.op(), context.input().shape).batch);
}

void inv_gradient(GradientContext& context) {
  const Tensor inverse = adjoint(context.output());
  context.set(0, -matmul(inverse, matmul(context.grad(), inverse)));
}

void solve_gradient(GradientContext& context) {
  const Tensor of_sides = linalg::solve(adjoint(context.input(0)), context.grad());
  context.set(1, of_sides);
  if (!context.needs(0)) return;
  // One matrix shared by a batch gets the sum over the batch from a single product.
  const bool shared = context.input_spec(0).shape.size() == 2;
  Axes summed{-1};
  for (std::int64_t axis = 0; shared && axis < of_sides.ndim() - 2; ++axis) summed.push_back(axis);
  context.set(0, shared ? tensordot(-of_sides, conjugated(context.output()), summed, summed)
                        : matmul(-of_sides, adjoint(context.output())));
}

/// From the definition, and so right to any order for any matrix.
Tensor cofactors_by_minors(const Tensor& x) {
  const std::int64_t size = x.size(-1);
  const Tensor index = arange(size).unsqueeze(1);
  const Tensor all_but_one = arange(size - 1) + (arange(size - 1) >= index);
  const Tensor minors = take(take(x, all_but_one, -2), all_but_one, -1).transpose(-3, -2);
  return linalg::det(minors) * (1 - 2 * ((index + arange(size)) % 2));
}

/// Each singular value gives way to the product of the others. This has no derivative where two are equal.
Tensor cofactors_by_svd(const Tensor& x) {
  const auto [u, values, vh] = linalg::svd(x);
  const Tensor others = prod(where(on_diagonal(x.size(-1)), 1, values.unsqueeze(-2)), -1);
  return per_matrix(linalg::det(u) * linalg::det(vh)) * conjugated(matmul(u * others.unsqueeze(-2), vh));
}

/// The derivative of the determinant with respect to each element, of matrices in double precision.
Tensor cofactors(const Tensor& x) {
  // The high derivatives of a small determinant are zero, which the inverse would reach only by cancellation.
  if (x.requires_grad() && x.size(-1) <= 3) return cofactors_by_minors(x);
  const Tensor determinant = linalg::det(x);
  const bool in_range = !holds_anywhere((abs(determinant) < 0x1p-1000) | isinf(determinant));
  const bool has_minors = x.requires_grad() && x.size(-1) <= largest_size_for_minors;
  if (in_range) {
    const Tensor inverse = linalg::inv(x);
    const auto largest = [](const Tensor& matrices) { return max(abs(matrices.detach()), {-2, -1}); };
    if (!has_minors || !holds_anywhere(largest(x) * largest(inverse) > worst_condition))
      return per_matrix(determinant) * matrix_transpose(inverse);
  }
  if (has_minors) return cofactors_by_minors(x);
  if (!x.requires_grad()) return cofactors_by_svd(x);
  fail<AutogradError>(
      "det: expected at most {} rows for a gradient with create_graph where the determinant is zero or out of range, "
      "got shape {}",
      largest_size_for_minors, x.shape());
}

void det_gradient(GradientContext& context) {
  const Tensor x = where_float64_is("det", context.input());
  if (x.size() == 0) return;
  const DeviceScope scope(x.device());
  const Tensor wide = x.astype(is_complex(x.dtype()) ? DType::complex128 : DType::float64);
  context.set(
      0, per_matrix(context.grad().to(x.device())) * conjugated(cofactors(is_grad_enabled() ? wide : wide.detach())));
}

void slogdet_gradient(GradientContext& context) {
  const Tensor sign = context.output(0);
  Tensor weight = context.grad(1);
  if (is_complex(sign.dtype())) weight = complex(weight, imag(context.grad(0) * conj(sign)));
  context.set(0, per_matrix(weight) * adjoint(inverse_or_nan(context.input(), sign == 0)));
}

/// The gradient is Hermitian: it is that of the function on Hermitian matrices, whichever triangle is read.
void cholesky_gradient(GradientContext& context) {
  const Tensor upper = adjoint(context.output());
  const std::int64_t size = upper.size(-1);
  const Tensor product = matmul(upper, context.grad());
  const Tensor halved = where(below_diagonal(size), product, where(on_diagonal(size), product / 2, 0));
  const Tensor inverse = linalg::inv(upper);
  const Tensor one_sided = matmul(inverse, matmul(halved, adjoint(inverse)));
  context.set(0, (one_sided + adjoint(one_sided)) / 2);
}

constinit const OpDef inv_op{"inv", 1, square_rule, inv_gradient, Keep::outputs, {.checks_values = true}};
constinit const OpDef solve_op{
    "solve", 2, solve_rule, solve_gradient, Keep::inputs_and_outputs, {.checks_values = true}};
constinit const OpDef det_op{"det", 1, det_rule, det_gradient, Keep::inputs};
constinit const OpDef slogdet_op{"slogdet", 1, slogdet_rule, slogdet_gradient, Keep::inputs_and_outputs};
constinit const OpDef cholesky_op{
    "cholesky", 1, square_rule, cholesky_gradient, Keep::outputs, {.checks_values = true}};

}  // namespace

Tensor linalg::inv(const Tensor& x) { return decompose(inv_op, {}, x)[0]; }

Tensor linalg::solve(const Tensor& x1, const Tensor& x2) {
  const std::int64_t size = MatrixShape::square("solve", x1.shape()).rows;
  if (x2.ndim() < 2) {
    if (x2.shape() != Shape{size}) {
      fail<ShapeError>("solve: expected matrices or a vector of {} elements on the right of shape {}, got shape {}",
                       size, x1.shape(), x2.shape());
    }
    return solve(x1, x2.unsqueeze(1)).squeeze(-1);
  }
  const DType dtype = floating_dtype(promote("solve", x1.dtype(), x2.dtype()));
  return decompose(solve_op, {}, x1.astype(dtype), {decomposable(x2.astype(dtype))})[0];
}

Tensor linalg::det(const Tensor& x) { return decompose(det_op, {}, x)[0]; }

linalg::SlogdetResult linalg::slogdet(const Tensor& x) {
  const TensorList results = decompose(slogdet_op, {}, x);
  return {results[0], results[1]};
}

Tensor linalg::cholesky(const Tensor& x, const CholeskyOptions& options) {
  if (!options.upper) return decompose(cholesky_op, {}, x)[0];
  MatrixShape::square("cholesky", x.shape());
  return matrix_transpose(cholesky(matrix_transpose(x)));
}

void detail::register_linalg_elimination_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&inv_op, &solve_op, &det_op, &slogdet_op, &cholesky_op}) registry.add(*op);
}

}  // namespace tenslet
