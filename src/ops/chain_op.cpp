#include "ops/chain_op.h"

#include <vector>

#include "base/fail.h"
#include "core/copy.h"
#include "core/shape_context.h"
#include "layout/shape.h"
#include "ops/elementwise.h"
#include "tenslet/op_attributes.h"
#include "tenslet/registry.h"

namespace tenslet::detail {
namespace {

/// Puts a step through its own op's rule, with tensors of rank 0 in place of the `values` so far.
void check_step(std::string_view name, const ChainStep& step, const std::vector<RawTensor>& values) {
  const OpDef& op = KernelRegistry::global().op(step.op);
  Attributes attributes;
  if (&op == &copy_op) {
    attributes = CopyAttributes{.dtype = step.dtype};
  } else if (is_half_dtype(step.dtype)) {
    attributes = HalfArithmetic{step.dtype};
  }
  if (!can_chain(op, step.kernel_dtype, attributes))
    fail<ArgumentError>("{}: expected a built-in elementwise kernel, got {} of {}", name, step.op, step.kernel_dtype);
  if (std::ssize(step.operands) != op.input_count)
    fail<ArgumentError>("{}: expected {} operands for {}, got {}", name, op.input_count, step.op, step.operands.size());
  SmallVector<const RawTensor*, 3> operands;
  for (const std::size_t operand : step.operands) {
    if (operand >= values.size())
      fail<ArgumentError>("{}: expected operands below {} for {}, got {}", name, values.size(), step.op, operand);
    operands.push_back(&values[operand]);
  }
  ShapeContext context(op, attributes, operands);
  op.shape_rule(context);
  const DType dtype = ShapeAccess::outputs(context)[0].spec.dtype;
  const DType kernel_dtype = ShapeAccess::kernel_dtype(context, dtype);
  if (dtype != step.dtype || kernel_dtype != step.kernel_dtype) {
    fail<DTypeError>("{}: expected {} to compute in {} and give {}, got {} and {}", name, step.op, kernel_dtype, dtype,
                     step.kernel_dtype, step.dtype);
  }
}

void chain_rule(ShapeContext& context) {
  const std::vector<ChainStep>& steps = context.attributes<ChainAttributes>().steps;
  const Strides& order = context.attributes<ChainAttributes>().order;
  if (steps.empty() || steps.size() > max_chain_steps)
    fail<ArgumentError>("{}: expected 1 to {} steps, got {}", context.op(), max_chain_steps, steps.size());
  std::vector<RawTensor> values;
  values.reserve(context.input_count() + steps.size());
  for (std::size_t input = 0; input < context.input_count(); ++input) values.push_back({{context.input(input).dtype}});
  for (const ChainStep& step : steps) {
    check_step(context.op(), step, values);
    values.push_back({{step.dtype}});
  }
  if (order.empty()) return context.add_elementwise_output(steps.back().dtype);

  Shape shape;
  for (std::size_t input = 0; input < context.input_count(); ++input) {
    if (!broadcast_with(shape, context.input(input).shape))
      fail<ShapeError>("{}: cannot broadcast shape {} with {}", context.op(), shape, context.input(input).shape);
  }
  context.add_output(steps.back().dtype, shape, order);
}

}  // namespace

constinit const OpDef elementwise_chain_op{.name = "elementwise_chain",
                                           .input_count = OpDef::variadic,
                                           .shape_rule = chain_rule,
                                           .flags = {.elementwise = true}};

}  // namespace tenslet::detail
