// Pooling and resampling with their gradients, on every filter, rank and memory order.

#include <tenslet/nn/pooling.h>
#include <tenslet/nn/resampling.h>

#include "backends/gpu/gpus.h"

namespace tenslet::testing {
namespace {

namespace F = nn::functional;
using nn::GridPadding;
using nn::Interpolation;

Tensor channels_last(const Tensor& x) { return moveaxis(moveaxis(x, 1, -1).contiguous(), -1, 1); }

class GpuSpatial : public GpuTest {
 protected:
  using Function = std::function<Tensor(const TensorList&)>;

  /// Few distinct values, so that windows have ties.
  Tensor image(const Shape& shape) { return round(random_contiguous(shape, DType::float32, {}, random)); }

  static TensorList results(const Function& function, TensorList inputs) {
    for (Tensor& input : inputs) input = input.detach().set_requires_grad();
    const Tensor y = function(inputs);
    const Tensor seed = sin(arange(y.size(), DType::float64)).astype(y.dtype()).view(y.shape());
    const Tensor ordered = y.strides()[1] == 1 ? channels_last(seed) : seed;
    TensorList all = grad(y, inputs, {.grad_outputs = {ordered.to(y.device())}, .allow_unused = true});
    all.push_back(y.detach());
    return all;
  }

  void expect_cpu_results(const Function& function, const TensorList& inputs, double epsilons) {
    TensorList moved;
    for (const Tensor& input : inputs) moved.push_back(there(input));
    const TensorList actual = results(function, moved);
    const TensorList expected = results(function, inputs);
    for (std::size_t index = 0; index < actual.size(); ++index) {
      if (!expected[index].defined()) continue;
      EXPECT_TRUE(agrees(actual[index].cpu(), expected[index], epsilons * epsilon(inputs[0].dtype())))
          << inputs[0].dtype() << inputs[0].shape() << inputs[0].strides() << ", result " << index;
    }
  }

  void expect_cpu_results(Tensor (*function)(const Tensor&), const Tensor& x, double epsilons = 32) {
    expect_cpu_results([&](const TensorList& in) { return function(in[0]); }, {x}, epsilons);
    EXPECT_TRUE(new_fallbacks().empty());
  }

 private:
  Settings settings_;
  void SetUp() override { KernelRegistry::global().prefer("reference"); }
};

using X = const Tensor&;

TEST_P(GpuSpatial, PoolsMaxima) {
  const auto overlapping = [](X x) { return F::max_pool2d(x, 3, {.stride = 2, .padding = 1}); };
  expect_cpu_results(overlapping, channels_last(image({2, 76, 21, 20})));
  expect_cpu_results(overlapping, image({2, 4, 90, 95}));
  expect_cpu_results(overlapping, random_contiguous({2, 3, 9, 8}, DType::float32, {.extremes = true}, random));
  expect_cpu_results(overlapping, image({0, 3, 9, 8}));
  expect_cpu_results([](X x) { return F::max_pool2d(x, 3, {.stride = 2, .padding = 2, .dilation = 3}); },
                     image({3, 2, 17, 4}).flip());
  expect_cpu_results([](X x) { return F::adaptive_max_pool2d(x, {7, 5}); }, image({1, 2, 4, 17}));
  expect_cpu_results([](X x) { return F::max_pool3d(x, 2, {.ceil_mode = true}); }, image({1, 7, 3, 4, 5}));
  expect_cpu_results([](X x) { return F::max_pool1d(x, INT32_MAX, {.stride = 2, .padding = INT32_MAX / 2}); },
                     image({1, 2, 5}));
  // These windows have more places than a byte holds.
  expect_cpu_results([](X x) { return F::adaptive_max_pool1d(x, 2); }, image({1, 3, 601}));
}

TEST_P(GpuSpatial, PoolsMeans) {
  expect_cpu_results([](X x) { return F::avg_pool2d(x, 3, {.stride = 1, .padding = 1}); },
                     channels_last(image({2, 32, 17, 16})));
  expect_cpu_results([](X x) { return F::avg_pool2d(x, 4, {.stride = 3, .padding = 1, .ceil_mode = true}); },
                     image({2, 3, 9, 11}));
  expect_cpu_results([](X x) { return F::avg_pool1d(x, 2, {.stride = 5, .padding = 1, .count_include_pad = false}); },
                     image({1, 10, 40}));
  expect_cpu_results([](X x) { return F::adaptive_avg_pool1d(x, 2); }, image({1, 2, 2501}));
  expect_cpu_results([](X x) { return F::avg_pool3d(x, 2, {.divisor_override = 3}); }, image({1, 2, 4, 5, 6}));
}

TEST_P(GpuSpatial, InterpolatesWithEveryFilter) {
  const auto check = [&](const Tensor& x, const F::InterpolateOptions& options) {
    expect_cpu_results([&](const TensorList& in) { return F::interpolate(in[0], options); }, {x}, 64);
  };
  for (const DType dtype : {DType::float32, DType::float64}) {
    if (dtype == DType::float64 && !(tests_everything() && gpu.supports(dtype))) continue;
    const Tensor x = image({2, 3, 9, 31}).astype(dtype);
    for (const Interpolation mode : {Interpolation::bilinear, Interpolation::bicubic}) {
      for (const bool flag : {false, true}) {
        check(x, {.size = nn::Extents{20, 7}, .mode = mode, .align_corners = flag});
        check(x, {.size = nn::Extents{20, 7}, .mode = mode, .align_corners = flag, .antialias = true});
      }
    }
    check(x, {.size = nn::Extents{1, 1}, .mode = Interpolation::bilinear, .align_corners = true});
    check(x, {.size = nn::Extents{21, 13}, .mode = Interpolation::nearest_exact});
  }
  check(channels_last(image({2, 8, 17, 30})), {.scale_factor = 2.5});
  check(image({1, 2, 3, 4, 5}), {.scale_factor = 1.7, .mode = Interpolation::trilinear});
  EXPECT_TRUE(new_fallbacks().empty());
}

TEST_P(GpuSpatial, KeepsFractionsFarFromTheOrigin) {
  expect_cpu_results([](X x) { return F::interpolate(x, {.size = 701, .mode = Interpolation::linear}); },
                     image({1, 1, 30011}));
  const Tensor far = arange(3 << 20, DType::int32).view({1, 1, -1});
  EXPECT_TRUE(agrees(F::interpolate(there(far), {.size = 1001}).cpu(), F::interpolate(far, {.size = 1001})));
}

TEST_P(GpuSpatial, SpreadsNoInfinityFromAWeightOfZero) {
  const Tensor x = make({1, HUGE_VAL, 2, 3, HUGE_VAL, 4}, {1, 1, 2, 3});
  const F::InterpolateOptions thirds{.size = nn::Extents{2, 7}, .mode = Interpolation::bilinear, .align_corners = true};
  const double inf = HUGE_VAL;
  EXPECT_TRUE(holds(F::interpolate(there(x), thirds).cpu(), {1, 1, 2, 7},
                    {1, inf, inf, inf, inf, inf, 2, 3, inf, inf, inf, inf, inf, 4}));
}

TEST_P(GpuSpatial, SamplesGrids) {
  const auto check = [&](const Tensor& x, const Tensor& grid, const F::GridSampleOptions& options) {
    expect_cpu_results([&](const TensorList& in) { return F::grid_sample(in[0], in[1], options); }, {x, grid}, 512);
  };
  const Tensor points = random_contiguous({2, 5, 7, 2}, DType::float32, {-2, 2}, random);
  for (const Interpolation mode : {Interpolation::nearest, Interpolation::bilinear, Interpolation::bicubic}) {
    for (const GridPadding padding : {GridPadding::zeros, GridPadding::border, GridPadding::reflection}) {
      for (const bool aligns : {false, true}) check(image({2, 3, 6, 7}), points.flip(), {mode, padding, aligns});
    }
  }
  check(image({1, 2, 3, 4, 5}), random_contiguous({1, 3, 4, 5, 3}, DType::float32, {-1.2, 1.2}, random), {});
  check(channels_last(image({2, 8, 33, 32})), random_contiguous({2, 35, 30, 2}, DType::float32, {-1, 1}, random),
        {Interpolation::nearest});
}

TEST_P(GpuSpatial, KeepsWildCoordinatesInsideTheImage) {
  const Tensor wild = make({NAN, HUGE_VAL, -HUGE_VAL, 3e38, -1e10, 12345678, 0}, {-1});
  const Tensor grid = there(stack(meshgrid({wild, wild}), -1).unsqueeze(0));
  for (const Interpolation mode : {Interpolation::nearest, Interpolation::bilinear, Interpolation::bicubic}) {
    for (const GridPadding padding : {GridPadding::border, GridPadding::reflection}) {
      const Tensor x = there(ones({1, 1, 3, 5})).set_requires_grad();
      const Tensor y = F::grid_sample(x, grid, {mode, padding});
      EXPECT_TRUE(agrees(y.detach().cpu(), ones(y.shape()), 1e-5));
      EXPECT_NEAR(sum(grad(y, {x})[0].cpu()).item<double>(), 49, 1e-4);
    }
  }
}

ON_EVERY_GPU(GpuSpatial);

}  // namespace
}  // namespace tenslet::testing
