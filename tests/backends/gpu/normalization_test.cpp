// The normalisations and their gradients, on operands that are large enough for packs, teams and split lines. The
// expected values are the CPU's, in float64.

#include <tenslet/nn/normalization.h>

#include "backends/gpu/gpus.h"

namespace tenslet::testing {
namespace {

namespace F = nn::functional;

using Norm = std::function<Tensor(const Tensor& x, const Tensor& weight, const Tensor& bias)>;

Tensor batch(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return F::batch_norm(x, {}, {}, weight, bias, {.training = true});
}

Tensor groups(const Tensor& x, const Tensor& weight, const Tensor& bias) { return F::group_norm(x, 4, weight, bias); }

Tensor layer(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return F::layer_norm(x, weight.shape(), weight, bias);
}

Tensor rms(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return F::rms_norm(x, weight.shape(), weight) + bias;
}

class GpuNormalization : public GpuTest {
 protected:
  Tensor drawn(const Shape& shape, DType dtype = DType::float32) { return random_contiguous(shape, dtype, {}, random); }

  Tensor channels_last(const Shape& shape, DType dtype = DType::float32) {
    return drawn({shape[0], shape[2], shape[3], shape[1]}, dtype).permute({0, 3, 1, 2});
  }

  /// The result, and the gradients of the first three operands given that of the result.
  static TensorList results_of(const Norm& norm, TensorList operands) {
    const Tensor upstream = operands.back();
    operands.pop_back();
    for (Tensor& operand : operands) operand = operand.detach().set_requires_grad();
    const Tensor result = norm(operands[0], operands[1], operands[2]);
    TensorList results = grad({result}, operands, {.grad_outputs = {upstream}});
    results.push_back(result.detach());
    return results;
  }

  /// The terms of a gradient cancel, so each result is compared at the scale of its largest element.
  void check(const Norm& norm, const Tensor& x, const Shape& parameters) {
    Tensor upstream = empty_like(x);
    upstream.assign(drawn(x.shape(), x.dtype()));
    TensorList narrow;
    TensorList wide;
    for (const Tensor& operand : {x, drawn(parameters), drawn(parameters), upstream}) {
      narrow.push_back(there(operand));
      wide.push_back(operand.astype(DType::float64));
    }
    const TensorList actual = results_of(norm, narrow);
    const TensorList expected = results_of(norm, wide);
    for (std::size_t index = 0; index < actual.size(); ++index) {
      const DType dtype = actual[index].dtype();
      const double tolerance = (itemsize(dtype) == 2 ? 1 : 8) * epsilon(dtype);
      const auto scale = max(abs(expected[index])).item<double>();
      EXPECT_TRUE(agrees(actual[index].cpu(), expected[index].astype(dtype), tolerance, scale))
          << x.dtype() << x.shape() << x.strides() << ", result " << index;
    }
    EXPECT_EQ(new_fallbacks(), std::vector<std::string>());
  }
};

TEST_P(GpuNormalization, BatchesInBothLayouts) {
  check(batch, drawn({20, 3, 64, 64}) + 1e4, {3});
  check(batch, channels_last({6, 40, 30, 30}), {40});
  if (!tests_everything()) return;
  check(batch, drawn({8, 30, 7, 7}), {30});
  check(batch, drawn({300, 50}), {50});
  check(batch, drawn({20, 3, 64, 64}) * 1e30, {3});
  check(batch, drawn({20, 3, 64, 64}, DType::float16), {3});
  check(batch, channels_last({6, 40, 30, 30}, DType::bfloat16), {40});
}

TEST_P(GpuNormalization, UpdatesRunningStatisticsInTwoLaunches) {
  const Tensor x = there(make({1, 10, 3, 30}, {2, 2}));
  const Tensor mean = there(make({4, 8}));
  const Tensor variance = there(make({6, 100}));
  const std::int64_t before = gpu.counts.launches;
  F::batch_norm(x, mean, variance, {}, {}, {.training = true, .momentum = 0.25});
  EXPECT_EQ(gpu.counts.launches - before, 2 + 2);
  EXPECT_TRUE(agrees(mean.cpu(), make({3.5, 11}), 1e-6));
  EXPECT_TRUE(agrees(variance.cpu(), make({5, 125}), 1e-6));
}

TEST_P(GpuNormalization, AveragesRunningStatisticsOverSamples) {
  const Tensor mean = there(make({4}));
  const Tensor variance = there(make({6}));
  F::instance_norm(there(make({1, 3, 10, 30}, {2, 1, 2})), mean, variance, {}, {}, {.momentum = 0.5});
  EXPECT_TRUE(agrees(mean.cpu(), make({7.5}), 1e-6));
  EXPECT_TRUE(agrees(variance.cpu(), make({53.5}), 1e-6));
}

TEST_P(GpuNormalization, Groups) {
  check(groups, drawn({3, 12, 20, 20}), {12});
  if (tests_everything()) check(groups, channels_last({3, 16, 50, 50}), {16});
}

TEST_P(GpuNormalization, Layers) {
  check(layer, drawn({600, 96}) + 1e4, {96});
  check(layer, drawn({2, 9001}) * 1e30, {9001});
  if (!tests_everything()) return;
  check(rms, drawn({30, 768}), {768});
  check(layer, drawn({3, 8192}), {8192});
  check(layer, drawn({30, 768}, DType::bfloat16), {768});
  check(layer, drawn({96, 600}).t(), {96});
  check(layer, channels_last({5, 8, 20, 20}), {8, 20, 20});
}

ON_EVERY_GPU(GpuNormalization);

}  // namespace
}  // namespace tenslet::testing
