// Reading slices by index, and its adjoint.

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/call.h"
#include "layout/shape.h"
#include "ops/families.h"
#include "tenslet/creation.h"
#include "tenslet/manipulation.h"

namespace tenslet {
namespace {

using namespace detail;

/// The shape of the first input, with the axis replaced by those of the second.
Shape taken_shape(const ShapeContext& context) {
  const Shape& source = context.input(0).shape;
  const TensorSpec& indices = context.input(1);
  if (!is_integer(indices.dtype)) fail<DTypeError>("{}: expected integer indices, got {}", context.op(), indices.dtype);
  const std::size_t axis = normalize_axis(context.op(), context.attributes<AxisAttributes>().axis, source.size());
  if (source[axis] == 0 && indices.size() > 0) {
    fail<IndexError>("{}: every index is out of range for axis {}, of extent 0", context.op(), axis);
  }
  Shape shape(source.begin(), source.begin() + axis);
  for (const std::int64_t extent : indices.shape) shape.push_back(extent);
  for (std::size_t later = axis + 1; later < source.size(); ++later) shape.push_back(source[later]);
  return shape;
}

void take_rule(ShapeContext& context) { context.add_output(context.input(0).dtype, taken_shape(context)); }

void index_add_rule(ShapeContext& context) {
  const Shape expected = taken_shape(context);
  if (context.input(2).shape != expected) {
    fail<ShapeError>("index_add: expected values of shape {}, got {}", expected, context.input(2).shape);
  }
  const DType dtype = promote(context.op(), context.input(0).dtype, context.input(2).dtype);
  context.promote_inputs(dtype, 1);
  context.add_output(dtype, context.input(0).shape);
}

void take_gradient(GradientContext& context) {
  const TensorSpec& source = context.input_spec(0);
  context.set(0, index_add(zeros({}, source.dtype).broadcast_to(source.shape), context.input(1), context.grad(),
                           context.attributes<AxisAttributes>().axis));
}

void index_add_gradient(GradientContext& context) {
  context.set(0, context.grad());
  if (context.needs(2))
    context.set(2, take(context.grad(), context.input(1), context.attributes<AxisAttributes>().axis));
}

constinit const OpDef take_op{"take", 2, take_rule, take_gradient, Keep::discrete_inputs};
constinit const OpDef index_add_op{"index_add", 3, index_add_rule, index_add_gradient, Keep::discrete_inputs};

}  // namespace

Tensor take(const Tensor& x, const Tensor& indices, std::optional<std::int64_t> axis) {
  return apply_one(take_op, AxisAttributes{axis.value_or(0)}, list_of(axis ? x : x.flatten(), indices));
}

Tensor index_add(const Tensor& x, const Tensor& indices, const Tensor& values, std::int64_t axis) {
  return apply_one(index_add_op, AxisAttributes{axis}, list_of(x, indices, values));
}

void detail::register_take_ops(KernelRegistry& registry) {
  registry.add(take_op);
  registry.add(index_add_op);
}

}  // namespace tenslet
