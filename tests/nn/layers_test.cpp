// Gradients by finite differences, and the layers that only C++ uses. tests/python/test_modules.py checks the values of
// the others against NumPy.

#include <tenslet/nn/layers.h>
#include <tenslet/nn/normalization.h>
#include <tenslet/nn/recurrent.h>
#include <tenslet/nn/transformer.h>

#include "support/finite_differences.h"

namespace tenslet::testing {
namespace {

using namespace nn;
namespace F = nn::functional;

class Layers : public ::testing::Test {
 protected:
  Layers() { manual_seed(11); }
};

Tensor input(const Shape& shape) { return randn(shape, {DType::float64}).set_requires_grad(); }

/// Checks the gradients of the inputs and of every parameter, which are given new, contiguous values first.
AssertionResult differentiates(Module& module, const TensorFunction& call, TensorList leaves) {
  module.to(DType::float64);
  for (const auto& [name, parameter] : module.named_parameters()) {
    leaves.push_back(random::uniform(-1, 1, parameter.shape(), {DType::float64}).set_requires_grad());
    module.get_parameter(name) = leaves.back();
  }
  const auto with_fixed_dropout = [&](const TensorList& inputs) {
    manual_seed(3);
    return call(inputs);
  };
  return matches_differences(with_fixed_dropout, leaves);
}

AssertionResult differentiates(Module&& module, const Shape& shape) {
  return differentiates(module, [&](const TensorList& x) { return TensorList{module(x[0])}; }, {input(shape)})
         << " of " << module;
}

TEST_F(Layers, GradientsMatchDifferences) {
  EXPECT_TRUE(differentiates(Sequential{Flatten(), Linear(6, 3), Dropout(0.3), PReLU(3)}, {2, 3, 2}));
  EXPECT_TRUE(differentiates(Softplus({.beta = 3, .threshold = 1}), {7}));
  EXPECT_TRUE(differentiates(Conv1d(2, 4, 2, {.padding = "same", .groups = 2, .padding_mode = PaddingMode::circular}),
                             {2, 2, 4}));
  EXPECT_TRUE(differentiates(Conv2d(2, 2, 2, {.stride = {2, 1}, .padding = 1, .padding_mode = PaddingMode::reflect}),
                             {2, 3, 3}));
  EXPECT_TRUE(differentiates(Conv3d(1, 2, 2, {.padding = {0, 0, 1}}), {1, 1, 2, 3, 2}));
  EXPECT_TRUE(differentiates(ConvTranspose1d(2, 2, 3, {.stride = 2, .output_padding = 1}), {1, 2, 3}));
  EXPECT_TRUE(differentiates(ConvTranspose2d(2, 1, 2, {.dilation = 2}), {1, 2, 2, 2}));
  EXPECT_TRUE(differentiates(ConvTranspose3d(1, 2, 2), {1, 1, 2, 1, 2}));
  EXPECT_TRUE(differentiates(BatchNorm1d(2), {4, 2}));
  EXPECT_TRUE(differentiates(BatchNorm2d(2, {.momentum = std::nullopt}), {2, 2, 2, 2}));
  EXPECT_TRUE(differentiates(InstanceNorm1d(2, {.affine = true}), {2, 5}));
  EXPECT_TRUE(differentiates(GroupNorm(2, 4), {2, 4, 2}));
  EXPECT_TRUE(differentiates(LayerNorm({2, 3}), {2, 2, 3}));
  EXPECT_TRUE(differentiates(RMSNorm(3), {2, 3}));
}

TEST_F(Layers, RecurrentGradientsMatchDifferences) {
  LSTM lstm(2, 3, {.num_layers = 2, .dropout = 0.2, .bidirectional = true, .proj_size = 1});
  const auto run_lstm = [&](const TensorList& x) {
    const auto [output, state] = lstm(x[0], LSTMState{x[1], x[2]});
    return TensorList{output, state.h, state.c};
  };
  EXPECT_TRUE(differentiates(lstm, run_lstm, {input({2, 2}), input({4, 1}), input({4, 3})}));
  GRU gru(2, 2, {.batch_first = true, .bidirectional = true});
  const auto run_gru = [&](const TensorList& x) {
    const auto [output, state] = gru(x[0], x[1]);
    return TensorList{output, state};
  };
  EXPECT_TRUE(differentiates(gru, run_gru, {input({2, 3, 2}), input({2, 2, 2})}));
}

TEST_F(Layers, AttentionGradientsMatchDifferences) {
  MultiheadAttention attention(4, 2,
                               {.dropout = 0.2, .add_bias_kv = true, .add_zero_attn = true, .kdim = 2, .vdim = 1});
  const Tensor padding = make({0, 0, 1, 0, 0, 0}, {2, 3}, DType::boolean);
  for (const bool need_weights : {true, false}) {
    const auto attend = [&](const TensorList& x) {
      const auto [output, weights] =
          attention(x[0], x[1], x[2], {.key_padding_mask = padding, .need_weights = need_weights, .attn_mask = x[3]});
      return TensorList{output, weights.value_or(output)};
    };
    EXPECT_TRUE(
        differentiates(attention, attend, {input({2, 2, 4}), input({3, 2, 2}), input({3, 2, 1}), input({2, 3})}));
  }
  for (const bool norm_first : {true, false}) {
    EXPECT_TRUE(differentiates(
        TransformerEncoderLayer(4, 2, {.dim_feedforward = 3, .activation = silu, .norm_first = norm_first}),
        {3, 2, 4}));
  }
}

TEST_F(Layers, AnEncoderCopiesItsLayerAndDrawsNothing) {
  TransformerEncoderLayer layer(4, 2, {.dim_feedforward = 8, .dropout = 0, .batch_first = true});
  layer.to(DType::float64);
  const std::uint64_t draws = default_generator().draws();
  TransformerEncoder encoder(layer, 2, RMSNorm(4, {.dtype = DType::float64}));
  EXPECT_EQ(default_generator().draws(), draws);
  EXPECT_EQ(encoder.parameters().size(), 2 * layer.parameters().size() + 1);
  EXPECT_FALSE(encoder.get_parameter("layers.1.linear1.weight").shares_storage(layer.linear1.weight));
  const Tensor x = input({2, 3, 4});
  const EncodeOptions causal{.is_causal = true};
  EXPECT_TRUE(agrees(encoder(x, {.is_causal = true}), F::rms_norm(layer(layer(x, causal), causal), {4}), 1e-12));
  const Tensor later = triu(ones({3, 3}), 1) > 0;
  EXPECT_TRUE(agrees(encoder(x, {.mask = later}), encoder(x, {.is_causal = true}), 1e-12));
}

TEST_F(Layers, EachCallsItsFunctionWithItsOptions) {
  const Tensor volume = 4 * randn({2, 3, 5, 6, 7});
  const Tensor image = volume.select(2, 0);
  const Tensor x = image.select(2, 0);
  const auto check = [](Module&& layer, const Tensor& given, const Tensor& expected) {
    EXPECT_TRUE(agrees(layer(given), expected, 1e-5)) << layer;
  };
  check(Identity(), x, x);
  check(ReLU(), x, maximum(x, 0));
  EXPECT_TRUE(agrees(F::relu(x), maximum(x, 0), 0));
  check(ReLU6(), x, clip(x, 0, 6));
  check(LeakyReLU(0.3), x, maximum(x, 0.3 * x));
  check(ELU(2), x, where(x > 0, x, 2 * expm1(x)));
  check(GELU(GeluApproximation::tanh), x, gelu(x, GeluApproximation::tanh));
  check(SiLU(), x, x / (1 + exp(-x)));
  check(Sigmoid(), x, 1 / (1 + exp(-x)));
  check(Tanh(), x, sinh(x) / cosh(x));
  check(Hardsigmoid(), x, clip(x / 6 + 0.5, 0, 1));
  check(Hardswish(), x, x * clip(x / 6 + 0.5, 0, 1));
  check(MaxPool1d(3, {.stride = 1}), x, max(x.sliding_window(2, 3), -1));
  check(MaxPool2d({2, 3}, {.ceil_mode = true}), image, F::max_pool2d(image, {2, 3}, {.ceil_mode = true}));
  check(MaxPool3d(2), volume, F::max_pool3d(volume, 2));
  check(AvgPool1d(3, {.stride = 2}), x, mean(x.sliding_window(2, 3, 2), -1));
  check(AvgPool2d(2, {.padding = 1}), image, F::avg_pool2d(image, 2, {.padding = 1}));
  check(AvgPool3d(2), volume, F::avg_pool3d(volume, 2));
  check(AdaptiveMaxPool1d(1), x, max(x, 2, {.keepdims = true}));
  check(AdaptiveMaxPool2d(1), image, max(image, {2, 3}, {.keepdims = true}));
  check(AdaptiveMaxPool3d({1, 6, 1}), volume, max(volume, {2, 4}, {.keepdims = true}));
  check(AdaptiveAvgPool1d(1), x, mean(x, 2, {.keepdims = true}));
  check(AdaptiveAvgPool2d(1), image, mean(image, {2, 3}, {.keepdims = true}));
  check(AdaptiveAvgPool3d(1), volume, mean(volume, {2, 3, 4}, {.keepdims = true}));
  check(Upsample({.scale_factor = 2}), x, repeat(x, 2, 2));
  const auto standardized = [](const Tensor& values, const Axes& axes) {
    return (values - mean(values, axes, {.keepdims = true})) / sqrt(var(values, axes, {.keepdims = true}) + 1e-5);
  };
  check(BatchNorm3d(3), volume, standardized(volume, {0, 2, 3, 4}));
  check(InstanceNorm2d(3), image, standardized(image, {2, 3}));
  check(InstanceNorm3d(3), volume, standardized(volume, {2, 3, 4}));
}

TEST_F(Layers, EachLossCallsItsFunctionWithItsOptions) {
  const Tensor x = rand({4, 3});
  const Tensor y = rand({4, 3});
  const Tensor weight = rand({3});
  const Tensor classes = tensor<std::int64_t>({0, 2, 1, 2});
  const auto none = Reduction::none;
  EXPECT_TRUE(agrees(MSELoss({none})(x, y), square(x - y), 1e-6));
  EXPECT_TRUE(agrees(L1Loss()(x, y), mean(abs(x - y)), 1e-6));
  EXPECT_TRUE(agrees(HuberLoss({.delta = 0.1})(x, y), F::huber_loss(x, y, {.delta = 0.1})));
  EXPECT_TRUE(agrees(CrossEntropyLoss({weight, 1, none, 0.1})(x, classes),
                     F::cross_entropy(x, classes, {weight, 1, none, 0.1})));
  EXPECT_TRUE(agrees(NLLLoss({weight, 1, none})(x, classes), F::nll_loss(x, classes, {weight, 1, none})));
  EXPECT_TRUE(agrees(BCELoss({weight, none})(x, y), F::binary_cross_entropy(x, y, {weight, none})));
  const BCEWithLogitsLoss loss({weight, none, 2 * weight});
  EXPECT_TRUE(agrees(loss(x, y), F::binary_cross_entropy_with_logits(x, y, {weight, none, 2 * weight})));
  EXPECT_TRUE(loss.state_dict().contains("pos_weight"));
}

}  // namespace
}  // namespace tenslet::testing
