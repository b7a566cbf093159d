// Ops that map each line along an axis to another line: running sums and products, differences, and softmax.

#include "base/fail.h"
#include "core/call.h"
#include "layout/shape.h"
#include "ops/axes_last.h"
#include "ops/elementwise.h"
#include "ops/families.h"
#include "tenslet/autograd.h"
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

void cumulative_rule(ShapeContext& context) { add_line_output(context, summed_dtype(context.input().dtype)); }

void softmax_rule(ShapeContext& context) {
  check_real(context.op(), context.input().dtype);
  context.promote_inputs(floating_dtype(context.input().dtype));
  add_line_output(context, floating_dtype(context.input().dtype));
}

void cumulative_sum_gradient(GradientContext& context) {
  const std::int64_t axis = context.attributes<AxisAttributes>().axis;
  context.set(0, cumulative_sum(context.grad().flip(axis), axis).flip(axis));
}

/// The gradient of element `k` is the product of the elements before it, times `s[k] = g[k] + x[k + 1] * s[k + 1]`. A
/// parallel scan (recursive doubling) solves that recurrence without division, so derivatives of every order are right
/// even when there are zeros.
void cumulative_prod_gradient(GradientContext& context) {
  const std::int64_t axis = context.attributes<AxisAttributes>().axis;
  const Tensor x = conjugated(widened(context.input()));
  Tensor sums = widened(context.grad());
  Tensor factors = x.slice(axis, 1);
  for (std::int64_t reach = 1; reach < x.size(axis); reach *= 2) {
    sums = concat({sums.slice(axis, 0, -reach) + factors * sums.slice(axis, reach), sums.slice(axis, -reach)}, axis);
    factors = factors.slice(axis, 0, -reach) * factors.slice(axis, reach);
  }
  context.set(0, cumulative_prod(x, axis, {.include_initial = true}).slice(axis, 0, -1) * sums);
}

Tensor line_sum(const GradientContext& context, const Tensor& x) {
  return sum(x, context.attributes<AxisAttributes>().axis, {.keepdims = true});
}

void softmax_gradient(GradientContext& context) {
  const Tensor y = widened(context.output());
  context.set(0, (context.grad() - line_sum(context, context.grad() * y)) * y);
}

/// `total * exp(y)`, but 0 wherever `total` is 0.
constinit const OpDef log_softmax_backward_op =
    elementwise_definition<Typing::real_floating>("log_softmax_backward", 2, nullptr, Keep::nothing);

/// A line whose incoming gradient is zero gets zeros, even if its input was all minus infinity and its output NaN.
void log_softmax_gradient(GradientContext& context) {
  const Tensor total = line_sum(context, widened(context.grad()));
  const Tensor y = context.output();
  context.set(0, context.grad() - (is_grad_enabled() ? exp(where(isnan(y) & (total == 0), 0, widened(y))) * total
                                                     : apply_one(log_softmax_backward_op, {}, list_of(total, y))));
}

constinit const OpDef cumulative_sum_op{"cumulative_sum", 1, cumulative_rule, cumulative_sum_gradient};
constinit const OpDef cumulative_prod_op{"cumulative_prod", 1, cumulative_rule, cumulative_prod_gradient, Keep::inputs};
constinit const OpDef softmax_op{"softmax", 1, softmax_rule, softmax_gradient, Keep::outputs};
constinit const OpDef log_softmax_op{"log_softmax", 1, softmax_rule, log_softmax_gradient, Keep::outputs};

Tensor accumulate(const OpDef& op, int identity, const Tensor& x, std::optional<std::int64_t> axis,
                  const CumulativeOptions& options) {
  if (!axis && x.ndim() != 1) fail<ShapeError>("{}: expected an axis or a vector, got shape {}", op.name, x.shape());
  Tensor result = apply_one(op, AxisAttributes{axis.value_or(0)}, list_of(x.astype(options.dtype.value_or(x.dtype()))));
  if (options.dtype) result = result.astype(*options.dtype);
  if (!options.include_initial) return result;
  std::vector<PadWidth> widths(x.shape().size());
  widths[normalize_axis(op.name, axis.value_or(0), widths.size())].before = 1;
  return pad(result, widths, PadMode::constant, identity);
}

Tensor normalize(const OpDef& op, const Tensor& x, const AxisSelection& axes) {
  const std::optional<Axes>& listed = axes.listed();
  if (listed && listed->size() == 1) return apply_one(op, AxisAttributes{listed->front()}, list_of(x));
  return with_axes_last(x, axis_mask(op.name, listed, x.shape().size()),
                        [&](const Tensor& rows) { return apply_one(op, AxisAttributes{1}, list_of(rows)); });
}

}  // namespace

Tensor cumulative_sum(const Tensor& x, std::optional<std::int64_t> axis, const CumulativeOptions& options) {
  return accumulate(cumulative_sum_op, 0, x, axis, options);
}

Tensor cumulative_prod(const Tensor& x, std::optional<std::int64_t> axis, const CumulativeOptions& options) {
  return accumulate(cumulative_prod_op, 1, x, axis, options);
}

Tensor diff(const Tensor& x, std::int64_t axis, const DiffOptions& options) {
  if (options.n < 0) fail<ArgumentError>("diff: expected an order that is not negative, got {}", options.n);
  Shape slice = x.shape();
  slice[normalize_axis("diff", axis, slice.size())] = 1;
  TensorList parts;
  for (const std::optional<Tensor>& part : {options.prepend, std::optional(x), options.append}) {
    if (part) parts.push_back(part->ndim() == 0 ? part->broadcast_to(slice) : *part);
  }
  Tensor result = parts.size() > 1 || options.n == 0 ? concat(parts, axis) : x;
  // Once the axis is empty, further rounds change nothing.
  for (std::int64_t rounds = std::min(options.n, result.size(axis) + 1); rounds > 0; --rounds) {
    result =
        (result.dtype() == DType::boolean ? not_equal : subtract)(result.slice(axis, 1), result.slice(axis, 0, -1));
  }
  return result;
}

Tensor softmax(const Tensor& x, const AxisSelection& axes) { return normalize(softmax_op, x, axes); }
Tensor log_softmax(const Tensor& x, const AxisSelection& axes) { return normalize(log_softmax_op, x, axes); }

void detail::register_scan_ops(KernelRegistry& registry) {
  for (const OpDef* op :
       {&cumulative_sum_op, &cumulative_prod_op, &softmax_op, &log_softmax_op, &log_softmax_backward_op})
    registry.add(*op);
}

}  // namespace tenslet
