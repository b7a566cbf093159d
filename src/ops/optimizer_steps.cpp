#include "ops/optimizer_steps.h"

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "tenslet/optim_attributes.h"

namespace tenslet::detail {
namespace {

/// Checks an input that holds one number, in one of two dtypes.
void check_number(const ShapeContext& context, std::size_t index, std::string_view name, DType dtype, DType other) {
  const TensorSpec& input = context.input(index);
  if (input.dtype != dtype && input.dtype != other)
    fail<DTypeError>("{}: expected a {} of {}, got {}", context.op(), name, dtype, input.dtype);
  if (!input.shape.empty())
    fail<ShapeError>("{}: expected a {} of rank 0, got shape {}", context.op(), name, input.shape);
}

void declare_updates(ShapeContext& context, std::size_t state_count, StepInputs extra) {
  const std::size_t width = 2 + state_count;
  const std::size_t count = context.input_count() - extra.count();
  if (context.input_count() <= extra.count() || count % width != 0) {
    fail<ArgumentError>("{}: expected {} inputs for each parameter and {} more, got {} in all", context.op(), width,
                        extra.count(), context.input_count());
  }
  if (extra.lr) check_number(context, count, "learning rate", DType::float32, DType::float64);
  if (extra.step) check_number(context, context.input_count() - 1, "step", DType::int64, DType::int64);
  const DType dtype = context.input().dtype;
  if (!is_floating(dtype)) fail<DTypeError>("{}: expected floating parameters, got {}", context.op(), dtype);

  for (std::size_t index = 0; index < count; ++index) {
    const std::size_t role = index % width;
    const TensorSpec& parameter = context.input(index - role);
    const TensorSpec& input = context.input(index);
    const DType expected = role < 2 ? dtype : computed_dtype(dtype);
    if (input.dtype != expected)
      fail<DTypeError>("{}: expected input {} to be {}, got {}", context.op(), index, expected, input.dtype);
    if (input.shape != parameter.shape) {
      fail<ShapeError>("{}: expected input {} to have its parameter's shape {}, got {}", context.op(), index,
                       parameter.shape, input.shape);
    }
    if (role != 1) context.add_output(expected, parameter.shape, parameter.strides);
  }
}

void sgd_step_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<SgdStepAttributes>();
  declare_updates(context, attributes.state_count(), attributes.inputs);
}

void adam_step_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<AdamStepAttributes>();
  if (attributes.step < 1) fail<ArgumentError>("adam_step: expected a step of at least 1, got {}", attributes.step);
  declare_updates(context, attributes.state_count(), attributes.inputs);
}

void clip_by_norm_rule(ShapeContext& context) {
  const TensorSpec& gradient = context.input(0);
  if (!is_inexact(gradient.dtype))
    fail<DTypeError>("clip_by_norm: expected a floating or complex gradient, got {}", gradient.dtype);
  check_number(context, 1, "norm", DType::float32, DType::float64);
  context.add_output(gradient.dtype, gradient.shape, gradient.strides);
}

}  // namespace

constinit const OpDef sgd_step_op{.name = "sgd_step", .input_count = OpDef::variadic, .shape_rule = sgd_step_rule};
constinit const OpDef adam_step_op{.name = "adam_step", .input_count = OpDef::variadic, .shape_rule = adam_step_rule};
constinit const OpDef clip_by_norm_op{
    .name = "clip_by_norm", .input_count = 2, .shape_rule = clip_by_norm_rule, .flags = {.updates_input = true}};

void register_optimizer_step_ops(KernelRegistry& registry) {
  registry.add(sgd_step_op);
  registry.add(adam_step_op);
  registry.add(clip_by_norm_op);
}

}  // namespace tenslet::detail
