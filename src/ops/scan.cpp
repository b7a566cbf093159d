// Ops that map each line along an axis to a line of the same length: running sums and softmax.

#include "base/fail.h"
#include "core/call.h"
#include "layout/shape.h"
#include "ops/axes_last.h"
#include "ops/elementwise.h"
#include "ops/families.h"
#include "tenslet/binary.h"
#include "tenslet/manipulation.h"
#include "tenslet/op_attributes.h"
#include "tenslet/reduction.h"
#include "tenslet/unary.h"

namespace tenslet {
namespace {

using namespace detail;

void add_line_output(ShapeContext& context, DType dtype) {
  const TensorSpec& input = context.input();
  normalize_axis(context.op(), context.attributes<AxisAttributes>().axis, input.shape.size());
  context.add_output(dtype, input.shape, input.strides);
}

void cumulative_sum_rule(ShapeContext& context) { add_line_output(context, summed_dtype(context.input().dtype)); }

void softmax_rule(ShapeContext& context) {
  context.promote_inputs(floating_dtype(context.input().dtype));
  add_line_output(context, floating_dtype(context.input().dtype));
}

void cumulative_sum_gradient(GradientContext& context) {
  const std::int64_t axis = context.attributes<AxisAttributes>().axis;
  context.set(0, cumulative_sum(context.grad().flip(axis), axis).flip(axis));
}

Tensor line_sum(const GradientContext& context, const Tensor& x) {
  return sum(x, context.attributes<AxisAttributes>().axis, {.keepdims = true});
}

void softmax_gradient(GradientContext& context) {
  const Tensor y = widened(context.output());
  context.set(0, (context.grad() - line_sum(context, context.grad() * y)) * y);
}

void log_softmax_gradient(GradientContext& context) {
  context.set(0, context.grad() - exp(widened(context.output())) * line_sum(context, widened(context.grad())));
}

constinit const OpDef cumulative_sum_op{"cumulative_sum", 1, cumulative_sum_rule, cumulative_sum_gradient};
constinit const OpDef softmax_op{"softmax", 1, softmax_rule, softmax_gradient, Keep::outputs};
constinit const OpDef log_softmax_op{"log_softmax", 1, softmax_rule, log_softmax_gradient, Keep::outputs};

Tensor normalize(const OpDef& op, const Tensor& x, const AxisSelection& axes) {
  const std::optional<Axes>& listed = axes.listed();
  if (listed && listed->size() == 1) return apply_one(op, AxisAttributes{listed->front()}, list_of(x));
  return with_axes_last(x, axis_mask(op.name, listed, x.shape().size()),
                        [&](const Tensor& rows) { return apply_one(op, AxisAttributes{1}, list_of(rows)); });
}

}  // namespace

Tensor cumulative_sum(const Tensor& x, std::optional<std::int64_t> axis, const CumulativeOptions& options) {
  if (!axis && x.ndim() != 1) fail<ShapeError>("cumulative_sum: expected an axis or a vector, got shape {}", x.shape());
  Tensor result = apply_one(cumulative_sum_op, AxisAttributes{axis.value_or(0)},
                            list_of(x.astype(options.dtype.value_or(x.dtype()))));
  if (options.dtype) result = result.astype(*options.dtype);
  if (!options.include_initial) return result;
  std::vector<PadWidth> widths(x.shape().size());
  widths[normalize_axis("cumulative_sum", axis.value_or(0), widths.size())].before = 1;
  return pad(result, widths);
}

Tensor softmax(const Tensor& x, const AxisSelection& axes) { return normalize(softmax_op, x, axes); }
Tensor log_softmax(const Tensor& x, const AxisSelection& axes) { return normalize(log_softmax_op, x, axes); }

void detail::register_scan_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&cumulative_sum_op, &softmax_op, &log_softmax_op}) registry.add(*op);
}

}  // namespace tenslet
