// Reductions and scans. Each keeps its input's dtype.

#include "tenslet/reduction.h"

#include <array>
#include <cmath>

#include "layout/shape.h"
#include "onnx/operators/input_checks.h"
#include "tenslet/binary.h"
#include "tenslet/unary.h"

namespace tenslet::detail::onnx {
namespace {

using Reduction = Tensor (*)(const Tensor& x, const AxisSelection& axes, bool keepdims);

/// `axes_since` is the opset from which the axes are an input.
template <Reduction reduction, std::int64_t axes_since = 18>
TensorList reduce(const NodeCall& node) {
  const Tensor& x = node.input();
  const Axes listed = node.integers_from(1, axes_since, "axes").value_or(Axes());
  const bool reduces_all = listed.empty() && !node.flag("noop_with_empty_axes");
  const AxisSelection axes = reduces_all ? AxisSelection(all_axes) : AxisSelection(listed);
  return {reduction(x, axes, node.flag("keepdims", true)).astype(x.dtype())};
}

/// The input of a formula of several steps, in a dtype that neither rounds nor overflows between them.
Tensor as_wide_float(const Tensor& x) {
  return x.astype(is_floating(x.dtype()) ? promote_types(x.dtype(), DType::float32) : DType::float64);
}

Tensor sum_of(const Tensor& x, const AxisSelection& axes, bool keepdims) {
  return sum(x, axes, {.keepdims = keepdims});
}

Tensor product_of(const Tensor& x, const AxisSelection& axes, bool keepdims) {
  return prod(x, axes, {.keepdims = keepdims});
}

Tensor mean_of(const Tensor& x, const AxisSelection& axes, bool keepdims) {
  if (!is_integer(x.dtype())) return mean(x, axes, {.keepdims = keepdims});
  const std::int64_t count = masked_size(x.shape(), axis_mask("ReduceMean", axes.listed(), x.shape().size()));
  return trunc_divide(sum_of(x, axes, keepdims), count);
}

/// The extremum of no elements is the dtype's value that is nearest to `infinity`.
ExtremumOptions extremum_options(const Tensor& x, bool keepdims, double infinity) {
  if (x.size() > 0) return {.keepdims = keepdims};
  if (x.dtype() == DType::boolean) return {.keepdims = keepdims, .initial = infinity > 0};
  if (!is_integer(x.dtype())) return {.keepdims = keepdims, .initial = infinity};
  const IntegerInfo range = iinfo(x.dtype());
  return {.keepdims = keepdims, .initial = infinity > 0 ? Scalar(range.max) : Scalar(range.min)};
}

Tensor max_of(const Tensor& x, const AxisSelection& axes, bool keepdims) {
  return max(x, axes, extremum_options(x, keepdims, -HUGE_VAL));
}

Tensor min_of(const Tensor& x, const AxisSelection& axes, bool keepdims) {
  return min(x, axes, extremum_options(x, keepdims, HUGE_VAL));
}

Tensor l1_of(const Tensor& x, const AxisSelection& axes, bool keepdims) { return sum_of(abs(x), axes, keepdims); }

Tensor l2_of(const Tensor& x, const AxisSelection& axes, bool keepdims) {
  return vector_norm(as_wide_float(x), axes, {.keepdims = keepdims});
}

Tensor sum_square_of(const Tensor& x, const AxisSelection& axes, bool keepdims) {
  return sum_of(square(is_floating(x.dtype()) ? as_wide_float(x) : x), axes, keepdims);
}

Tensor log_sum_of(const Tensor& x, const AxisSelection& axes, bool keepdims) {
  return log(sum_of(as_wide_float(x), axes, keepdims));
}

Tensor log_sum_exp_of(const Tensor& x, const AxisSelection& axes, bool keepdims) {
  const Tensor wide = as_wide_float(x);
  const Tensor greatest = max_of(wide.detach(), axes, true);
  const Tensor shift = where(isfinite(greatest), greatest, 0);
  const Tensor shifted = log_sum_of(exp(wide - shift), axes, keepdims);
  return shifted + shift.reshape(shifted.shape());
}

template <Tensor (*find)(const Tensor&, const AxisSelection&, const ReduceOptions&)>
TensorList position_of(const NodeCall& node) {
  const Tensor& x = node.input();
  const std::int64_t axis = node.integer("axis", 0);
  const ReduceOptions options{.keepdims = node.flag("keepdims", true)};
  if (!node.flag("select_last_index")) return {find(x, axis, options)};
  return {x.size(axis) - 1 - find(x.flip(axis), axis, options)};
}

template <Tensor (*accumulate)(const Tensor&, std::optional<std::int64_t>, const CumulativeOptions&)>
TensorList cumulative(const NodeCall& node) {
  const Tensor& x = node.input();
  const std::int64_t axis = integer_input(node, 1);
  const bool reverse = node.flag("reverse");
  const bool exclusive = node.flag("exclusive");
  Tensor result = accumulate(reverse ? x.flip(axis) : x, axis, {.dtype = x.dtype(), .include_initial = exclusive});
  if (exclusive) result = result.slice(axis, 0, -1);
  return {reverse ? result.flip(axis) : result};
}

constexpr auto operators = std::to_array<Operator>({
    {"ArgMax", position_of<argmax>},
    {"ArgMin", position_of<argmin>},
    {"CumProd", cumulative<cumulative_prod>},
    {"CumSum", cumulative<cumulative_sum>},
    {"ReduceL1", reduce<l1_of>},
    {"ReduceL2", reduce<l2_of>},
    {"ReduceLogSum", reduce<log_sum_of>},
    {"ReduceLogSumExp", reduce<log_sum_exp_of>},
    {"ReduceMax", reduce<max_of>},
    {"ReduceMean", reduce<mean_of>},
    {"ReduceMin", reduce<min_of>},
    {"ReduceProd", reduce<product_of>},
    {"ReduceSum", reduce<sum_of, 13>},
    {"ReduceSumSquare", reduce<sum_square_of>},
});

}  // namespace

OperatorTable reduction_operators() { return operators; }

}  // namespace tenslet::detail::onnx
