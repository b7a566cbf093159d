#include "backends/cpu/products/prepacked/depthwise.h"

#include "base/fused_attributes.h"
#include "core/tensor_impl.h"
#include "ops/nn/convolution.h"
#include "support/checks.h"
#include "support/layouts.h"

namespace tenslet::testing {
namespace {

using detail::Activation;
using detail::Epilogue;

/// A copy with axis `axis` innermost in memory, and `gap` unused elements after each run along it.
Tensor with_innermost(const Tensor& tensor, std::int64_t axis, std::int64_t gap = 0) {
  const Tensor moved = moveaxis(tensor, axis, -1);
  Shape stored = moved.shape();
  stored.back() += gap;
  Tensor copy = full(stored, NAN).slice(-1, 0, tensor.size(axis));
  copy.assign(moved);
  return moveaxis(copy, -1, axis);
}

struct Layer {
  Tensor input;
  Tensor weight;
  Tensor bias;
  ConvAttributes convolution;
};

Tensor plain(const Layer& layer) {
  detail::register_convolution();
  KernelRegistry::global().prefer("reference");
  Tensor result =
      apply(KernelRegistry::global().op("conv"), layer.convolution, {layer.input, layer.weight, layer.bias})[0];
  KernelRegistry::global().prefer("");
  return result;
}

Tensor depthwise(const Layer& layer, const Epilogue& epilogue, const Tensor& residual) {
  TensorList inputs{layer.input, moveaxis(layer.weight.squeeze(1), 0, -1).contiguous()};
  if (epilogue.has_bias) inputs.push_back(layer.bias);
  if (epilogue.has_residual) inputs.push_back(residual);
  std::vector<const RawTensor*> raw_inputs;
  for (const Tensor& input : inputs) raw_inputs.push_back(&detail::impl_of(input).raw);
  const Tensor result = with_innermost(full(residual.shape(), NAN), 1);
  const std::array<const RawTensor*, 1> outputs{&detail::impl_of(result).raw};
  const Attributes attributes =
      detail::PackedConvAttributes{layer.convolution, layer.weight.shape(), detail::ConvMethod::depthwise, epilogue};
  detail::depthwise_conv(KernelCall(raw_inputs, outputs, attributes, DType::float32, nullptr));
  return result;
}

Layer random_layer(std::mt19937_64& random) {
  const auto from = [&](std::int64_t least, std::int64_t most) {
    return std::uniform_int_distribution(least, most)(random);
  };
  const std::int64_t rank = random() % 2 == 0 ? 2 : from(1, 3);
  const std::int64_t channels = random() % 16 == 0 ? from(130, 200) : from(1, 36);
  ConvAttributes convolution{.groups = channels};
  Shape input{from(1, 2), channels};
  Shape weight{channels, 1};
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const bool is_last = axis + 1 == rank;
    weight.push_back(is_last ? (random() % 4 == 0 ? from(1, 9) : 2 * from(1, 3) + 1) : from(1, 3));
    convolution.stride.push_back(random() % 8 == 0 ? 3 : from(1, 2));
    convolution.dilation.push_back(random() % 8 == 0 ? from(2, 3) : 1);
    convolution.padding_before.push_back(from(-1, 4));
    convolution.padding_after.push_back(from(-1, 4));
    const std::int64_t window = (weight.back() - 1) * convolution.dilation.back() + 1;
    const std::int64_t least = window - convolution.padding_before.back() - convolution.padding_after.back();
    input.push_back(std::max<std::int64_t>(least, 1) + from(0, is_last ? 40 : rank == 2 ? 10 : 1));
  }
  const auto values = [&](const Shape& shape, Layout layout = Layout::contiguous) {
    return random_tensor(shape, DType::float32, layout, {-1, 1}, random);
  };
  const Tensor x = values(input, all_layouts[random() % all_layouts.size()]);
  return {random() % 4 == 0 ? x : with_innermost(x, 1, from(0, 1)), values(weight), values({channels}), convolution};
}

TEST(Depthwise, MatchesThePlainConvolutionOnRandomLayers) {
  const Settings settings;
  std::mt19937_64 random(3);
  for (int trial = 0; trial < 240; ++trial) {
    Layer layer = random_layer(random);
    Epilogue epilogue{.has_bias = trial % 5 != 0, .has_residual = trial % 4 == 0};
    if (!epilogue.has_bias) layer.bias = zeros(layer.bias.shape());
    Tensor expected = plain(layer);
    const Tensor residual = with_innermost(random_contiguous(expected.shape(), DType::float32, {}, random), 1);
    if (epilogue.has_residual) expected = expected + residual;
    if (trial % 3 == 1) {
      epilogue = {epilogue.has_bias, epilogue.has_residual, Activation::clip, -0.5F, 0.75F};
      expected = clip(expected, -0.5, 0.75);
    } else if (trial % 3 == 2) {
      epilogue = {epilogue.has_bias, epilogue.has_residual, Activation::hard_swish, 0.25F, 0.5F, 1.5F, -1};
      expected = expected * clip(expected * 0.25 + 0.5, 0, 1) * 1.5 - 1;
    }
    for (const std::string_view target : simd_targets()) {
      set_simd_target(target);
      ASSERT_TRUE(agrees(depthwise(layer, epilogue, residual), expected, 1e-5))
          << target << ", " << layer.input.shape() << " by " << layer.weight.shape() << ", "
          << Attributes(layer.convolution).to_string();
    }
  }
}

TEST(Depthwise, HasTheSameBitsAtAnyThreadCount) {
  const Settings settings;
  std::mt19937_64 random(4);
  const auto values = [&](const Shape& shape) { return random_contiguous(shape, DType::float32, {}, random); };
  const Layer layer{with_innermost(values({2, 40, 37, 29}), 1), values({40, 1, 3, 3}), values({40}),
                    ConvAttributes{{1, 1}, {1, 1}, {1, 1}, {1, 1}, 40}};
  set_num_threads(1);
  const Tensor expected = depthwise(layer, {.has_bias = true}, layer.input);
  set_num_threads(3);
  EXPECT_TRUE(agrees(depthwise(layer, {.has_bias = true}, layer.input), expected));
}

}  // namespace
}  // namespace tenslet::testing
