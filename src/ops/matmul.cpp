#include "tenslet/matmul.h"

#include <cstdlib>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/call.h"
#include "layout/shape.h"
#include "ops/elementwise.h"
#include "ops/families.h"
#include "ops/matmul.h"
#include "tenslet/manipulation.h"

namespace tenslet {
namespace {

using namespace detail;

void check_inner_extents(const Shape& left, const Shape& right) {
  if (left.empty() || right.empty())
    fail<ShapeError>("matmul: expected at least one axis each, got shapes {} and {}", left, right);
  const std::int64_t rows = right[right.size() > 1 ? right.size() - 2 : 0];
  if (left.back() != rows) {
    fail<ShapeError>("matmul: cannot multiply shape {} by {}: the inner extents are {} and {}", left, right,
                     left.back(), rows);
  }
}

/// The op itself takes matrices; `matmul` gives vectors their second axis.
void matmul_rule(ShapeContext& context) {
  const Shape& left = context.input(0).shape;
  const Shape& right = context.input(1).shape;
  check_inner_extents(left, right);
  if (left.size() < 2 || right.size() < 2)
    fail<ShapeError>("matmul: the kernel expects matrices, got shapes {} and {}", left, right);
  const DType dtype = promote(context.op(), context.input(0).dtype, context.input(1).dtype);
  if (dtype == DType::boolean) fail<DTypeError>("matmul: expected a numeric dtype, got bool");

  Shape shape(left.begin(), left.end() - 2);
  if (right.size() > 2 && !broadcast_with(shape, Shape(right.begin(), right.end() - 2))) {
    fail<ShapeError>("matmul: cannot broadcast the batch axes of shapes {} and {}", left, right);
  }
  shape.push_back(left[left.size() - 2]);
  shape.push_back(right.back());
  context.promote_inputs(dtype);
  context.add_output(dtype, shape);
}

void matmul_gradient(GradientContext& context) {
  const Tensor& grad = context.grad();
  if (context.needs(0))
    context.set(0, product_like(context.input_spec(0), grad, matrix_transpose(conjugated(context.input(1)))));
  if (context.needs(1)) {
    // If the batch shares one right matrix, folding the batch into the rows sums its gradient in a single product.
    const bool shared = context.input_spec(1).shape.size() == 2 && grad.ndim() > 2;
    const Tensor left = conjugated(shared ? stacked(context.input(0)) : context.input(0));
    context.set(1, product_like(context.input_spec(1), matrix_transpose(left), shared ? stacked(grad) : grad));
  }
}

constinit const OpDef matmul_op{"matmul", 2, matmul_rule, matmul_gradient, Keep::other_inputs};

}  // namespace

Tensor detail::product_like(const TensorSpec& like, const Tensor& left, const Tensor& right) {
  const bool by_columns = std::abs(like.strides[like.strides.size() - 2]) < std::abs(like.strides.back());
  return by_columns ? matrix_transpose(matmul(matrix_transpose(right), matrix_transpose(left))) : matmul(left, right);
}

Tensor detail::stacked(const Tensor& batch) {
  return batch.reshape({masked_size(batch.shape(), AxisMask().set().reset(batch.shape().size() - 1)), batch.size(-1)});
}

Tensor matmul(const Tensor& x1, const Tensor& x2) {
  if (x1.ndim() >= 2 && x2.ndim() >= 2) return apply_one(matmul_op, {}, list_of(x1, x2));
  check_inner_extents(x1.shape(), x2.shape());
  if (x2.ndim() > 1) return matmul(x1.unsqueeze(0), x2).squeeze(-2);
  return matmul(x1, x2.unsqueeze(1)).squeeze(-1);
}

void detail::register_matmul_ops(KernelRegistry& registry) { registry.add(matmul_op); }

}  // namespace tenslet
