#include "ops/fused/recurrence.h"

#include "base/fail.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

void check_operand(const ShapeContext& context, std::size_t index, DType dtype, const Shape& shape) {
  const TensorSpec& input = context.input(index);
  if (input.dtype != dtype)
    fail<DTypeError>("{}: expected input {} to be {}, got {}", context.op(), index, dtype, input.dtype);
  if (input.shape != shape || !is_row_major(input.shape, input.strides)) {
    fail<ShapeError>("{}: expected input {} to be row-major with shape {}, got {} with strides {}", context.op(), index,
                     shape, input.shape, input.strides);
  }
}

void recurrence_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<RecurrenceAttributes>();
  const Shape& products = context.input(0).shape;
  if (products.size() != 4) fail<ShapeError>("{}: expected products with 4 axes, got shape {}", context.op(), products);
  const std::int64_t steps = products[0];
  const std::int64_t batch = products[1];
  const std::int64_t directions = products[2];
  const std::int64_t hidden = products[3] / attributes.gate_count();
  const std::int64_t width = hidden * attributes.gate_count();
  const Shape states{directions, batch, hidden};
  check_operand(context, 0, DType::float32, {steps, batch, directions, width});
  check_operand(context, 1, DType::float32, {directions, hidden, width});
  check_operand(context, 2, DType::int32, {batch});
  check_operand(context, 3, DType::float32, states);
  check_operand(context, 4, DType::float32, attributes.is_lstm ? states : Shape{directions, hidden});
  context.add_output(DType::float32, {steps, batch, directions, hidden});
  context.add_output(DType::float32, states);
  if (attributes.is_lstm) context.add_output(DType::float32, states);
}

}  // namespace

constinit const OpDef recurrence_op{
    .name = "recurrence", .input_count = 5, .shape_rule = recurrence_rule, .flags = {.checks_values = true}};

}  // namespace tenslet::detail
