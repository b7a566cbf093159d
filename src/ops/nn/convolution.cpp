// Convolution: three ops, each linear in two operands, whose gradients are the other two.

#include "ops/nn/convolution.h"

#include <algorithm>

#include "base/fail.h"
#include "core/call.h"
#include "layout/shape.h"
#include "ops/nn/extents.h"
#include "tenslet/binary.h"
#include "tenslet/nn/convolution.h"
#include "tenslet/reduction.h"

namespace tenslet::detail {
namespace {

enum class Direction : std::uint8_t { forward, transposed };

void check_attributes(std::string_view name, const ConvAttributes& attributes) {
  const std::size_t count = attributes.stride.size();
  if (count < 1 || count > 3) fail<ShapeError>("{}: expected 1 to 3 spatial axes, got {}", name, count);
  const auto check = [&](std::string_view argument, const Shape& values, std::int64_t least, std::int64_t most) {
    const auto fits = [&](std::int64_t value) { return value >= least && value <= most; };
    if (values.size() != count || !std::ranges::all_of(values, fits))
      fail<ShapeError>("{}: expected {} {} from {} to {}, got {}", name, count, argument, least, most, values);
  };
  check("strides", attributes.stride, 1, INT32_MAX);
  check("dilations", attributes.dilation, 1, INT32_MAX);
  check("paddings", attributes.padding_before, -largest_count, largest_count);
  check("paddings", attributes.padding_after, -largest_count, largest_count);
  if (attributes.groups < 1) fail<ShapeError>("{}: expected at least 1 group, got {}", name, attributes.groups);
}

/// The distance from the first to the last of `count` positions that lie `step` apart.
std::int64_t reach(std::string_view name, std::int64_t count, std::int64_t step) {
  if (count - 1 > largest_count / step)
    fail<ShapeError>("{}: expected an extent of at most {}, got {} steps of {}", name, largest_count, count, step);
  return (count - 1) * step;
}

void check_weight_rank(std::string_view name, const Shape& weight, std::size_t count) {
  if (weight.size() != count + 2)
    fail<ShapeError>("{}: expected a weight with {} axes, got shape {}", name, count + 2, weight);
}

/// Checks the shapes of a batch and a weight against each other.
Shape result_shape(std::string_view name, Direction direction, const Shape& input, const Shape& weight,
                   const ConvAttributes& attributes) {
  check_attributes(name, attributes);
  const std::size_t count = attributes.stride.size();
  const std::int64_t groups = attributes.groups;
  if (input.size() != count + 2)
    fail<ShapeError>("{}: expected an input with {} axes, got shape {}", name, count + 2, input);
  check_weight_rank(name, weight, count);
  if (weight[0] % groups != 0 || weight[1] > largest_count / groups)
    fail<ShapeError>("{}: expected a weight whose first axis splits into {} groups, got shape {}", name, groups,
                     weight);
  const bool forward = direction == Direction::forward;
  const std::int64_t channels = forward ? weight[1] * groups : weight[0];
  if (input[1] != channels) {
    fail<ShapeError>("{}: expected {} input channels for a weight of shape {} and groups={}, got {}", name, channels,
                     weight, groups, input[1]);
  }

  Shape result{input[0], forward ? weight[0] : weight[1] * groups};
  for (std::size_t axis = 0; axis < count; ++axis) {
    const std::int64_t extent = input[axis + 2];
    if (extent < 1 || weight[axis + 2] < 1) {
      fail<ShapeError>("{}: expected spatial extents of at least 1, got an input of shape {} and a weight of shape {}",
                       name, input, weight);
    }
    const std::int64_t window = reach(name, weight[axis + 2], attributes.dilation[axis]) + 1;
    const std::int64_t padding = attributes.padding_before[axis] + attributes.padding_after[axis];
    if (forward && extent + padding < window) {
      fail<ShapeError>("{}: expected a padded extent of at least the kernel's {} along spatial axis {}, got {}", name,
                       window, axis, extent + padding);
    }
    result.push_back(forward ? (extent + padding - window) / attributes.stride[axis] + 1
                             : reach(name, extent, attributes.stride[axis]) + window - padding);
    if (result.back() < 1) {
      fail<ShapeError>("{}: expected a padding that leaves an extent of at least 1 along spatial axis {}, got {}", name,
                       axis, result.back());
    }
  }
  checked_size(name, result);
  return result;
}

void check_dtypes(std::string_view name, DType input, DType weight) {
  if (!is_floating(input)) fail<DTypeError>("{}: expected a real floating input, got {}", name, input);
  if (input != weight) fail<DTypeError>("{}: expected an input of the weight's dtype, {}, got {}", name, weight, input);
}

void check_bias(std::string_view name, const TensorSpec& bias, DType dtype, std::int64_t channels) {
  if (bias.dtype != dtype)
    fail<DTypeError>("{}: expected a bias of the weight's dtype, {}, got {}", name, dtype, bias.dtype);
  if (bias.shape != Shape{channels})
    fail<ShapeError>("{}: expected a bias of shape [{}], got {}", name, channels, bias.shape);
}

template <Direction direction>
void convolution_rule(ShapeContext& context) {
  if (context.input_count() != 2 && context.input_count() != 3)
    fail<ArgumentError>("{}: expected 2 or 3 inputs, got {}", context.op(), context.input_count());
  const DType dtype = context.input(0).dtype;
  check_dtypes(context.op(), dtype, context.input(1).dtype);
  const Shape shape = result_shape(context.op(), direction, context.input(0).shape, context.input(1).shape,
                                   context.attributes<ConvAttributes>());
  if (context.input_count() == 3) check_bias(context.op(), context.input(2), dtype, shape[1]);
  context.add_output(dtype, shape, channels_last_strides(shape));
}

void weight_gradient_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<ConvWeightGradientAttributes>();
  const DType dtype = context.input(0).dtype;
  check_dtypes(context.op(), dtype, context.input(1).dtype);
  checked_size(context.op(), attributes.shape);
  const Shape shape =
      result_shape(context.op(), Direction::forward, context.input(0).shape, attributes.shape, attributes.convolution);
  if (context.input(1).shape != shape)
    fail<ShapeError>("{}: expected a gradient of shape {}, got {}", context.op(), shape, context.input(1).shape);
  context.add_output(dtype, attributes.shape, attributes.order);
  if (attributes.with_bias) context.add_output(dtype, {shape[1]});
}

void conv_gradient(GradientContext& context);
void conv_transpose_gradient(GradientContext& context);
void weight_gradient_gradient(GradientContext& context);

constinit const OpDef conv_op{"conv", OpDef::variadic, convolution_rule<Direction::forward>, conv_gradient,
                              Keep::other_inputs};
constinit const OpDef conv_transpose_op{"conv_transpose", OpDef::variadic, convolution_rule<Direction::transposed>,
                                        conv_transpose_gradient, Keep::other_inputs};
constinit const OpDef weight_gradient_op{"conv_weight_gradient", 2, weight_gradient_rule, weight_gradient_gradient,
                                         Keep::other_inputs};

/// The gradient of a convolution's input, as a transposed convolution. Its padding is reduced by the positions that the
/// stride left over (PyTorch's output padding), so that the result has the input's shape.
Tensor input_gradient(const Tensor& grad, const Tensor& weight, const Shape& input, ConvAttributes attributes) {
  for (std::size_t axis = 0; axis < attributes.stride.size(); ++axis) {
    const std::int64_t covered = (grad.shape()[axis + 2] - 1) * attributes.stride[axis] +
                                 (weight.shape()[axis + 2] - 1) * attributes.dilation[axis] + 1;
    attributes.padding_after[axis] = covered - attributes.padding_before[axis] - input[axis + 2];
  }
  return apply_one(conv_transpose_op, std::move(attributes), list_of(grad, weight));
}

TensorList weight_gradient(const GradientContext& context, const Tensor& input, const Tensor& grad, bool with_bias) {
  const TensorSpec& weight = context.input_spec(1);
  return apply(
      weight_gradient_op,
      ConvWeightGradientAttributes{context.attributes<ConvAttributes>(), weight.shape, weight.strides, with_bias},
      list_of(input, grad));
}

bool needs_bias(const GradientContext& context) { return context.input_count() == 3 && context.needs(2); }

Tensor sum_by_channel(const Tensor& grad) {
  Axes axes{0};
  for (std::int64_t axis = 2; axis < grad.ndim(); ++axis) axes.push_back(axis);
  return sum(grad, axes);
}

void conv_gradient(GradientContext& context) {
  if (context.needs(1)) {
    TensorList gradients = weight_gradient(context, context.input(0), context.grad(), needs_bias(context));
    for (std::size_t index = 0; index < gradients.size(); ++index) context.set(index + 1, std::move(gradients[index]));
  } else if (needs_bias(context)) {
    context.set(2, sum_by_channel(context.grad()));
  }
  if (context.needs(0)) {
    context.set(0, input_gradient(context.grad(), context.input(1), context.input_spec(0).shape,
                                  context.attributes<ConvAttributes>()));
  }
}

void conv_transpose_gradient(GradientContext& context) {
  if (needs_bias(context)) context.set(2, sum_by_channel(context.grad()));
  if (context.needs(1)) context.set(1, std::move(weight_gradient(context, context.grad(), context.input(0), false)[0]));
  if (context.needs(0))
    context.set(0, apply_one(conv_op, context.attributes<ConvAttributes>(), list_of(context.grad(), context.input(1))));
}

void weight_gradient_gradient(GradientContext& context) {
  const auto& attributes = context.attributes<ConvWeightGradientAttributes>();
  if (context.needs(0))
    context.set(0,
                input_gradient(context.input(1), context.grad(), context.input_spec(0).shape, attributes.convolution));
  if (context.needs(1)) {
    TensorList inputs = list_of(context.input(0), context.grad(0));
    if (attributes.with_bias) inputs.push_back(context.grad(1));
    context.set(1, apply_one(conv_op, attributes.convolution, std::move(inputs)));
  }
}

/// Checks what the shape rule checks, so that an error starts with the caller's name.
Tensor run(std::string_view name, Direction direction, const Tensor& input, const Tensor& weight,
           const std::optional<Tensor>& bias, const ConvAttributes& attributes) {
  const std::size_t rank = attributes.stride.size() + 2;
  const bool is_batch = input.shape().size() == rank;
  if (!is_batch && input.shape().size() != rank - 1)
    fail<ShapeError>("{}: expected an input with {} or {} axes, got shape {}", name, rank - 1, rank, input.shape());
  check_dtypes(name, input.dtype(), weight.dtype());
  TensorList inputs = list_of(is_batch ? input : input.unsqueeze(0), weight);
  const Shape shape = result_shape(name, direction, inputs[0].shape(), weight.shape(), attributes);
  if (bias) {
    check_bias(name, {bias->dtype(), bias->shape()}, weight.dtype(), shape[1]);
    inputs.push_back(*bias);
  }
  register_convolution();
  Tensor result =
      apply_one(direction == Direction::forward ? conv_op : conv_transpose_op, attributes, std::move(inputs));
  return is_batch ? std::move(result) : result.squeeze(0);
}

ConvAttributes attributes_of(std::string_view name, std::size_t count, const nn::Extents& stride,
                             const nn::Extents& dilation, const nn::Extents& padding, std::int64_t groups) {
  const Shape widths = per_axis(name, "padding", padding, count, 0);
  return {per_axis(name, "stride", stride, count, 1), per_axis(name, "dilation", dilation, count, 1), widths, widths,
          groups};
}

Tensor conv(std::string_view name, std::size_t count, const Tensor& input, const Tensor& weight,
            const std::optional<Tensor>& bias, const nn::ConvOptions& options) {
  ConvAttributes attributes =
      attributes_of(name, count, options.stride, options.dilation, options.padding.widths(), options.groups);
  check_weight_rank(name, weight.shape(), count);
  for (std::size_t axis = 0; options.padding.is_same() && axis < count; ++axis) {
    if (attributes.stride[axis] != 1)
      fail<ShapeError>(R"({}: expected a stride of 1 with "same" padding, got {})", name, attributes.stride);
    const std::int64_t total = reach(name, weight.shape()[axis + 2], attributes.dilation[axis]);
    attributes.padding_before[axis] = total / 2;
    attributes.padding_after[axis] = total - total / 2;
  }
  return convolve(name, input, weight, bias, attributes);
}

Tensor conv_transpose(std::string_view name, std::size_t count, const Tensor& input, const Tensor& weight,
                      const std::optional<Tensor>& bias, const nn::ConvTransposeOptions& options) {
  ConvAttributes attributes =
      attributes_of(name, count, options.stride, options.dilation, options.padding, options.groups);
  const Shape extra = per_axis(name, "output_padding", options.output_padding, count, 0);
  for (std::size_t axis = 0; axis < count; ++axis) {
    if (extra[axis] >= std::max(attributes.stride[axis], attributes.dilation[axis])) {
      fail<ShapeError>("{}: expected an output_padding below the stride {} or the dilation {}, got {}", name,
                       attributes.stride, attributes.dilation, extra);
    }
    attributes.padding_after[axis] -= extra[axis];
  }
  return convolve_transposed(name, input, weight, bias, attributes);
}

}  // namespace

Tensor convolve(std::string_view name, const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                const ConvAttributes& attributes) {
  return run(name, Direction::forward, input, weight, bias, attributes);
}

Tensor convolve_transposed(std::string_view name, const Tensor& input, const Tensor& weight,
                           const std::optional<Tensor>& bias, const ConvAttributes& attributes) {
  return run(name, Direction::transposed, input, weight, bias, attributes);
}

Shape convolved_shape(std::string_view name, const Shape& input, const Shape& weight, const ConvAttributes& attributes,
                      bool is_transposed) {
  return result_shape(name, is_transposed ? Direction::transposed : Direction::forward, input, weight, attributes);
}

Strides channels_last_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t stride = std::max<std::int64_t>(shape[1], 1);
  for (std::size_t axis = shape.size() - 1; axis > 1; stride *= shape[axis--]) strides[axis] = stride;
  strides[0] = stride;
  strides[1] = 1;
  return strides;
}

void register_convolution_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&conv_op, &conv_transpose_op, &weight_gradient_op}) registry.add(*op);
}

}  // namespace tenslet::detail

namespace tenslet::nn {

ConvPadding::ConvPadding(const std::string& name) : is_same_(name == "same") {
  if (!is_same_ && name != "valid")
    detail::fail<ArgumentError>(R"(padding: expected widths, "same" or "valid", got "{}")", name);
}

namespace functional {

Tensor conv1d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
              const ConvOptions& options) {
  return detail::conv("conv1d", 1, input, weight, bias, options);
}

Tensor conv2d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
              const ConvOptions& options) {
  return detail::conv("conv2d", 2, input, weight, bias, options);
}

Tensor conv3d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
              const ConvOptions& options) {
  return detail::conv("conv3d", 3, input, weight, bias, options);
}

Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTransposeOptions& options) {
  return detail::conv_transpose("conv_transpose1d", 1, input, weight, bias, options);
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTransposeOptions& options) {
  return detail::conv_transpose("conv_transpose2d", 2, input, weight, bias, options);
}

Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTransposeOptions& options) {
  return detail::conv_transpose("conv_transpose3d", 3, input, weight, bias, options);
}

}  // namespace functional
}  // namespace tenslet::nn
