// qr, eigh and svd, and what is read off the singular values.

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "core/call.h"
#include "core/transfer.h"
#include "layout/shape.h"
#include "ops/check_range.h"
#include "ops/elementwise.h"
#include "ops/linalg/matrices.h"
#include "tenslet/autograd.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/linalg.h"
#include "tenslet/unary.h"

namespace tenslet {
namespace {

using namespace detail;

struct BasisAttributes {
  /// The orthonormal factors are square.
  bool complete = false;

  auto fields() const { return std::tie(complete); }
};

struct PinvAttributes {
  /// The tolerance is the default, so whatever is cut off is rounding error.
  bool cuts_only_noise = false;

  auto fields() const { return std::tie(cuts_only_noise); }
};

void qr_rule(ShapeContext& context) {
  const MatrixShape shape(context.op(), context.input().shape);
  const std::int64_t inner = context.attributes<BasisAttributes>().complete ? shape.rows : shape.shorter();
  context.add_output(context.input().dtype, shape.with({shape.rows, inner}));
  context.add_output(context.input().dtype, shape.with({inner, shape.columns}));
}

void svdvals_rule(ShapeContext& context) {
  const MatrixShape shape(context.op(), context.input().shape);
  context.add_output(real_dtype(context.input().dtype), shape.with({shape.shorter()}));
}

void svd_rule(ShapeContext& context) {
  const MatrixShape shape(context.op(), context.input().shape);
  const bool complete = context.attributes<BasisAttributes>().complete;
  context.add_output(context.input().dtype, shape.with({shape.rows, complete ? shape.rows : shape.shorter()}));
  svdvals_rule(context);
  context.add_output(context.input().dtype, shape.with({complete ? shape.columns : shape.shorter(), shape.columns}));
}

void eigvalsh_rule(ShapeContext& context) {
  MatrixShape::square(context.op(), context.input().shape);
  svdvals_rule(context);
}

void eigh_rule(ShapeContext& context) {
  eigvalsh_rule(context);
  context.add_output(context.input().dtype, context.input().shape);
}

/// The second input has a tolerance for each matrix, as a matrix of one element.
void pinv_rule(ShapeContext& context) {
  const MatrixShape shape(context.op(), context.input(0).shape);
  const TensorSpec& tolerance = context.input(1);
  if (!is_floating(tolerance.dtype) || tolerance.shape != shape.with({1, 1})) {
    fail<ArgumentError>("pinv: the kernel expects floating tolerances of shape {}, got {} of shape {}",
                        shape.with({1, 1}), tolerance.dtype, tolerance.shape);
  }
  context.promote_inputs(context.input(0).dtype, 1);
  context.add_output(context.input(0).dtype, shape.with({shape.columns, shape.rows}));
}

/// Whether a gradient is itself being differentiated, so that it counts even where it is zero.
bool is_variable(const Tensor& gradient) { return is_grad_enabled() && gradient.requires_grad(); }

/// Whether an output plays no part, at this order or a higher one.
bool is_unused(const Tensor& gradient) { return !is_variable(gradient) && !holds_anywhere(gradient != 0); }

/// Has a kernel throw AutogradError unless every element is zero, or false.
void check_all_zero(const Tensor& x, std::string message) {
  checked_range(x != 0, {.high = 0, .error = CheckRangeAttributes::Error::autograd, .message = std::move(message)});
}

/// The first `count` columns of the gradient of a square basis. The others are an arbitrary completion of those.
Tensor determined_columns(std::string_view op, std::string_view remedy, const Tensor& gradient, std::int64_t count) {
  if (gradient.size(-1) > count) {
    const std::string message = text("{}: the vectors that complete a basis have no gradient, here {} of {}; use {}",
                                     op, gradient.size(-1) - count, gradient.size(-1), remedy);
    if (is_variable(gradient)) fail<AutogradError>("{}", message);
    check_all_zero(gradient.slice(-1, count), message);
  }
  return gradient.slice(-1, 0, count);
}

/// Each complex vector comes with an arbitrary phase. `turning` has the loss's derivatives by those on its diagonal, as
/// imaginary parts, which should be rounding error.
void check_phase_is_unused(std::string_view op, const Tensor& turning, const Tensor& magnitudes) {
  if (!is_complex(turning.dtype()) || turning.size() == 0) return;
  const NoGrad no_grad;
  const double noise = turning.dtype() == DType::complex64 ? 1e-4 : 1e-9;
  check_all_zero(
      abs(imag(linalg::diagonal(turning))) > noise + 1e-2 * max(magnitudes, {-2, -1}).unsqueeze(-1),
      text("{}: expected a loss that the phase of a complex vector does not change, got one that it does", op));
}

/// `x[i, j] / (values[j] + sign * values[i])` off the diagonal, and 0 on it.
Tensor over_gaps(const Tensor& x, const Tensor& values, double sign = -1) {
  const Tensor diagonal = on_diagonal(values.size(-1));
  return where(diagonal, 0, x) / where(diagonal, 1, values.unsqueeze(-2) + sign * values.unsqueeze(-1));
}

/// `left diag(weights) right`.
Tensor weighted_product(const Tensor& left, const Tensor& weights, const Tensor& right) {
  return matmul(left * weights.unsqueeze(-2), right);
}

/// The part of the columns of `x` that is orthogonal to a basis.
Tensor outside(const Tensor& basis, const Tensor& x) { return x - matmul(basis, matmul(adjoint(basis), x)); }

/// For a square `r`.
Tensor tall_qr_gradient(const Tensor& q, const Tensor& r, const Tensor& of_q, const Tensor& of_r) {
  const std::int64_t size = r.size(-1);
  const Tensor mixed = matmul(r, adjoint(of_r)) - matmul(adjoint(of_q), q);
  const Tensor lower = where(below_diagonal(size), mixed, where(on_diagonal(size), mixed / 2, 0));
  const Tensor inverse = inverse_or_nan(r, any(linalg::diagonal(r) == 0, -1));
  return matmul(of_q + matmul(q, lower + adjoint(lower)), adjoint(inverse));
}

void qr_gradient(GradientContext& context) {
  const MatrixShape shape("qr", context.input_spec().shape);
  const std::int64_t size = shape.shorter();
  const Tensor of_q = determined_columns("qr", "the reduced mode", context.grad(0), size);
  const Tensor of_r = context.grad(1).slice(-2, 0, size);
  const Tensor q = context.output(0).slice(-1, 0, size);
  const Tensor r = context.output(1).slice(-2, 0, size);
  if (shape.columns == size) return context.set(0, tall_qr_gradient(q, r, of_q, of_r));

  // The leading square decides Q, and the rest of R is the rest of the matrix in that basis.
  const Tensor of_rest = of_r.slice(-1, size);
  const Tensor all_of_q = of_q + matmul(q, matmul(r.slice(-1, size), adjoint(of_rest)));
  const Tensor of_square = tall_qr_gradient(q, r.slice(-1, 0, size), all_of_q, of_r.slice(-1, 0, size));
  context.set(0, concat({of_square, matmul(q, of_rest)}, -1));
}

void eigvalsh_gradient(GradientContext& context) {
  const Tensor vectors = linalg::eigh(context.input()).eigenvectors;
  context.set(0, weighted_product(vectors, context.grad(), adjoint(vectors)));
}

/// Like that of `cholesky`, the gradient is Hermitian.
void eigh_gradient(GradientContext& context) {
  const Tensor vectors = context.output(1);
  Tensor left = vectors * context.grad(0).unsqueeze(-2);
  if (!is_unused(context.grad(1))) {
    const Tensor turning = matmul(adjoint(vectors), context.grad(1));
    check_phase_is_unused("eigh", turning, abs(turning));
    left = left + matmul(vectors, over_gaps((turning - adjoint(turning)) / 2, context.output(0)));
  }
  context.set(0, matmul(left, adjoint(vectors)));
}

void svdvals_gradient(GradientContext& context) {
  const linalg::SvdResult factors = linalg::svd(context.input(), {.full_matrices = false});
  context.set(0, weighted_product(factors.U, context.grad(), factors.Vh));
}

void svd_gradient(GradientContext& context) {
  const Tensor values = context.output(1);
  const std::int64_t size = values.size(-1);
  const Tensor of_u = determined_columns("svd", "full_matrices=false", context.grad(0), size);
  const Tensor of_v = determined_columns("svd", "full_matrices=false", adjoint(context.grad(2)), size);
  const Tensor u = context.output(0).slice(-1, 0, size);
  const Tensor vh = context.output(2).slice(-2, 0, size);
  if (is_unused(of_u) && is_unused(of_v)) return context.set(0, weighted_product(u, context.grad(1), vh));

  const Tensor turning_u = matmul(adjoint(u), of_u);
  const Tensor turning_v = matmul(vh, of_v);
  const Tensor together = turning_u + turning_v;
  const Tensor apart = turning_u - turning_v;
  check_phase_is_unused("svd", together, abs(turning_u) + abs(turning_v));
  const Tensor core = over_gaps(together - adjoint(together), values) + over_gaps(apart - adjoint(apart), values, 1);
  Tensor diagonal = context.grad(1);
  if (is_complex(u.dtype())) diagonal = complex(diagonal, imag(linalg::diagonal(apart)) / (2 * values));

  Tensor left = matmul(u, core / 2) + u * diagonal.unsqueeze(-2);
  if (u.size(-2) > size) left = left + outside(u, of_u) / values.unsqueeze(-2);
  Tensor gradient = matmul(left, vh);
  if (vh.size(-1) > size) gradient = gradient + matmul(u / values.unsqueeze(-2), adjoint(outside(adjoint(vh), of_v)));
  context.set(0, gradient);
}

/// Golub and Pereyra's formula, which holds while the rank stays the same, and divides by no gap.
Tensor exact_pinv_gradient(const Tensor& x, const Tensor& inverse, const Tensor& of_inverse) {
  const Tensor inverse_h = adjoint(inverse);
  const Tensor of_h = adjoint(of_inverse);
  const Tensor from_left = matmul(of_h, matmul(inverse, inverse_h));
  const Tensor from_right = matmul(inverse_h, matmul(inverse, of_h));
  return from_left - matmul(x, matmul(inverse, from_left)) + from_right - matmul(from_right, matmul(inverse, x)) -
         matmul(inverse_h, matmul(of_inverse, inverse_h));
}

/// The same for a matrix that is not wide, when singular values of any size are cut off. It is a function of them,
/// whose derivative in the singular bases has their divided differences as weights.
Tensor truncated_pinv_gradient(const Tensor& x, const Tensor& tolerance, const Tensor& of_inverse) {
  const auto [u, values, vh] = linalg::svd(x, {.full_matrices = false});
  const Tensor kept = values > maximum(tolerance.squeeze(-1), 0) * values.slice(-1, 0, 1);
  const Tensor reciprocals = kept / where(kept, values, 1);
  const Tensor by_row = reciprocals.unsqueeze(-1);
  const Tensor by_column = reciprocals.unsqueeze(-2);
  const Tensor straddles = kept.unsqueeze(-1) != kept.unsqueeze(-2);
  const auto quotient = [&](double sign) {
    const Tensor gap = where(straddles, values.unsqueeze(-1) + sign * values.unsqueeze(-2), 1);
    return where(straddles, (by_row + sign * by_column) / gap, sign * by_row * by_column);
  };
  const Tensor of_v = matmul(adjoint(of_inverse), adjoint(vh));
  const Tensor core = matmul(adjoint(u), of_v);
  const Tensor weighted = (quotient(-1) * (core + adjoint(core)) + quotient(1) * (core - adjoint(core))) / 2;
  return matmul(matmul(u, weighted) + outside(u, of_v) * square(by_column), vh);
}

/// The result does not change with the tolerance, except by jumps.
void pinv_gradient(GradientContext& context) {
  const Tensor x = context.input(0);
  const Tensor& grad = context.grad();
  // Both formulas take a tall matrix, so that no product is square in the longer side.
  const auto upright = [&](const Tensor& matrix) {
    return x.size(-2) < x.size(-1) ? matrix_transpose(matrix) : matrix;
  };
  context.set(0, upright(context.attributes<PinvAttributes>().cuts_only_noise
                             ? exact_pinv_gradient(upright(x), upright(context.output()), upright(grad))
                             : truncated_pinv_gradient(upright(x), context.input(1), upright(grad))));
}

constinit const OpDef qr_op{"qr", 1, qr_rule, qr_gradient, Keep::outputs};
constinit const OpDef eigh_op{"eigh", 1, eigh_rule, eigh_gradient, Keep::outputs, {.checks_values = true}};
constinit const OpDef eigvalsh_op{
    "eigvalsh", 1, eigvalsh_rule, eigvalsh_gradient, Keep::inputs, {.checks_values = true}};
constinit const OpDef svd_op{"svd", 1, svd_rule, svd_gradient, Keep::outputs, {.checks_values = true}};
constinit const OpDef svdvals_op{"svdvals", 1, svdvals_rule, svdvals_gradient, Keep::inputs, {.checks_values = true}};
constinit const OpDef pinv_op{"pinv", 2, pinv_rule, pinv_gradient, Keep::inputs_and_outputs, {.checks_values = true}};

/// The relative tolerance of each matrix, as `dtype`.
Tensor tolerances(std::string_view op, const Tensor& x, const linalg::RankOptions& options, DType dtype) {
  const MatrixShape shape(op, x.shape());
  const double epsilon = real_dtype(x.dtype()) == DType::float64 ? 0x1p-52 : 0x1p-23;
  const Operand given = options.rtol.value_or(static_cast<double>(std::max(shape.rows, shape.columns)) * epsilon);
  const DType given_dtype = given.is_scalar() ? given.scalar().dtype() : given.tensor().dtype();
  if (is_complex(given_dtype)) fail<DTypeError>("{}: expected a real rtol, got {}", op, given_dtype);
  Tensor rtol =
      given.is_scalar() ? full({}, given.scalar(), dtype, x.device()) : converted(given.tensor(), dtype, x.device());
  if (!broadcasts_to(rtol.shape(), shape.batch))
    fail<ShapeError>("{}: expected an rtol that broadcasts to shape {}, got shape {}", op, shape.batch, rtol.shape());
  if (options.rtol)
    rtol = checked_range(rtol, {.low = -HUGE_VAL, .message = text("{}: expected a number as rtol, got NaN", op)});
  return rtol.broadcast_to(shape.batch);
}

}  // namespace

linalg::QrResult linalg::qr(const Tensor& x, QrMode mode) {
  const TensorList results = decompose(qr_op, BasisAttributes{mode == QrMode::complete}, x);
  return {results[0], results[1]};
}

linalg::EighResult linalg::eigh(const Tensor& x) {
  const TensorList results = decompose(eigh_op, {}, x);
  return {results[0], results[1]};
}

Tensor linalg::eigvalsh(const Tensor& x) { return decompose(eigvalsh_op, {}, x)[0]; }

linalg::SvdResult linalg::svd(const Tensor& x, const SvdOptions& options) {
  const TensorList results = decompose(svd_op, BasisAttributes{options.full_matrices}, x);
  return {results[0], results[1], results[2]};
}

Tensor linalg::svdvals(const Tensor& x) { return decompose(svdvals_op, {}, x)[0]; }

Tensor linalg::pinv(const Tensor& x, const RankOptions& options) {
  const Tensor rtol = tolerances("pinv", x, options, real_dtype(computed_dtype(floating_dtype(x.dtype()))));
  return decompose(pinv_op, PinvAttributes{!options.rtol}, x, {per_matrix(rtol)})[0];
}

Tensor linalg::matrix_rank(const Tensor& x, const RankOptions& options) {
  const NoGrad no_grad;
  const Tensor matrices = where_float64_is("matrix_rank", x);
  const Tensor rtol = tolerances("matrix_rank", matrices, options, DType::float64);
  const Tensor wide = matrices.astype(is_complex(x.dtype()) ? DType::complex128 : DType::float64);
  // The greatest singular value of a finite float64 matrix can overflow, so one with huge elements is scaled down.
  const Tensor is_huge = any(abs(wide) > 0x1p900, {-2, -1});
  const Tensor values = checked_range(svdvals(wide * per_matrix(where(is_huge, 0x1p-64, 1.0))),
                                      {.message = "matrix_rank: expected finite elements, got NaN or an infinity"});
  return sum(values > maximum(rtol, 0).unsqueeze(-1) * values.slice(-1, 0, 1), -1).to(x.device());
}

void detail::register_linalg_orthogonal_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&qr_op, &eigh_op, &eigvalsh_op, &svd_op, &svdvals_op, &pinv_op}) registry.add(*op);
}

}  // namespace tenslet
