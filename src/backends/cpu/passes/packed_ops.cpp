#include "backends/cpu/passes/packed_ops.h"

#include <algorithm>

#include "base/fail.h"
#include "core/call.h"
#include "layout/packed_weight.h"
#include "layout/shape.h"
#include "ops/nn/convolution.h"
#include "tenslet/binary.h"

namespace tenslet::detail {
namespace {

bool is_weight_dtype(DType dtype) { return is_floating(dtype) && dtype != DType::float64; }

void check_weight_dtype(std::string_view op, DType dtype) {
  if (!is_weight_dtype(dtype))
    fail<DTypeError>("{}: expected a float32, float16 or bfloat16 weight, got {}", op, dtype);
}

void check_float32(std::string_view op, std::string_view operand, DType dtype) {
  if (dtype != DType::float32) fail<DTypeError>("{}: expected a float32 {}, got {}", op, operand, dtype);
}

void check_layout(std::string_view op, std::string_view operand, const TensorSpec& given, const Shape& shape,
                  const Strides& strides) {
  if (given.shape != shape || (given.size() != 0 && !same_steps(shape, strides, given.strides))) {
    fail<ShapeError>("{}: expected a {} of shape {} and strides {}, got {} and {}", op, operand, shape, strides,
                     given.shape, given.strides);
  }
}

void check_scale(std::string_view op, const TensorSpec& scale, std::int64_t channels) {
  check_float32(op, "scale", scale.dtype);
  if (scale.shape != Shape{channels})
    fail<ShapeError>("{}: expected a scale of shape [{}], got {}", op, channels, scale.shape);
}

/// Checks the dtype of the input, and all that follows it.
void check_operands(const ShapeContext& context, const Shape& packed, const Epilogue& epilogue,
                    const TensorSpec& result, std::int64_t channels) {
  const std::string_view op = context.op();
  const std::size_t count = 2U + (epilogue.has_bias ? 1U : 0U) + (epilogue.has_residual ? 1U : 0U);
  if (context.input_count() != count)
    fail<ArgumentError>("{}: expected {} inputs, got {}", op, count, context.input_count());
  if (epilogue.activation > Activation::hard_swish)
    fail<ArgumentError>("{}: expected a known activation, got {}", op, static_cast<int>(epilogue.activation));
  check_float32(op, "input", context.input(0).dtype);
  check_weight_dtype(op, context.input(1).dtype);
  checked_size(op, packed);
  check_layout(op, "packed weight", context.input(1), packed, row_major_strides(packed));
  if (epilogue.has_bias) {
    check_float32(op, "bias", context.input(2).dtype);
    check_layout(op, "bias", context.input(2), {channels}, {1});
  }
  if (epilogue.has_residual) {
    check_float32(op, "residual", context.input(count - 1).dtype);
    check_layout(op, "residual", context.input(count - 1), result.shape, result.strides);
  }
}

bool all_are(const Shape& values, std::int64_t value) {
  return std::ranges::count(values, value) == std::ssize(values);
}

bool takes_weight(ConvMethod method, const Shape& weight, std::int64_t groups) {
  if (weight.size() < 2 || groups < 1 || weight[0] % groups != 0) return false;
  switch (method) {
    case ConvMethod::direct: return true;
    case ConvMethod::depthwise: return weight[0] == groups && weight[1] == 1;
    case ConvMethod::transposed: return groups == 1 && weight.size() > 2;
    default: return groups == 1 && winograd_form(weight, method).has_value();
  }
}

void check_weight(std::string_view op, ConvMethod method, const Shape& weight, std::int64_t groups) {
  if (!takes_weight(method, weight, groups))
    fail<ShapeError>("{}: expected a weight that the method takes, got shape {} and groups={}", op, weight, groups);
}

bool takes_steps(ConvMethod method, const Shape& weight, const ConvAttributes& convolution) {
  if (is_winograd(method)) return all_are(convolution.stride, 1) && all_are(convolution.dilation, 1);
  if (method != ConvMethod::transposed) return true;
  return Shape(weight.begin() + 2, weight.end()) == convolution.stride && all_are(convolution.dilation, 1) &&
         all_are(convolution.padding_before, 0) && all_are(convolution.padding_after, 0);
}

void pack_weight_rule(ShapeContext& context) {
  const auto& [method, groups] = context.attributes<PackWeightAttributes>();
  const TensorSpec& weight = context.input(0);
  if (context.input_count() > 2)
    fail<ArgumentError>("{}: expected 1 or 2 inputs, got {}", context.op(), context.input_count());
  if (method != ConvMethod::direct && !is_winograd(method))
    fail<ArgumentError>("{}: expected the direct method or one of Winograd's", context.op());
  check_weight_dtype(context.op(), weight.dtype);
  check_weight(context.op(), method, weight.shape, groups);
  if (context.input_count() == 2) check_scale(context.op(), context.input(1), weight.shape[0]);
  const bool is_moved = context.input_count() == 1 && method == ConvMethod::direct;
  context.add_output(is_moved ? weight.dtype : DType::float32, packed_shape(weight.shape, groups, method));
}

void packed_matmul_rule(ShapeContext& context) {
  const auto& [columns, epilogue] = context.attributes<PackedMatmulAttributes>();
  Shape shape = context.input(0).shape;
  if (shape.empty()) fail<ShapeError>("{}: expected an input with at least 1 axis, got none", context.op());
  const std::int64_t depth = std::exchange(shape.back(), columns);
  checked_size(context.op(), shape);
  check_operands(context, packed_shape({columns, depth}, 1, ConvMethod::direct), epilogue,
                 {DType::float32, shape, row_major_strides(shape)}, columns);
  context.add_output(DType::float32, shape);
}

void packed_conv_rule(ShapeContext& context) {
  const auto& [convolution, weight, method, epilogue] = context.attributes<PackedConvAttributes>();
  checked_size(context.op(), weight);
  const Shape shape =
      convolved_shape(context.op(), context.input(0).shape, weight, convolution, method == ConvMethod::transposed);
  check_weight(context.op(), method, weight, convolution.groups);
  if (!takes_steps(method, weight, convolution))
    fail<ShapeError>("{}: expected strides, dilations and paddings that the method takes", context.op());
  const Strides strides = channels_last_strides(shape);
  check_operands(context, packed_shape(weight, convolution.groups, method), epilogue, {DType::float32, shape, strides},
                 shape[1]);
  if (method == ConvMethod::depthwise || is_winograd(method))
    check_float32(context.op(), "packed weight", context.input(1).dtype);
  context.add_output(DType::float32, shape, strides);
}

constinit const OpDef pack_weight_op{"pack_weight", OpDef::variadic, pack_weight_rule};

Tensor pack(const Tensor& weight, const std::optional<Tensor>& scale, const PackWeightAttributes& attributes) {
  register_packed();
  TensorList inputs = list_of(weight.detach());
  if (scale) inputs.push_back(scale->detach());
  return apply_one(pack_weight_op, attributes, std::move(inputs));
}

/// The weight with its first two axes exchanged, and moved behind the others.
Tensor taps_first(const Tensor& weight) {
  Axes axes;
  for (std::int64_t axis = 2; axis < weight.ndim(); ++axis) axes.push_back(axis);
  axes.push_back(1);
  axes.push_back(0);
  return weight.detach().permute(axes);
}

/// A rough count of cycles on one core, for each channel of the input and strip of the result. A core multiplies two
/// rows of a strip in a cycle, and fetches one from memory in about twelve.
double cycles_of(ConvMethod method, const Shape& weight, const Shape& result) {
  constexpr double fetch_cycles = 12;
  constexpr double transform_cycles = 6;
  const std::optional<WinogradForm> form = winograd_form(weight, method);
  auto tiles = static_cast<double>(result[0]);
  for (std::size_t axis = 2; axis < result.size(); ++axis)
    tiles *= static_cast<double>(form && weight[axis] > 1 ? divide_up(result[axis], form->outputs) : result[axis]);
  if (!form) return static_cast<double>(tap_count(weight)) * (tiles / 2 + fetch_cycles);
  const double transforms =
      1 / static_cast<double>(round_up(weight[0], strip_width)) + 1 / static_cast<double>(weight[1]);
  return form->all_points() * (tiles * (0.5 + transform_cycles * transforms) + fetch_cycles);
}

}  // namespace

constinit const OpDef packed_matmul_op{"packed_matmul", OpDef::variadic, packed_matmul_rule};
constinit const OpDef packed_conv_op{"packed_conv", OpDef::variadic, packed_conv_rule};

Tensor pack_matrix(const Tensor& weight, const std::optional<Tensor>& scale) {
  if (weight.ndim() != 2) fail<ShapeError>("pack_matrix: expected a weight with 2 axes, got shape {}", weight.shape());
  return pack(weight.t(), scale, {});
}

std::optional<ConvMethod> choose_conv_method(const TensorSpec& input, const TensorSpec& weight,
                                             const ConvAttributes& convolution, bool is_transposed) {
  const Shape result = convolved_shape("choose_conv_method", input.shape, weight.shape, convolution, is_transposed);
  if (input.dtype != DType::float32 || !is_weight_dtype(weight.dtype) || weight.size() == 0) return std::nullopt;
  const auto takes = [&](ConvMethod method) {
    return takes_weight(method, weight.shape, convolution.groups) && takes_steps(method, weight.shape, convolution);
  };
  if (is_transposed) return takes(ConvMethod::transposed) ? std::optional(ConvMethod::transposed) : std::nullopt;
  if (convolution.groups > 1) {
    if (takes(ConvMethod::depthwise)) return ConvMethod::depthwise;
    // The plain op merges narrow groups, where each would fill only a corner of a strip.
    if (weight.shape[0] / convolution.groups < strip_width / 2) return std::nullopt;
  }

  ConvMethod best = ConvMethod::direct;
  if (weight.dtype != DType::float32 || weight.shape[1] < strip_width) return best;
  for (const ConvMethod method : {ConvMethod::winograd_small, ConvMethod::winograd}) {
    // Each takes more memory than the one before, so it has to be clearly faster.
    if (takes(method) && cycles_of(method, weight.shape, result) < 0.85 * cycles_of(best, weight.shape, result))
      best = method;
  }
  return best;
}

Tensor pack_conv_weight(const Tensor& weight, const std::optional<Tensor>& scale, const ConvAttributes& convolution,
                        ConvMethod method) {
  constexpr std::string_view op = "pack_conv_weight";
  check_weight_dtype(op, weight.dtype());
  check_weight(op, method, weight.shape(), convolution.groups);
  if (method != ConvMethod::depthwise && method != ConvMethod::transposed)
    return pack(weight, scale, {method, convolution.groups});

  const std::int64_t channels = weight.size(method == ConvMethod::depthwise ? 0 : 1);
  if (scale) check_scale(op, {scale->dtype(), scale->shape()}, channels);
  if (method == ConvMethod::depthwise) {
    const Tensor taps = taps_first(weight).squeeze(-2).astype(DType::float32);
    return (scale ? taps * scale->detach() : taps).contiguous();
  }
  const std::int64_t taps = tap_count(weight.shape());
  const Tensor columns = taps_first(weight).reshape({taps * channels, weight.size(0)});
  return pack(columns, scale ? std::optional(scale->broadcast_to({taps, channels}).flatten()) : std::nullopt,
              {.groups = packed_shape(weight.shape(), 1, method)[0]});
}

void register_packed_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&pack_weight_op, &packed_matmul_op, &packed_conv_op}) registry.add(*op);
}

}  // namespace tenslet::detail
