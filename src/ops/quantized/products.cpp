// Products and convolutions of 8-bit integers.

#include "base/fail.h"
#include "core/call.h"
#include "layout/packed_integers.h"
#include "layout/shape.h"
#include "ops/nn/convolution.h"
#include "ops/quantized/quantized.h"

namespace tenslet::detail {
namespace {

void check_bytes(std::string_view op, const TensorSpec& values, const TensorSpec& zero_point) {
  if (values.dtype != DType::uint8 && values.dtype != DType::int8)
    fail<DTypeError>("{}: expected uint8 or int8, got {}", op, values.dtype);
  check_zero_point_dtype(op, values, zero_point);
}

void check_input(std::string_view op, const TensorSpec& input, const TensorSpec& zero_point) {
  check_bytes(op, input, zero_point);
  if (zero_point.size() != 1)
    fail<ShapeError>("{}: expected a single zero point for the input, got shape {}", op, zero_point.shape);
}

void check_dtype(std::string_view op, std::string_view operand, const TensorSpec& given, DType dtype) {
  if (given.dtype != dtype) fail<DTypeError>("{}: expected {} for the {}, got {}", op, dtype, operand, given.dtype);
}

void check_per_column(std::string_view op, std::string_view operand, const TensorSpec& given, std::int64_t columns) {
  if (!broadcasts_to(given.shape, {columns}))
    fail<ShapeError>("{}: expected a single {} or a vector of {}, got shape {}", op, operand, columns, given.shape);
}

void check_operand(std::string_view op, std::string_view operand, const TensorSpec& given, const TensorSpec& wanted) {
  check_dtype(op, operand, given, wanted.dtype);
  if (given.shape != wanted.shape || (given.size() != 0 && !same_steps(given.shape, wanted.strides, given.strides))) {
    fail<ShapeError>("{}: expected a {} of shape {} and strides {}, got {} and {}", op, operand, wanted.shape,
                     wanted.strides, given.shape, given.strides);
  }
}

void integer_matmul_rule(ShapeContext& context) {
  const std::string_view op = context.op();
  const Shape& left = context.input(0).shape;
  const Shape& right = context.input(1).shape;
  check_input(op, context.input(0), context.input(2));
  check_bytes(op, context.input(1), context.input(3));
  if (left.size() < 2 || right.size() < 2 || left.back() != right[right.size() - 2])
    fail<ShapeError>("{}: cannot multiply shape {} by {}", op, left, right);
  Shape row = right;
  row[row.size() - 2] = 1;
  if (!broadcasts_to(context.input(3).shape, row))
    fail<ShapeError>("{}: expected zero points that broadcast to {}, got shape {}", op, row, context.input(3).shape);
  Shape shape(left.begin(), left.end() - 2);
  if (!broadcast_with(shape, Shape(right.begin(), right.end() - 2)))
    fail<ShapeError>("{}: cannot broadcast the batch axes of shapes {} and {}", op, left, right);
  shape.push_back(left[left.size() - 2]);
  shape.push_back(right.back());
  context.add_output(DType::int32, shape);
}

void integer_conv_rule(ShapeContext& context) {
  const std::string_view op = context.op();
  check_input(op, context.input(0), context.input(2));
  check_bytes(op, context.input(1), context.input(3));
  const Shape shape =
      convolved_shape(op, context.input(0).shape, context.input(1).shape, context.attributes<ConvAttributes>(), false);
  check_per_column(op, "zero point", context.input(3), shape[1]);
  context.add_output(DType::int32, shape, channels_last_strides(shape));
}

void pack_integers_rule(ShapeContext& context) {
  const std::string_view op = context.op();
  const std::int64_t groups = context.attributes<PackIntegersAttributes>().groups;
  if (context.input_count() != 2 && context.input_count() != 3)
    fail<ArgumentError>("{}: expected 2 or 3 inputs, got {}", op, context.input_count());
  const Shape& weight = context.input(0).shape;
  check_bytes(op, context.input(0), context.input(1));
  if (weight.size() < 2 || groups < 1 || weight[0] % groups != 0)
    fail<ShapeError>("{}: expected a matrix or a kernel that splits into {} groups, got shape {}", op, groups, weight);
  check_per_column(op, "zero point", context.input(1), weight[0]);
  if (context.input_count() == 3) {
    check_dtype(op, "offsets", context.input(2), DType::int32);
    check_per_column(op, "offset", context.input(2), weight[0]);
  }
  context.add_output(DType::uint8, packed_integers_shape(weight, groups));
}

Shape multiplied_shape(std::string_view op, Shape input, const Shape& weight) {
  if (input.empty() || weight.size() != 2 || input.back() != weight[1])
    fail<ShapeError>("{}: cannot multiply shape {} by the transpose of {}", op, input, weight);
  input.back() = weight[0];
  checked_size(op, input);
  return input;
}

void packed_integer_product_rule(ShapeContext& context) {
  const std::string_view op = context.op();
  const auto& [weight, convolution, epilogue] = context.attributes<IntegerProductAttributes>();
  const std::size_t count = epilogue ? 4U + (epilogue->has_bias ? 1U : 0U) + (epilogue->has_residual ? 1U : 0U) : 3U;
  if (context.input_count() != count)
    fail<ArgumentError>("{}: expected {} inputs, got {}", op, count, context.input_count());
  check_input(op, context.input(0), context.input(2));
  checked_size(op, weight);
  const Shape shape = convolution ? convolved_shape(op, context.input(0).shape, weight, *convolution, false)
                                  : multiplied_shape(op, context.input(0).shape, weight);
  const Strides strides = convolution ? channels_last_strides(shape) : row_major_strides(shape);
  const Shape packed = packed_integers_shape(weight, convolution ? convolution->groups : 1);
  check_operand(op, "packed weight", context.input(1), {DType::uint8, packed, row_major_strides(packed)});
  if (!epilogue) return context.add_output(DType::int32, shape, strides);

  if (epilogue->activation > Activation::hard_swish)
    fail<ArgumentError>("{}: expected a known activation, got {}", op, static_cast<int>(epilogue->activation));
  check_dtype(op, "scale", context.input(3), DType::float32);
  check_per_column(op, "scale", context.input(3), weight[0]);
  if (epilogue->has_bias) check_operand(op, "bias", context.input(4), {DType::float32, {weight[0]}, {1}});
  if (epilogue->has_residual) check_operand(op, "residual", context.input(count - 1), {DType::float32, shape, strides});
  context.add_output(DType::float32, shape, strides);
}

constinit const OpDef integer_matmul_op{"integer_matmul", 4, integer_matmul_rule};
constinit const OpDef integer_conv_op{"integer_conv", 4, integer_conv_rule};
constinit const OpDef pack_integers_op{"pack_integers", OpDef::variadic, pack_integers_rule};

}  // namespace

constinit const OpDef packed_integer_product_op{"packed_integer_product", OpDef::variadic, packed_integer_product_rule};

Tensor integer_matmul(const Tensor& left, const Tensor& right, const Tensor& left_zero, const Tensor& right_zero) {
  register_quantized();
  return apply_one(integer_matmul_op, {}, list_of(left, right, left_zero, right_zero));
}

Tensor integer_conv(const Tensor& input, const Tensor& weight, const Tensor& input_zero, const Tensor& weight_zero,
                    const ConvAttributes& convolution) {
  register_quantized();
  return apply_one(integer_conv_op, convolution, list_of(input, weight, input_zero, weight_zero));
}

Tensor pack_integers(const Tensor& weight, const Tensor& zero_point, const std::optional<Tensor>& offsets,
                     std::int64_t groups) {
  register_quantized();
  TensorList inputs = list_of(weight, zero_point);
  if (offsets) inputs.push_back(*offsets);
  return apply_one(pack_integers_op, PackIntegersAttributes{groups}, std::move(inputs));
}

void register_integer_product_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&integer_matmul_op, &integer_conv_op, &pack_integers_op, &packed_integer_product_op})
    registry.add(*op);
}

}  // namespace tenslet::detail
