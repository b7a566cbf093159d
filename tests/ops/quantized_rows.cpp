#include "ops/op_rows.h"
#include "ops/quantized/quantized.h"

namespace tenslet::testing {
namespace {

Tensor first_of(X x) { return x.flatten().select(0, 0); }
Tensor signals(X x) { return x.ndim() == 2 ? x.unsqueeze(0) : x; }
Tensor matrix(X x) { return signals(x).select(0, 0); }
Tensor leading(X x, std::int64_t count) { return x.flatten().slice(0, 0, count); }

/// An integer of another dtype becomes `dtype`, in the same memory order.
Tensor narrowed(X x, DType dtype, std::int64_t most_bytes = 1) {
  return is_integer(x.dtype()) && itemsize(x.dtype()) > most_bytes ? x.astype(dtype) : x;
}

Tensor left_bytes(X x) { return narrowed(x, is_signed_integer(x.dtype()) ? DType::uint8 : DType::int8); }
Tensor right_bytes(X x) { return narrowed(x, itemsize(x.dtype()) == 2 ? DType::uint8 : DType::int8); }
Tensor as_float(X x) { return is_floating(x.dtype()) || is_integer(x.dtype()) ? x.astype(DType::float32) : x; }

OpRow row(const char* name, std::size_t arity, TensorFunction function, Takes takes, std::size_t rank,
          double ulps = 0) {
  OpRow result = real_only({name, arity, std::move(function), takes, anything, ulps, rank, rank > 0});
  result.differentiable = false;
  return result;
}

TensorList quantize(In in) {
  TensorList results;
  for (const DType dtype : {DType::uint8, DType::int8, DType::uint16, DType::int16}) {
    const double step = itemsize(dtype) == 1 ? 0x1p-6 : 0x1p-14;
    results.push_back(detail::quantize(in[0], full({}, step, DType::float32), full({}, 3, dtype)));
    results.push_back(detail::quantize(in[0], as_float(in[1]) * step, (as_float(in[2]) * 40).astype(dtype)));
  }
  return results;
}

TensorList dequantize(In in) {
  const auto integers = [](X x) { return x.dtype() == DType::int32 ? x : narrowed(x, DType::int32, 2); };
  const Tensor x = integers(in[0]);
  return {detail::dequantize(x, full({}, 0.3, DType::float32), full({}, 3, x.dtype())),
          detail::dequantize(x, as_float(in[1]), integers(in[2]))};
}

TensorList matmul(In in) {
  const Tensor left = left_bytes(in[0]);
  const Tensor right = matrix_transpose(right_bytes(in[1]));
  return {detail::integer_matmul(left, right, first_of(left), right.slice(-2, 0, 1)),
          detail::integer_matmul(left, matrix(right), first_of(left), first_of(right))};
}

const ConvAttributes strided{{2}, {1}, {2}, {1}};

Tensor kernel(X x) { return signals(right_bytes(x)).slice(2, 0, 3); }

TensorList convolve(In in) {
  const Tensor input = signals(left_bytes(in[0]));
  const Tensor weight = kernel(in[1]);
  return {detail::integer_conv(input, weight, first_of(input), leading(weight, weight.size(0)), strided)};
}

TensorList pack(In in) {
  const Tensor weight = right_bytes(in[0]);
  const Tensor zero_points = leading(weight, weight.size(0));
  return {detail::pack_integers(weight, zero_points, zero_points.astype(DType::int32), 1),
          detail::pack_integers(weight, first_of(weight), std::nullopt, 2 - weight.size(0) % 2)};
}

TensorList product(In in) {
  const Tensor input = left_bytes(in[0]);
  const Tensor weight = matrix(right_bytes(in[1]));
  const Tensor per_column = leading(weight, weight.size(0));
  const Tensor packed = detail::pack_integers(weight, per_column, per_column.astype(DType::int32), 1);
  const detail::Epilogue epilogue{.has_bias = true, .activation = detail::Activation::leaky_relu, .alpha = 0.1F};
  const Tensor scales = as_float(per_column) / 7;
  return {
      apply(detail::packed_integer_product_op, detail::IntegerProductAttributes{weight.shape()},
            {input, packed, first_of(input)})[0],
      apply(detail::packed_integer_product_op, detail::IntegerProductAttributes{weight.shape(), std::nullopt, epilogue},
            {input, packed, first_of(input), scales, scales.contiguous()})[0]};
}

}  // namespace

std::vector<OpRow> quantized_rows() {
  detail::register_quantized();
  return {
      row("quantize", 3, quantize, floating, 0),
      row("dequantize", 3, dequantize, integer, 0),
      row(
          "quantization_parameters", 1, [](In in) { return detail::quantization_parameters(in[0]); }, floating, 0),
      row("integer_matmul", 2, matmul, integer, 2),
      row("integer_conv", 2, convolve, integer, 2),
      row("pack_integers", 1, pack, integer, 2),
      row("packed_integer_product", 2, product, integer, 2, 1),
  };
}

}  // namespace tenslet::testing
