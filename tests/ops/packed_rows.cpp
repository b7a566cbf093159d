#include "backends/cpu/passes/packed_ops.h"
#include "ops/op_rows.h"

namespace tenslet::testing {
namespace {

using detail::Activation;
using detail::ConvMethod;

/// A weight keeps a 16-bit dtype, and every other operand is float32.
Tensor as_weight(X x) { return x.dtype() == DType::float64 ? x.astype(DType::float32) : x; }
Tensor as_float(X x) { return is_floating(x.dtype()) ? x.astype(DType::float32) : x; }
Tensor signals(X x) { return x.ndim() == 2 ? x.unsqueeze(0) : x; }
Tensor matrix(X x) { return signals(x).select(0, 0); }
Tensor per_channel(X x, std::int64_t count) { return as_float(x).flatten().slice(0, 0, count).contiguous(); }

OpRow row(const char* name, std::size_t arity, TensorFunction function, double ulps) {
  OpRow result = real_only({name, arity, std::move(function), floating, unit, ulps, 2, true});
  result.differentiable = false;
  return result;
}

TensorList pack(In in) {
  const Tensor weight = matrix(as_weight(in[0]));
  return {detail::pack_matrix(weight, std::nullopt), detail::pack_matrix(weight, per_channel(in[1], weight.size(1)))};
}

TensorList product(In in) {
  const Tensor weight = matrix(as_weight(in[1])).t();
  const detail::PackedMatmulAttributes attributes{weight.size(1), {.has_bias = true, .activation = Activation::gelu}};
  return apply(detail::packed_matmul_op, attributes,
               {as_float(in[0]), detail::pack_matrix(weight, std::nullopt), per_channel(in[2], weight.size(1))});
}

TensorList convolve(X input, X weight, const ConvAttributes& convolution, ConvMethod method) {
  const detail::PackedConvAttributes attributes{
      convolution, weight.shape(), method, {.activation = Activation::leaky_relu, .alpha = 0.1F, .shift = 1}};
  return apply(detail::packed_conv_op, attributes,
               {signals(as_float(input)), detail::pack_conv_weight(weight, std::nullopt, convolution, method)});
}

Tensor kernel(X x) { return signals(as_weight(x)).slice(2, 0, 3); }

TensorList direct(In in) {
  return convolve(in[0], kernel(in[1]).slice(2, 0, 2), {{2}, {1}, {2}, {1}}, ConvMethod::direct);
}

TensorList winograd(In in) {
  const Tensor weight = kernel(in[1]);
  const Tensor three_taps = weight.size(2) == 3 ? weight : concat({weight, weight, weight}, 2).slice(2, 0, 3);
  return convolve(in[0], three_taps, {{1}, {1}, {1}, {1}}, ConvMethod::winograd);
}

TensorList transposed(In in) {
  const Tensor weight = kernel(in[1]).transpose(0, 1);
  return convolve(in[0], weight, {{weight.size(2)}, {1}, {0}, {0}}, ConvMethod::transposed);
}

}  // namespace

std::vector<OpRow> packed_rows() {
  detail::register_packed();
  return {
      row("pack_weight", 2, pack, 0),
      row("packed_matmul", 3, product, 64),
      row("packed_conv direct", 2, direct, 64),
      // A tap of 0 does not survive the transform exactly, and its product with an infinity has no one right answer.
      inexact(row("packed_conv winograd", 2, winograd, 256), 256, {unit.low, unit.high}, floating),
      row("packed_conv transposed", 2, transposed, 64),
  };
}

}  // namespace tenslet::testing
