// Ops whose result has one element per true element of a mask. The count is taken before the op is applied and passed
// as an attribute, so that the shape rules need no data.

#include "base/fail.h"
#include "core/call.h"
#include "ops/families.h"
#include "ops/gather.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/reduction.h"

namespace tenslet {
namespace {

using namespace detail;

Shape counted_shape(const ShapeContext& context, const TensorSpec& mask) {
  if (mask.dtype != DType::boolean) fail<DTypeError>("{}: expected a bool mask, got {}", context.op(), mask.dtype);
  return {context.attributes<CountAttributes>().count};
}

void nonzero_rule(ShapeContext& context) {
  const TensorSpec& mask = context.input();
  if (mask.shape.empty()) fail<ShapeError>("nonzero: expected at least one axis, got none");
  for (std::size_t axis = 0; axis < mask.shape.size(); ++axis)
    context.add_output(DType::int64, counted_shape(context, mask));
}

void masked_select_rule(ShapeContext& context) {
  const TensorSpec& x = context.input(0);
  const TensorSpec& mask = context.input(1);
  if (mask.shape != x.shape)
    fail<ShapeError>("{}: expected a mask of shape {}, got {}", context.op(), x.shape, mask.shape);
  context.add_output(x.dtype, counted_shape(context, mask));
}

void masked_select_gradient(GradientContext& context) {
  const Tensor mask = context.input(1);
  const Tensor nothing = zeros({}, context.grad().dtype()).broadcast_to({mask.size()});
  context.set(0, scatter(nothing, nonzero(mask.flatten())[0], context.grad(), 0).view(mask.shape()));
}

constinit const OpDef nonzero_op{
    .name = "nonzero", .shape_rule = nonzero_rule, .flags = {.data_dependent_shape = true}};
constinit const OpDef masked_select_op{"masked_select",       2,
                                       masked_select_rule,    masked_select_gradient,
                                       Keep::discrete_inputs, {.data_dependent_shape = true}};

CountAttributes count_of(const Tensor& mask) { return {count_nonzero(mask).item<std::int64_t>()}; }

}  // namespace

TensorList nonzero(const Tensor& x) {
  const Tensor mask = x.astype(DType::boolean);
  return apply(nonzero_op, count_of(mask), list_of(mask));
}

Tensor detail::masked_select(const Tensor& x, const Tensor& mask) {
  return apply_one(masked_select_op, count_of(mask), list_of(x, mask));
}

void detail::register_mask_ops(KernelRegistry& registry) {
  registry.add(nonzero_op);
  registry.add(masked_select_op);
}

}  // namespace tenslet
