// The ops with packed weights, against the plain ops in float64.

#include "backends/cpu/passes/packed_ops.h"

#include "core/call.h"
#include "ops/nn/convolution.h"
#include "support/checks.h"
#include "support/layouts.h"

namespace tenslet::testing {
namespace {

using detail::Activation;
using detail::ConvMethod;
using detail::Epilogue;

const std::array<Epilogue, 11> epilogues{{
    {true, true, Activation::clip, 0, INFINITY},
    {},
    {true, false, Activation::hard_swish, 1.0F / 6, 0.5F, 0.75F, -0.25F},
    {false, true, Activation::leaky_relu, 0.1F},
    {true, false, Activation::gelu},
    {true, true, Activation::sigmoid},
    {false, false, Activation::clip, -0.5F, 0.25F, 2, 1},
    {true, false, Activation::tanh},
    {true, true, Activation::silu},
    {false, false, Activation::gelu_tanh},
    {true, false, Activation::hard_sigmoid, 0.2F, 0.5F},
}};

Tensor wide(const Tensor& x) { return x.astype(DType::float64); }

Tensor activated(const Tensor& x, const Epilogue& epilogue) {
  const auto between = [](const Tensor& value, double low, double high) { return minimum(maximum(value, low), high); };
  switch (epilogue.activation) {
    case Activation::clip: return between(x, epilogue.alpha, epilogue.beta);
    case Activation::leaky_relu: return maximum(x, x * epilogue.alpha);
    case Activation::sigmoid: return 1 / (1 + exp(-x));
    case Activation::tanh: return tanh(x);
    case Activation::silu: return x / (1 + exp(-x));
    case Activation::gelu: return x * (1 + erf(x / std::numbers::sqrt2)) / 2;
    case Activation::gelu_tanh: return x * (1 + tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case Activation::hard_sigmoid: return between(x * epilogue.alpha + epilogue.beta, 0, 1);
    case Activation::hard_swish: return x * between(x * epilogue.alpha + epilogue.beta, 0, 1);
    default: return x;
  }
}

struct Layer {
  Shape input;
  Shape weight;
  ConvAttributes attributes;
  ConvMethod method = ConvMethod::direct;
};

Layer square(const Shape& input, const Shape& weight, std::int64_t stride, std::int64_t padding,
             ConvMethod method = ConvMethod::direct, std::int64_t groups = 1) {
  return {input, weight, {{stride, stride}, {1, 1}, {padding, padding}, {padding, padding}, groups}, method};
}

Tensor channels_last(const Tensor& x) {
  Axes there{0};
  Axes back{0, x.ndim() - 1};
  for (std::int64_t axis = 2; axis < x.ndim(); ++axis) {
    there.push_back(axis);
    back.push_back(axis - 1);
  }
  there.push_back(1);
  return x.permute(there).contiguous().permute(back);
}

class Packed : public ::testing::Test {
 protected:
  Tensor draw(const Shape& shape, Layout layout = Layout::contiguous, DType dtype = DType::float32, double reach = 1) {
    return random_tensor(shape, dtype, layout, {-reach, reach}, random_);
  }

  /// A weight that leaves the sums near 1. Its dtype, its layout and whether it is scaled change from turn to turn.
  std::pair<Tensor, std::optional<Tensor>> draw_weight(const Shape& shape, std::int64_t channels) {
    ++turn_;
    const DType dtype = std::array{DType::float32, DType::float16, DType::float32, DType::bfloat16}[turn_ % 4];
    const double terms = static_cast<double>(TensorSpec{.shape = shape}.size()) / static_cast<double>(channels);
    const Layout layout = turn_ % 5 < 2 ? Layout::contiguous : all_layouts[random_() % all_layouts.size()];
    return {draw(shape, layout, dtype, 3 / std::sqrt(terms + 1)),
            turn_ % 3 == 0 ? std::optional(draw({channels}, Layout::reversed)) : std::nullopt};
  }

  const Epilogue& epilogue() const { return epilogues[turn_ % epilogues.size()]; }

  /// Runs the op on every target, and on several threads, which must change no bit.
  void check(const OpDef& op, const Attributes& attributes, TensorList inputs, Tensor sums,
             const std::optional<Tensor>& scale, double tolerance) {
    const bool is_conv = &op == &detail::packed_conv_op;
    Shape per_channel{sums.size(is_conv ? 1 : -1)};
    while (is_conv && std::ssize(per_channel) < sums.ndim() - 1) per_channel.push_back(1);
    if (scale) sums = sums * wide(*scale).reshape(per_channel);
    if (epilogue().has_bias) sums = sums + wide(inputs.emplace_back(draw({per_channel[0]}))).reshape(per_channel);
    if (epilogue().has_residual)
      sums = sums + wide(inputs.emplace_back(is_conv ? channels_last(draw(sums.shape())) : draw(sums.shape())));
    const Tensor expected = (activated(sums, epilogue()) * epilogue().scale + epilogue().shift).astype(DType::float32);

    for (const std::string_view target : simd_targets()) {
      set_simd_target(target);
      set_num_threads(1);
      const Tensor alone = apply(op, attributes, inputs)[0];
      ASSERT_TRUE(agrees(alone, expected, tolerance)) << target << ", turn " << turn_;
      set_num_threads(2 + static_cast<int>(turn_ % 3));
      ASSERT_TRUE(agrees(apply(op, attributes, inputs)[0], alone)) << target;
    }
  }

  void check_product(const Tensor& input, std::int64_t columns) {
    SCOPED_TRACE(::testing::Message() << input.shape() << " with strides " << input.strides() << " to " << columns);
    const auto [weight, scale] = draw_weight({input.size(-1), columns}, columns);
    const Tensor packed = detail::pack_matrix(weight, scale);
    EXPECT_EQ(packed.dtype(), scale ? DType::float32 : weight.dtype());
    check(detail::packed_matmul_op, detail::PackedMatmulAttributes{columns, epilogue()}, {input, packed},
          matmul(wide(input), wide(weight)), scale, 1e-5);
  }

  void check_layer(const Layer& layer, const Tensor& input) {
    SCOPED_TRACE(::testing::Message() << layer.input << " with strides " << input.strides() << " by " << layer.weight);
    const bool is_transposed = layer.method == ConvMethod::transposed;
    const auto [weight, scale] = draw_weight(layer.weight, layer.weight[is_transposed ? 1 : 0]);
    const auto plain = is_transposed ? detail::convolve_transposed : detail::convolve;
    const bool is_winograd = layer.method == ConvMethod::winograd;
    check(detail::packed_conv_op,
          detail::PackedConvAttributes{layer.attributes, layer.weight, layer.method, epilogue()},
          {input, detail::pack_conv_weight(weight, scale, layer.attributes, layer.method)},
          plain("layer", wide(input), wide(weight), std::nullopt, layer.attributes), scale, is_winograd ? 4e-5 : 1e-5);
  }

  void check_layers(const std::vector<Layer>& layers) {
    for (const Layer& layer : layers) {
      check_layer(layer, channels_last(draw(layer.input)));
      check_layer(layer, draw(layer.input));
      check_layer(layer, channels_last(draw(layer.input)).flip(-1));
    }
  }

 private:
  Settings settings_;
  std::mt19937_64 random_{7};
  std::size_t turn_ = 0;
};

TEST_F(Packed, ProductsCoverEveryTile) {
  for (const std::int64_t columns : {1, 16, 24, 32, 41, 48, 64, 67, 130}) {
    for (std::int64_t rows = 1; rows <= 9; ++rows) check_product(draw({rows, 5 + rows}), columns);
  }
}

TEST_F(Packed, ProductsAreCutAlongEveryAxis) {
  check_product(draw({1, 1100}), 300);
  check_product(draw({17, 513}), 150);
  check_product(draw({401, 7}), 70);
  check_product(draw({130, 1030}), 100);
  check_product(draw({3, 0}), 20);
  check_product(draw({0, 3}), 20);
  check_product(draw({40}), 20);
}

TEST_F(Packed, ProductsTakeAnyStrides) {
  for (const Layout layout : all_layouts) check_product(draw({3, 11, 20}, layout), 19);
  check_product(draw({4, 5, 6, 9}).transpose(0, 2), 19);
  check_product(draw({2, 3, 2, 3, 2, 9}).permute({4, 3, 2, 1, 0, 5}), 19);
}

TEST_F(Packed, AResultMayOverwriteItsResidual) {
  const Tensor input = draw({13, 600});
  const Tensor packed = detail::pack_matrix(draw({600, 70}), std::nullopt);
  const Attributes attributes = detail::PackedMatmulAttributes{70, {.has_residual = true}};
  for (const std::string_view target : simd_targets()) {
    set_simd_target(target);
    const TensorList inputs{input, packed, draw({13, 70})};
    const Tensor expected = apply(detail::packed_matmul_op, attributes, inputs)[0];
    detail::Call(detail::packed_matmul_op, attributes, inputs).run({inputs[2]});
    EXPECT_TRUE(agrees(inputs[2], expected)) << target;
  }
}

TEST_F(Packed, GeluIsAccurateOverItsWholeRange) {
  const Tensor x = concat({linspace(-12, 12, 4001), make({1e30, -1e30, HUGE_VAL, NAN})}).unsqueeze(1);
  const Epilogue steps{.activation = Activation::gelu};
  const TensorList inputs{x, detail::pack_matrix(ones({1, 16}), std::nullopt)};
  for (const std::string_view target : simd_targets()) {
    set_simd_target(target);
    EXPECT_TRUE(agrees(wide(apply(detail::packed_matmul_op, detail::PackedMatmulAttributes{16, steps}, inputs)[0]),
                       activated(wide(x), steps).broadcast_to({x.size(0), 16}), 2e-7))
        << target;
  }
}

TEST_F(Packed, DirectConvolutions) {
  check_layers({
      square({2, 20, 9, 7}, {37, 20, 1, 1}, 1, 0),
      square({1, 32, 15, 14}, {64, 32, 1, 1}, 2, 0),
      square({2, 70, 7, 7}, {50, 70, 3, 3}, 1, 1),
      square({1, 520, 3, 4}, {18, 520, 2, 2}, 1, 1),
      square({1, 3, 33, 37}, {24, 3, 7, 7}, 2, 3),
      square({2, 3, 12, 9}, {1, 3, 3, 3}, 2, 0),
      square({1, 2, 3, 3}, {5, 2, 2, 2}, 1, 4),
      square({2, 18, 8, 9}, {51, 6, 3, 3}, 2, 1, ConvMethod::direct, 3),
      {{1, 1, 640}, {34, 1, 256}, {{128}, {1}, {0}, {0}}},
      {{3, 17, 2}, {20, 17, 3}, {{2}, {1}, {1}, {1}}},
      {{1, 5, 20, 19}, {9, 5, 3, 2}, {{1, 3}, {4, 2}, {-2, 3}, {5, -1}}},
      {{2, 4, 5, 6, 7}, {17, 4, 2, 3, 3}, {{2, 1, 2}, {1, 2, 1}, {1, 0, 1}, {0, 2, 2}}},
  });
}

TEST_F(Packed, WinogradConvolutions) {
  for (const ConvMethod method : {ConvMethod::winograd, ConvMethod::winograd_small}) {
    check_layers({
        square({1, 32, 8, 8}, {32, 32, 3, 3}, 1, 1, method),
        square({2, 21, 23, 18}, {70, 21, 3, 3}, 1, 1, method),
        square({1, 130, 7, 7}, {131, 130, 3, 3}, 1, 1, method),
        square({3, 3, 3, 4}, {1, 3, 3, 3}, 1, 0, method),
        {{1, 17, 9, 12}, {24, 17, 3, 3}, {{1, 1}, {1, 1}, {4, -1}, {0, 2}}, method},
    });
  }
  check_layers({
      {{2, 40, 203}, {33, 40, 5}, {{1}, {1}, {2}, {2}}, ConvMethod::winograd},
      {{2, 16, 30, 3}, {20, 16, 5, 1}, {{1, 1}, {1, 1}, {0, 1}, {0, 0}}, ConvMethod::winograd},
      {{1, 530, 2, 9}, {20, 530, 1, 3}, {{1, 1}, {1, 1}, {0, 1}, {0, 1}}, ConvMethod::winograd},
  });
}

TEST_F(Packed, WinogradKeepsNaNWithinItsPatches) {
  for (const ConvMethod method : {ConvMethod::winograd, ConvMethod::winograd_small}) {
    for (const std::int64_t position : {0, 3, 4, 9}) {
      const Tensor input = draw({1, 16, 10, 10});
      static_cast<float*>(input.data())[position * 11] = NAN;
      check_layer(square(input.shape(), {20, 16, 3, 3}, 1, 1, method), input);
    }
  }
}

TEST_F(Packed, TransposedConvolutions) {
  check_layers({
      square({2, 24, 9, 11}, {24, 24, 2, 2}, 2, 0, ConvMethod::transposed),
      square({1, 24, 40, 41}, {24, 1, 2, 2}, 2, 0, ConvMethod::transposed),
      {{2, 5, 7}, {5, 40, 3}, {{3}, {1}, {0}, {0}}, ConvMethod::transposed},
      {{2, 6, 3, 4, 5}, {6, 7, 2, 3, 1}, {{2, 3, 1}, {1, 1, 1}, {0, 0, 0}, {0, 0, 0}}, ConvMethod::transposed},
  });
}

TEST_F(Packed, DepthwiseConvolutions) {
  check_layers({
      square({2, 24, 9, 11}, {24, 1, 3, 3}, 1, 1, ConvMethod::depthwise, 24),
      square({1, 37, 12, 9}, {37, 1, 5, 3}, 2, 2, ConvMethod::depthwise, 37),
  });
}

TEST_F(Packed, MethodsFollowTheShapes) {
  const auto chosen = [](const Layer& layer, DType weight = DType::float32) {
    return detail::choose_conv_method({DType::float32, layer.input}, {weight, layer.weight}, layer.attributes,
                                      layer.method == ConvMethod::transposed);
  };
  EXPECT_EQ(chosen(square({1, 64, 56, 56}, {64, 64, 3, 3}, 1, 1)), ConvMethod::winograd);
  EXPECT_EQ(chosen(square({1, 64, 56, 56}, {64, 64, 3, 3}, 1, 1), DType::float16), ConvMethod::direct);
  EXPECT_EQ(chosen(square({1, 64, 56, 56}, {64, 64, 3, 3}, 2, 1)), ConvMethod::direct);
  EXPECT_EQ(chosen(square({1, 512, 4, 4}, {512, 512, 3, 3}, 1, 1)), ConvMethod::direct);
  EXPECT_EQ(chosen(square({1, 64, 9, 9}, {64, 2, 3, 3}, 1, 1, ConvMethod::direct, 32)), std::nullopt);
  EXPECT_EQ(chosen(square({1, 8, 9, 9}, {8, 8, 2, 2}, 2, 0, ConvMethod::transposed)), ConvMethod::transposed);
  EXPECT_EQ(chosen(square({1, 8, 9, 9}, {8, 8, 3, 3}, 2, 0, ConvMethod::transposed)), std::nullopt);
  EXPECT_EQ(chosen(square({1, 8, 9, 9}, {8, 8, 1, 1}, 1, 0), DType::float64), std::nullopt);
}

TEST_F(Packed, RefuseOperandsThatDoNotFit) {
  const Tensor packed = detail::pack_matrix(draw({5, 20}), std::nullopt);
  const auto product = [&](const TensorList& inputs, const Epilogue& steps = {}) {
    return apply(detail::packed_matmul_op, detail::PackedMatmulAttributes{20, steps}, inputs);
  };
  EXPECT_ERROR(ShapeError, "expected a packed weight of shape", product({draw({3, 6}), packed}));
  EXPECT_ERROR(DTypeError, "expected a float32 input", product({wide(draw({3, 5})), packed}));
  EXPECT_ERROR(ArgumentError, "expected 3 inputs, got 2", product({draw({3, 5}), packed}, {.has_bias = true}));
  EXPECT_ERROR(ShapeError, "expected a bias of shape", product({draw({3, 5}), packed, draw({19})}, {.has_bias = true}));
  EXPECT_ERROR(ShapeError, "expected a residual of shape",
               product({draw({3, 5}), packed, draw({20, 3}).t()}, {.has_residual = true}));
  EXPECT_ERROR(ShapeError, "expected a scale of shape [20]", detail::pack_matrix(draw({5, 20}), draw({5})));

  const Layer layer = square({1, 4, 9, 9}, {4, 4, 3, 3}, 2, 1, ConvMethod::winograd);
  EXPECT_ERROR(ShapeError, "expected a weight that the method takes",
               detail::pack_conv_weight(draw({4, 4, 2, 2}), std::nullopt, layer.attributes, layer.method));
  const Tensor points = detail::pack_conv_weight(draw(layer.weight), std::nullopt, layer.attributes, layer.method);
  EXPECT_ERROR(ShapeError, "that the method takes",
               apply(detail::packed_conv_op, detail::PackedConvAttributes{layer.attributes, layer.weight, layer.method},
                     {draw(layer.input), points}));
}

}  // namespace
}  // namespace tenslet::testing
