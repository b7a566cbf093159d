#include <tenslet/nn/convolution.h>

#include "ops/nn/convolution.h"
#include "ops/op_rows.h"

namespace tenslet::testing {
namespace {

namespace F = nn::functional;

/// A batch of signals. As a weight it has an output channel for each signal.
Tensor signals(X x) { return x.ndim() == 2 ? x.unsqueeze(0) : x; }
Tensor kernel(X x) { return signals(x).slice(2, 0, 3); }
Tensor bias(X x, std::int64_t count) { return x.flatten().slice(0, 0, count); }

OpRow row(const char* name, std::size_t arity, TensorFunction function) {
  return real_only({name, arity, std::move(function), floating, unit, 64, 2, true});
}

TensorList strided(In in) {
  const Tensor weight = kernel(in[1]);
  return {F::conv1d(signals(in[0]), weight, bias(in[2], weight.size(0)), {.stride = 2, .padding = 2, .dilation = 2})};
}

TensorList depthwise(In in) {
  const Tensor weight = kernel(in[1]).select(0, 0).unsqueeze(1);
  return {F::conv1d(signals(in[0]), weight, std::nullopt, {.padding = "same", .groups = weight.size(0)})};
}

/// With an output padding that is not below the stride, the last elements are ones that no convolution would leave.
TensorList transposed(In in) {
  const Tensor weight = kernel(in[1]).transpose(0, 1);
  return {F::conv_transpose1d(signals(in[0]), weight, bias(in[2], weight.size(1)),
                              {.stride = 2, .padding = 1, .output_padding = 2, .dilation = 3})};
}

/// The op is reached as the gradient of a convolution.
TensorList weight_gradient(In in) {
  const Tensor input = signals(in[0]).slice(1, 0, 5);
  const std::int64_t channels = input.size(1);
  const DType dtype = is_floating(input.dtype()) ? input.dtype() : DType::float32;
  const Tensor weight = zeros({channels, channels, 2}, dtype).set_requires_grad();
  const Tensor offset = zeros({channels}, dtype).set_requires_grad();
  return grad(F::conv1d(input, weight, offset, {.padding = "same"}), {weight, offset},
              {.grad_outputs = {signals(in[1]).slice(1, 0, 5)}, .create_graph = true});
}

}  // namespace

std::vector<OpRow> convolution_rows() {
  detail::register_convolution();
  return {
      row("conv strided", 3, strided),
      row("conv depthwise", 2, depthwise),
      row("conv_transpose", 3, transposed),
      row("conv_weight_gradient", 2, weight_gradient),
  };
}

}  // namespace tenslet::testing
