// Between floats and the integers that stand for them.

#include "base/fail.h"
#include "core/call.h"
#include "ops/quantized/quantized.h"

namespace tenslet::detail {
namespace {

bool is_narrow_integer(DType dtype) { return is_integer(dtype) && itemsize(dtype) <= 2; }

void check_floating(const ShapeContext& context) {
  if (!is_floating(context.input(0).dtype))
    fail<DTypeError>("{}: expected a real floating input, got {}", context.op(), context.input(0).dtype);
}

void check_scale(const ShapeContext& context) {
  if (context.input(1).dtype != DType::float32)
    fail<DTypeError>("{}: expected a float32 scale, got {}", context.op(), context.input(1).dtype);
}

void quantize_rule(ShapeContext& context) {
  check_floating(context);
  check_scale(context);
  const DType dtype = context.input(2).dtype;
  if (!is_narrow_integer(dtype)) fail<DTypeError>("quantize: expected integers of 8 or 16 bits, got {}", dtype);
  context.add_elementwise_output(dtype);
}

void dequantize_rule(ShapeContext& context) {
  const DType dtype = context.input(0).dtype;
  if (!is_narrow_integer(dtype) && dtype != DType::int32)
    fail<DTypeError>("dequantize: expected integers of 8 or 16 bits, or int32, got {}", dtype);
  check_scale(context);
  check_zero_point_dtype(context.op(), context.input(0), context.input(2));
  context.add_elementwise_output(DType::float32);
}

void quantization_parameters_rule(ShapeContext& context) {
  check_floating(context);
  context.add_output(DType::float32, {});
  context.add_output(DType::uint8, {});
}

constinit const OpDef quantize_op{"quantize", 3, quantize_rule, nullptr, Keep::nothing, {.elementwise = true}};
constinit const OpDef dequantize_op{"dequantize", 3, dequantize_rule, nullptr, Keep::nothing, {.elementwise = true}};
constinit const OpDef quantization_parameters_op{"quantization_parameters", 1, quantization_parameters_rule};

}  // namespace

void check_zero_point_dtype(std::string_view op, const TensorSpec& values, const TensorSpec& zero_point) {
  if (zero_point.dtype != values.dtype)
    fail<DTypeError>("{}: expected a zero point of its values' dtype, {}, got {}", op, values.dtype, zero_point.dtype);
}

Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point) {
  register_quantized();
  return apply_one(quantize_op, {}, list_of(x, scale, zero_point));
}

Tensor dequantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point) {
  register_quantized();
  return apply_one(dequantize_op, {}, list_of(x, scale, zero_point));
}

TensorList quantization_parameters(const Tensor& x) {
  register_quantized();
  return apply(quantization_parameters_op, {}, list_of(x));
}

void register_quantization_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&quantize_op, &dequantize_op, &quantization_parameters_op}) registry.add(*op);
}

}  // namespace tenslet::detail
