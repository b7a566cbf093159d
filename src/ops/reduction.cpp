#include "tenslet/reduction.h"

#include <cmath>

#include "base/fail.h"
#include "core/call.h"
#include "layout/shape.h"
#include "ops/axes_last.h"
#include "ops/elementwise.h"
#include "ops/families.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/manipulation.h"
#include "tenslet/op_attributes.h"
#include "tenslet/unary.h"

namespace tenslet {
namespace {

using namespace detail;

constexpr DType same_dtype(DType dtype) { return dtype; }
constexpr DType index_dtype(DType /*dtype*/) { return DType::int64; }
constexpr DType truth_dtype(DType /*dtype*/) { return DType::boolean; }

/// The layout of a result: the reduced axes are dropped, or kept with extent 1.
TensorSpec reduced_spec(const TensorSpec& input, const AxisMask& mask, bool keepdims) {
  TensorSpec result;
  for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
    if (mask[axis] && !keepdims) continue;
    result.shape.push_back(mask[axis] ? 1 : input.shape[axis]);
    result.strides.push_back(input.strides[axis]);
  }
  return result;
}

/// What a reduction requires of its input: nothing, a real dtype, or a real dtype and at least one element to reduce.
enum class Needs : std::uint8_t { nothing, reals, candidates };

template <DType (*result_dtype)(DType), Needs needs = Needs::nothing>
void reduction_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<ReduceAttributes>();
  const TensorSpec& input = context.input();
  const AxisMask mask = axis_mask(context.op(), attributes.axes, input.shape.size());
  if (needs != Needs::nothing) check_real(context.op(), input.dtype);
  if (needs == Needs::candidates && masked_size(input.shape, mask) == 0) {
    fail<ShapeError>("{}: expected at least one element along the reduced axes, got shape {}", context.op(),
                     input.shape);
  }
  const TensorSpec result = reduced_spec(input, mask, attributes.keepdims);
  context.add_output(result_dtype(input.dtype), result.shape, result.strides);
}

/// The operands of a reduction's gradient. In the incoming gradient `g` and the output `y`, the reduced axes are
/// restored with extent 1, so that they broadcast against the input `x`.
class ReductionBackward {
 public:
  explicit ReductionBackward(const GradientContext& context)
      : context_(context), mask_(axis_mask("backward", context.attributes<ReduceAttributes>().axes, shape().size())) {}

  const Shape& shape() const { return context_.input_spec().shape; }
  const AxisMask& mask() const { return mask_; }
  double count() const { return static_cast<double>(masked_size(shape(), mask_)); }
  double degrees_of_freedom() const {
    return std::max(count() - context_.attributes<ReduceAttributes>().correction, 0.0);
  }
  Tensor g() const { return aligned(context_.grad()); }
  Tensor x() const { return widened(context_.input()); }
  Tensor y() const { return widened(aligned(context_.output())); }

  AxisSelection axes() const {
    const std::optional<Axes>& axes = context_.attributes<ReduceAttributes>().axes;
    return axes ? AxisSelection(*axes) : all_axes;
  }

  Tensor centred() const {
    const Tensor input = x();
    return input - mean(input, axes(), {.keepdims = true});
  }

 private:
  Tensor aligned(const Tensor& result) const {
    return result.ndim() == 0 ? result : result.reshape(reduced_spec(context_.input_spec(), mask_, true).shape);
  }

  const GradientContext& context_;
  AxisMask mask_;
};

/// `x / divisor`, with 0 / 0 giving 0. `x` must be 0 wherever the divisor is.
Tensor divide_unless_zero(const Tensor& x, const Tensor& divisor) { return x / where(divisor == 0, 1, divisor); }

/// For each element, the product of the others along the last axis. It multiplies adjacent pairs and recurses. Since it
/// never divides, derivatives of every order are right even when there are zeros.
Tensor product_of_others(const Tensor& x) {
  const std::int64_t count = x.size(-1);
  if (count <= 1) return ones_like(x);
  const Tensor pairs = pad_to(x, {x.size(0), count + count % 2}, 1).reshape({x.size(0), (count + 1) / 2, 2});
  const Tensor outer = product_of_others(pairs.select(2, 0) * pairs.select(2, 1));
  return (outer.unsqueeze(2) * pairs.flip(2)).reshape({x.size(0), count + count % 2}).slice(1, 0, count);
}

Tensor sum_gradient(const ReductionBackward& step) { return step.g().broadcast_to(step.shape()); }
Tensor mean_gradient(const ReductionBackward& step) {
  return (widened(step.g()) / step.count()).broadcast_to(step.shape());
}
Tensor prod_gradient(const ReductionBackward& step) {
  return step.g() * with_axes_last(conjugated(step.x()), step.mask(), &product_of_others);
}
Tensor var_gradient(const ReductionBackward& step) {
  return step.centred() * (widened(step.g()) * (2 / step.degrees_of_freedom()));
}
Tensor norm_gradient(const ReductionBackward& step) { return divide_unless_zero(step.x(), step.y()) * step.g(); }

Tensor std_gradient(const ReductionBackward& step) {
  return divide_unless_zero(step.centred(), step.y()) * (widened(step.g()) / step.degrees_of_freedom());
}

Tensor extremum_gradient(const ReductionBackward& step) {
  const Tensor x = step.x();
  const Tensor chosen = (x == step.y()) | isnan(x);
  return where(chosen, widened(step.g()) / sum(chosen, step.axes(), {.keepdims = true}), 0);
}

template <Tensor (*formula)(const ReductionBackward&)>
void gradient_rule(GradientContext& context) {
  context.set(0, formula(ReductionBackward(context)));
}

constinit const OpDef sum_op{"sum", 1, reduction_rule<summed_dtype>, gradient_rule<sum_gradient>};
constinit const OpDef prod_op{"prod", 1, reduction_rule<summed_dtype>, gradient_rule<prod_gradient>, Keep::inputs};
constinit const OpDef mean_op{"mean", 1, reduction_rule<floating_dtype>, gradient_rule<mean_gradient>};
constinit const OpDef var_op{"var", 1, reduction_rule<floating_dtype, Needs::reals>, gradient_rule<var_gradient>,
                             Keep::inputs};
constinit const OpDef std_op{"std", 1, reduction_rule<floating_dtype, Needs::reals>, gradient_rule<std_gradient>,
                             Keep::inputs_and_outputs};
constinit const OpDef norm_op{"vector_norm", 1, reduction_rule<floating_dtype, Needs::reals>,
                              gradient_rule<norm_gradient>, Keep::inputs_and_outputs};
constinit const OpDef max_op{"max", 1, reduction_rule<same_dtype, Needs::candidates>, gradient_rule<extremum_gradient>,
                             Keep::inputs_and_outputs};
constinit const OpDef min_op{"min", 1, reduction_rule<same_dtype, Needs::candidates>, gradient_rule<extremum_gradient>,
                             Keep::inputs_and_outputs};
constinit const OpDef argmax_op{"argmax", 1, reduction_rule<index_dtype, Needs::candidates>};
constinit const OpDef argmin_op{"argmin", 1, reduction_rule<index_dtype, Needs::candidates>};
constinit const OpDef any_op{"any", 1, reduction_rule<truth_dtype>};
constinit const OpDef all_op{"all", 1, reduction_rule<truth_dtype>};

Tensor reduce(const OpDef& op, const Tensor& x, const AxisSelection& axes, bool keepdims, double correction = 0) {
  return apply_one(op, ReduceAttributes{axes.listed(), keepdims, correction}, list_of(x));
}

Tensor accumulate(const OpDef& op, const Tensor& x, const AxisSelection& axes, const SumOptions& options) {
  if (!options.dtype) return reduce(op, x, axes, options.keepdims);
  return reduce(op, x.astype(*options.dtype), axes, options.keepdims).astype(*options.dtype);
}

Tensor extremum(const OpDef& op, Tensor (*combine)(Operand, Operand), const Tensor& x, const AxisSelection& axes,
                const ExtremumOptions& options) {
  if (!options.initial) return reduce(op, x, axes, options.keepdims);
  check_real(op.name, x.dtype());
  check_scalar_fits(op.name, *options.initial, x.dtype());
  if (is_floating(options.initial->dtype()) && !is_floating(x.dtype()))
    fail<DTypeError>("{}: expected an integer as the initial value for {}, got {}", op.name, x.dtype(),
                     *options.initial);
  const Tensor initial = full({}, *options.initial, x.dtype());
  if (masked_size(x.shape(), axis_mask(op.name, axes.listed(), x.shape().size())) > 0) {
    return combine(reduce(op, x, axes, options.keepdims), initial);
  }
  // The empty sum is zeros of the right shape, and keeps the result in the graph.
  return reduce(sum_op, x, axes, options.keepdims).astype(x.dtype()) + initial;
}

/// `pow(x, exponent)` for `x` that is not negative, with a gradient of 0 at 0 instead of an infinite one.
Tensor pow_of_magnitude(const Tensor& x, double exponent) {
  if (exponent >= 1) return pow(x, exponent);
  const Tensor is_zero = x == 0;
  return where(is_zero, std::pow(0.0, exponent), pow(where(is_zero, 1, x), exponent));
}

Tensor general_norm(const Tensor& magnitude, const AxisSelection& axes, const NormOptions& options) {
  const double ord = options.ord;
  if (ord == HUGE_VAL) return max(magnitude, axes, {.keepdims = options.keepdims, .initial = 0});
  if (ord == -HUGE_VAL) return min(magnitude, axes, {.keepdims = options.keepdims, .initial = HUGE_VAL});
  if (ord == 0) return sum(where(isnan(magnitude), 1, sign(magnitude)), axes, {.keepdims = options.keepdims});
  if (ord == 1) return sum(magnitude, axes, {.keepdims = options.keepdims});

  // Scaling by the dominant magnitude keeps the powers from overflowing.
  const Tensor dominant =
      general_norm(magnitude.detach(), axes, {.keepdims = true, .ord = std::copysign(HUGE_VAL, ord)});
  const Tensor scale = where(isfinite(dominant) & (dominant > 0), dominant, 1);
  const Tensor total = sum(pow_of_magnitude(magnitude / scale, ord), axes, {.keepdims = options.keepdims});
  return pow_of_magnitude(total, 1 / ord) * scale.reshape(total.shape());
}

}  // namespace

Tensor sum(const Tensor& x, const AxisSelection& axes, const SumOptions& options) {
  return accumulate(sum_op, x, axes, options);
}
Tensor prod(const Tensor& x, const AxisSelection& axes, const SumOptions& options) {
  return accumulate(prod_op, x, axes, options);
}
Tensor mean(const Tensor& x, const AxisSelection& axes, const ReduceOptions& options) {
  return reduce(mean_op, x, axes, options.keepdims);
}
Tensor var(const Tensor& x, const AxisSelection& axes, const VarianceOptions& options) {
  if (is_complex(x.dtype())) return var(real(x), axes, options) + var(imag(x), axes, options);
  return reduce(var_op, x, axes, options.keepdims, options.correction);
}
Tensor std(const Tensor& x, const AxisSelection& axes, const VarianceOptions& options) {
  if (is_complex(x.dtype())) return hypot(std(real(x), axes, options), std(imag(x), axes, options));
  return reduce(std_op, x, axes, options.keepdims, options.correction);
}
Tensor max(const Tensor& x, const AxisSelection& axes, const ExtremumOptions& options) {
  return extremum(max_op, maximum, x, axes, options);
}
Tensor min(const Tensor& x, const AxisSelection& axes, const ExtremumOptions& options) {
  return extremum(min_op, minimum, x, axes, options);
}
Tensor argmax(const Tensor& x, const AxisSelection& axes, const ReduceOptions& options) {
  return reduce(argmax_op, x, axes, options.keepdims);
}
Tensor argmin(const Tensor& x, const AxisSelection& axes, const ReduceOptions& options) {
  return reduce(argmin_op, x, axes, options.keepdims);
}
Tensor any(const Tensor& x, const AxisSelection& axes, const ReduceOptions& options) {
  return reduce(any_op, x, axes, options.keepdims);
}
Tensor all(const Tensor& x, const AxisSelection& axes, const ReduceOptions& options) {
  return reduce(all_op, x, axes, options.keepdims);
}

Tensor count_nonzero(const Tensor& x, const AxisSelection& axes, const ReduceOptions& options) {
  axis_mask("count_nonzero", axes.listed(), x.shape().size());
  return reduce(sum_op, x.astype(DType::boolean), axes, options.keepdims);
}

Tensor vector_norm(const Tensor& x, const AxisSelection& axes, const NormOptions& options) {
  if (is_complex(x.dtype())) return vector_norm(abs(x), axes, options);
  if (options.ord == 2) return reduce(norm_op, x, axes, options.keepdims);
  if (std::isnan(options.ord)) fail<ArgumentError>("vector_norm: expected an order, got NaN");
  axis_mask("vector_norm", axes.listed(), x.shape().size());
  const DType dtype = floating_dtype(x.dtype());
  return general_norm(abs(x.astype(computed_dtype(dtype))), axes, options).astype(dtype);
}

void detail::register_reduction_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&sum_op, &prod_op, &mean_op, &var_op, &std_op, &norm_op, &max_op, &min_op, &argmax_op,
                          &argmin_op, &any_op, &all_op}) {
    registry.add(*op);
  }
}

}  // namespace tenslet
