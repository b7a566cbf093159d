// The normalisations. Batch, instance and group norm are two ops: "channel_moments" finds the statistics, and
// "channel_norm" applies them. Layer and RMS norm are one. Each has a fused backward op, and a formula composed of
// plain ops for second derivatives.

#include "tenslet/nn/normalization.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "core/call.h"
#include "core/write.h"
#include "layout/shape.h"
#include "ops/check_range.h"
#include "ops/elementwise.h"
#include "ops/in_place.h"
#include "ops/moving_average.h"
#include "ops/nn/normalization.h"
#include "tenslet/autograd.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/nn/normalization_attributes.h"
#include "tenslet/op_attributes.h"
#include "tenslet/reduction.h"

namespace tenslet {
namespace {

using namespace detail;
using OptionalTensor = std::optional<Tensor>;

// Checks. The public functions make them under their own names, and the shape rules for those who apply an op directly.

void check_floating(std::string_view op, DType dtype) {
  if (!is_floating(dtype)) fail<DTypeError>("{}: expected a floating dtype, got {}", op, dtype);
}

void check_eps(std::string_view op, double eps) {
  if (!(eps >= 0)) fail<ArgumentError>("{}: expected an eps that is not negative, got {}", op, eps);
}

void check_channels(std::string_view op, const TensorSpec& input) {
  check_floating(op, input.dtype);
  if (input.shape.size() < 2)
    fail<ShapeError>("{}: expected an input of shape [N, C, ...], got shape {}", op, input.shape);
}

/// A batch with no channels has no groups either.
void check_groups(std::string_view op, const TensorSpec& input, std::int64_t groups) {
  const std::int64_t channels = input.shape[1];
  if (groups > 0 ? channels % groups != 0 : groups != 0 || channels != 0) {
    fail<ShapeError>("{}: expected a number of groups that divides the {} channels of shape {}, got {}", op, channels,
                     input.shape, groups);
  }
}

void check_parameter(std::string_view op, std::string_view name, const TensorSpec& parameter, const TensorSpec& input,
                     const Shape& shape) {
  if (parameter.dtype != input.dtype && parameter.dtype != computed_dtype(input.dtype)) {
    fail<DTypeError>("{}: the input is {} but the {} is {}; convert one of them with astype", op, input.dtype, name,
                     parameter.dtype);
  }
  if (parameter.shape != shape) {
    fail<ShapeError>("{}: expected a {} of shape {} for an input of shape {}, got {}", op, name, shape, input.shape,
                     parameter.shape);
  }
}

/// Checks the weight and the bias, from input `first` on, and declares the outputs of a forward or a backward op.
template <bool backward, class Settings>
void finish_rule(ShapeContext& context, std::size_t first, const Shape& parameter_shape) {
  const auto& attributes = context.attributes<Settings>();
  const TensorSpec& input = context.input();
  const std::size_t count = first + attributes.has_weight + (backward || attributes.has_bias);
  if (context.input_count() != count)
    fail<ArgumentError>("{}: expected {} inputs, got {}", context.op(), count, context.input_count());
  check_eps(context.op(), attributes.eps);
  if (attributes.has_weight) check_parameter(context.op(), "weight", context.input(first), input, parameter_shape);
  context.add_output(input.dtype, input.shape, input.strides);
  if (backward) {
    check_parameter(context.op(), "gradient", context.input(count - 1), input, input.shape);
    context.add_output(computed_dtype(input.dtype), parameter_shape);
    context.add_output(computed_dtype(input.dtype), parameter_shape);
  } else if (attributes.has_bias) {
    check_parameter(context.op(), "bias", context.input(count - 1), input, parameter_shape);
  }
}

void channel_moments_rule(ShapeContext& context) {
  const auto& [groups, per_sample] = context.attributes<ChannelMomentsAttributes>();
  check_channels(context.op(), context.input());
  check_groups(context.op(), context.input(), groups);
  const Shape shape = per_sample ? Shape{context.input().shape[0], groups} : Shape{groups};
  for (int moment = 0; moment < 3; ++moment) context.add_output(computed_dtype(context.input().dtype), shape);
}

template <bool backward>
void channel_norm_rule(ShapeContext& context) {
  const TensorSpec& input = context.input();
  check_channels(context.op(), input);
  const std::size_t first_parameter = context.attributes<ChannelNormAttributes>().first_parameter();
  finish_rule<backward, ChannelNormAttributes>(context, first_parameter, {input.shape[1]});
  const Shape& shape = context.input(1).shape;
  for (std::size_t index = 1; index < first_parameter; ++index) {
    const TensorSpec& moment = context.input(index);
    if (moment.shape != shape || (shape.size() == 2 ? shape[0] != input.shape[0] : shape.size() != 1)) {
      fail<ShapeError>("{}: expected moments of one shape, [groups] or [{}, groups], got {} and {}", context.op(),
                       input.shape[0], shape, moment.shape);
    }
    check_floating(context.op(), moment.dtype);
  }
  check_groups(context.op(), input, shape.back());
}

template <bool backward>
void layer_norm_rule(ShapeContext& context) {
  const Shape& shape = context.input().shape;
  const std::int64_t count = context.attributes<LayerNormAttributes>().axis_count;
  check_floating(context.op(), context.input().dtype);
  if (count < 1 || count > std::ssize(shape))
    fail<ShapeError>("{}: cannot normalise the last {} axes of shape {}", context.op(), count, shape);
  finish_rule<backward, LayerNormAttributes>(context, 1, Shape(shape.end() - count, shape.end()));
}

constinit const OpDef channel_moments_op{"channel_moments", 1, channel_moments_rule};
constinit const OpDef channel_norm_backward_op{"channel_norm_backward", OpDef::variadic, channel_norm_rule<true>};
constinit const OpDef layer_norm_backward_op{"layer_norm_backward", OpDef::variadic, layer_norm_rule<true>};

// Gradients. Each rule finds those of the input, a weight and a bias: by a backward op, or by a formula if they are to
// be differentiated in turn.

struct Standardized {
  Tensor value;
  /// The reciprocal of the standard deviation.
  Tensor factor;
};

Tensor mean_over(const Tensor& x, const Axes& axes) { return mean(x, axes, {.keepdims = true}); }

Standardized standardized(const Tensor& x, const Axes& axes, double eps, bool centered) {
  const Tensor deviations = centered ? x - mean_over(x, axes) : x;
  const Tensor factor = rsqrt(mean_over(square(deviations), axes) + eps);
  return {deviations * factor, factor};
}

/// The gradient of the input of `standardized`, given that of its value.
Tensor through_moments(const Tensor& grad, const Standardized& result, const Axes& axes, bool centered) {
  const Tensor rest = grad - result.value * mean_over(grad * result.value, axes);
  return (centered ? rest - mean_over(grad, axes) : rest) * result.factor;
}

/// The inputs of a backward op: the first `count` of the forward op's, and the gradient.
TensorList backward_inputs(const GradientContext& context, std::size_t count) {
  TensorList inputs;
  for (std::size_t index = 0; index < count; ++index) inputs.push_back(context.input(index));
  inputs.push_back(context.grad());
  return inputs;
}

template <class Settings>
void set_gradients(GradientContext& context, const Settings& attributes, std::size_t first, TensorList gradients) {
  context.set(0, std::move(gradients[0]));
  if (attributes.has_weight) context.set(first, std::move(gradients[1]));
  if (attributes.has_bias) context.set(context.input_count() - 1, std::move(gradients[2]));
}

TensorList channel_norm_formula(const TensorList& inputs, const ChannelNormAttributes& attributes) {
  const Shape& shape = inputs[0].shape();
  const bool per_sample = inputs[1].ndim() == 2;
  const std::int64_t groups = inputs[1].size(-1);
  const Shape grouped{shape[0], groups, shape[1] / std::max<std::int64_t>(groups, 1),
                      masked_size(shape, AxisMask().set().reset(0).reset(1))};
  const Tensor x = widened(inputs[0]).reshape(grouped);
  const Tensor grad = widened(inputs.back()).reshape(grouped);
  const Tensor weighted =
      attributes.has_weight ? grad * inputs[attributes.first_parameter()].reshape({groups, grouped[2], 1}) : grad;

  Standardized result;
  Tensor input_grad;
  if (attributes.own_moments) {
    const Axes axes = per_sample ? Axes{2, 3} : Axes{0, 2, 3};
    result = standardized(x, axes, attributes.eps, true);
    input_grad = through_moments(weighted, result, axes, true);
  } else {
    const auto spread = [&](const Tensor& moment) { return moment.astype(x.dtype()).unsqueeze(-1).unsqueeze(-1); };
    result.factor = rsqrt(spread(inputs[2]) + attributes.eps);
    result.value = (x - spread(inputs[1])) * result.factor;
    input_grad = weighted * result.factor;
  }
  return {input_grad.reshape(shape), sum(grad * result.value, {0, 3}).reshape({shape[1]}),
          sum(grad, {0, 3}).reshape({shape[1]})};
}

void channel_norm_gradient(GradientContext& context) {
  const auto& attributes = context.attributes<ChannelNormAttributes>();
  const TensorList inputs = backward_inputs(context, attributes.first_parameter() + (attributes.has_weight ? 1 : 0));
  set_gradients(context, attributes, attributes.first_parameter(),
                is_grad_enabled() ? channel_norm_formula(inputs, attributes)
                                  : apply(channel_norm_backward_op, attributes, inputs));
}

TensorList layer_norm_formula(const TensorList& inputs, const LayerNormAttributes& attributes) {
  Axes axes;
  for (std::int64_t axis = -attributes.axis_count; axis < 0; ++axis) axes.push_back(axis);
  const Tensor grad = widened(inputs.back());
  const Standardized result = standardized(widened(inputs[0]), axes, attributes.eps, attributes.centered);
  return {through_moments(attributes.has_weight ? grad * inputs[1] : grad, result, axes, attributes.centered),
          grad * result.value, grad};
}

void layer_norm_gradient(GradientContext& context) {
  const auto& attributes = context.attributes<LayerNormAttributes>();
  const TensorList inputs = backward_inputs(context, attributes.has_weight ? 2 : 1);
  set_gradients(
      context, attributes, 1,
      is_grad_enabled() ? layer_norm_formula(inputs, attributes) : apply(layer_norm_backward_op, attributes, inputs));
}

constinit const OpDef channel_norm_op{"channel_norm", OpDef::variadic, channel_norm_rule<false>, channel_norm_gradient,
                                      Keep::inputs};
constinit const OpDef layer_norm_op{"layer_norm", OpDef::variadic, layer_norm_rule<false>, layer_norm_gradient,
                                    Keep::inputs};

// The public functions.

const TensorSpec& spec_of(const Tensor& tensor) { return impl_of(tensor).raw; }

/// One call's weight, bias and `eps`, checked.
class Affine {
 public:
  Affine(std::string_view op, const Tensor& input, const Shape& shape, const OptionalTensor& weight,
         const OptionalTensor& bias, double eps)
      : input_(input), weight_(weight), bias_(bias), eps_(eps) {
    register_normalization();
    if (weight) check_parameter(op, "weight", spec_of(*weight), spec_of(input), shape);
    if (bias) check_parameter(op, "bias", spec_of(*bias), spec_of(input), shape);
    check_eps(op, eps);
  }

  bool is_recorded() const {
    return is_grad_enabled() &&
           (input_.requires_grad() || (weight_ && weight_->requires_grad()) || (bias_ && bias_->requires_grad()));
  }

  Tensor over_channels(const Tensor& mean, const Tensor& variance) const {
    return run(channel_norm_op, ChannelNormAttributes{eps_, false, weight_.has_value(), bias_.has_value()},
               {input_, mean, variance});
  }

  /// By what `moments_of` has found for the input.
  Tensor over_channels(const TensorList& moments) const {
    return run(channel_norm_op, ChannelNormAttributes{eps_, true, weight_.has_value(), bias_.has_value()},
               {input_, moments[0], moments[1], moments[2]});
  }

  Tensor over_last_axes(std::int64_t count, bool centered) const {
    return run(layer_norm_op, LayerNormAttributes{count, eps_, centered, weight_.has_value(), bias_.has_value()},
               {input_});
  }

 private:
  Tensor run(const OpDef& op, const Attributes& attributes, TensorList inputs) const {
    if (weight_) inputs.push_back(*weight_);
    if (bias_) inputs.push_back(*bias_);
    return apply_one(op, attributes, std::move(inputs));
  }

  const Tensor& input_;
  const OptionalTensor& weight_;
  const OptionalTensor& bias_;
  double eps_;
};

/// The moments are an op of their own so that the tape keeps them as inputs, and need not keep the result.
TensorList moments_of(const Tensor& input, std::int64_t groups, bool per_sample) {
  // A broadcast input can be too large for its result to exist, which is better found out before summing it.
  if (std::ranges::count(input.strides(), 0) != 0) empty_like(input);
  const NoGrad no_grad;
  return apply(channel_moments_op, ChannelMomentsAttributes{groups, per_sample}, {input});
}

void check_momentum(std::string_view op, const Operand& momentum) {
  if (momentum.is_scalar()) {
    const Scalar& value = momentum.scalar();
    if (is_complex(value.dtype()) || !std::isfinite(value.as<double>()))
      fail<ArgumentError>("{}: expected a finite momentum, got {}", op, value);
    return;
  }
  const Tensor& tensor = momentum.tensor();
  if (!is_floating(tensor.dtype())) fail<DTypeError>("{}: expected a floating momentum, got {}", op, tensor.dtype());
  if (tensor.ndim() != 0) fail<ShapeError>("{}: expected a momentum of rank 0, got shape {}", op, tensor.shape());
  constexpr double largest = std::numeric_limits<double>::max();
  checked_range(tensor,
                {.low = -largest, .high = largest, .message = text("{}: expected a finite momentum, got {{}}", op)});
}

/// Moves the running statistics towards moments that were each taken over `count` values.
void update_running(const Tensor& running_mean, const Tensor& running_var, const TensorList& moments, double count,
                    const Operand& momentum) {
  const NoGrad no_grad;
  const DType dtype = moments[0].dtype();
  const Tensor share = momentum.is_scalar() ? scalar_tensor(momentum.scalar(), dtype) : momentum.tensor().astype(dtype);
  const auto update = [&](const OpDef& op, const Attributes& attributes, Tensor running, const Tensor& moment) {
    if (moment.ndim() == 1) return apply_in_place(op, attributes, {running, moment, share});
    running.assign(mean(apply_one(op, attributes, {running, moment, share}), 0));
  };
  update(moving_mean_op, {}, running_mean, moments[0]);
  update(moving_variance_op, ParameterAttributes{count / (count - 1)}, running_var, moments[1]);
}

/// Batch normalisation or, per sample, instance normalisation.
Tensor normalize_channels(std::string_view op, bool per_sample, const Tensor& input, const OptionalTensor& running_mean,
                          const OptionalTensor& running_var, const OptionalTensor& weight, const OptionalTensor& bias,
                          const nn::functional::BatchNormOptions& options) {
  check_channels(op, spec_of(input));
  const Shape channels{input.size(1)};
  const Affine affine(op, input, channels, weight, bias, options.eps);
  if (running_mean.has_value() != running_var.has_value()) {
    fail<ArgumentError>("{}: expected both running_mean and running_var, or neither, got only {}", op,
                        running_mean ? "running_mean" : "running_var");
  }
  if (running_mean) {
    check_parameter(op, "running_mean", spec_of(*running_mean), spec_of(input), channels);
    check_parameter(op, "running_var", spec_of(*running_var), spec_of(input), channels);
    check_not_recorded(op, *running_mean);
    check_not_recorded(op, *running_var);
  }
  if (!options.training) {
    if (!running_mean)
      fail<ArgumentError>("{}: expected running_mean and running_var to normalise by in evaluation, got neither", op);
    if (!affine.is_recorded()) return affine.over_channels(*running_mean, *running_var);
    // A call in training may update them before the gradient reads them.
    return affine.over_channels(running_mean->copy(), running_var->copy());
  }

  const std::int64_t count = masked_size(input.shape(), AxisMask().set().reset(1).set(0, !per_sample));
  if (count == 1) {
    fail<ShapeError>("{}: expected more than one value in each channel{} to take statistics from, got shape {}", op,
                     per_sample ? " of a sample" : "", input.shape());
  }
  if (running_mean) {
    check_writable(op, *running_mean);
    check_writable(op, *running_var);
    check_momentum(op, options.momentum);
  }
  const TensorList moments = moments_of(input, channels[0], per_sample);
  Tensor result = affine.over_channels(moments);
  if (running_mean && input.size() != 0)
    update_running(*running_mean, *running_var, moments, static_cast<double>(count), options.momentum);
  return result;
}

Tensor normalize_last_axes(std::string_view op, bool centered, const Tensor& input, const Shape& normalized_shape,
                           const OptionalTensor& weight, const OptionalTensor& bias, double eps) {
  check_floating(op, input.dtype());
  const std::int64_t count = std::ssize(normalized_shape);
  if (count == 0) fail<ShapeError>("{}: expected a normalized_shape with at least one extent, got []", op);
  if (count > input.ndim() ||
      !std::equal(normalized_shape.begin(), normalized_shape.end(), input.shape().end() - count)) {
    fail<ShapeError>("{}: expected an input whose shape ends in {}, got shape {}", op, normalized_shape, input.shape());
  }
  return Affine(op, input, normalized_shape, weight, bias, eps).over_last_axes(count, centered);
}

}  // namespace

namespace nn::functional {

Tensor batch_norm(const Tensor& input, const OptionalTensor& running_mean, const OptionalTensor& running_var,
                  const OptionalTensor& weight, const OptionalTensor& bias, const BatchNormOptions& options) {
  return normalize_channels("batch_norm", false, input, running_mean, running_var, weight, bias, options);
}

Tensor instance_norm(const Tensor& input, const OptionalTensor& running_mean, const OptionalTensor& running_var,
                     const OptionalTensor& weight, const OptionalTensor& bias, const InstanceNormOptions& options) {
  return normalize_channels("instance_norm", true, input, running_mean, running_var, weight, bias,
                            {options.use_input_stats, options.momentum, options.eps});
}

Tensor group_norm(const Tensor& input, std::int64_t num_groups, const OptionalTensor& weight,
                  const OptionalTensor& bias, const GroupNormOptions& options) {
  check_channels("group_norm", spec_of(input));
  check_groups("group_norm", spec_of(input), num_groups);
  const Affine affine("group_norm", input, {input.size(1)}, weight, bias, options.eps);
  const TensorList moments = moments_of(input, std::min(num_groups, input.size(1)), true);
  return affine.over_channels(moments);
}

Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const OptionalTensor& weight,
                  const OptionalTensor& bias, const LayerNormOptions& options) {
  return normalize_last_axes("layer_norm", true, input, normalized_shape, weight, bias, options.eps);
}

Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const OptionalTensor& weight,
                const RMSNormOptions& options) {
  const double epsilon =
      input.dtype() == DType::float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  return normalize_last_axes("rms_norm", false, input, normalized_shape, weight, std::nullopt,
                             options.eps.value_or(epsilon));
}

Tensor normalize(const Tensor& input, const NormalizeOptions& options) {
  check_floating("normalize", input.dtype());
  check_eps("normalize", options.eps);
  axis_mask("normalize", options.axis.listed(), input.shape().size());
  if (std::isnan(options.p)) fail<ArgumentError>("normalize: expected a number for p, got {}", options.p);
  if (input.size() == 0) return input.copy();
  // The default eps is 0 in float16.
  const Tensor x = widened(input);
  const Tensor norm = vector_norm(x, options.axis, {.keepdims = true, .ord = options.p});
  return (x / clip(norm, options.eps)).astype(input.dtype());
}

}  // namespace nn::functional

void detail::register_normalization_ops(KernelRegistry& registry) {
  for (const OpDef* op :
       {&channel_moments_op, &channel_norm_op, &channel_norm_backward_op, &layer_norm_op, &layer_norm_backward_op}) {
    registry.add(*op);
  }
}

}  // namespace tenslet
