// Images large enough to be cut into tiles and shared between threads, forward and backward.

#include <tenslet/nn/pooling.h>
#include <tenslet/nn/resampling.h>
#include <tenslet/nn/spatial_attributes.h>

#include <functional>

#include "support/checks.h"
#include "support/layouts.h"

namespace tenslet::testing {
namespace {

namespace F = nn::functional;
using Function = std::function<Tensor(const Tensor&)>;
using nn::Interpolation;

Tensor random_image(const Shape& shape, bool channels_last) {
  std::mt19937_64 random(1);
  // Few distinct values, so that windows have ties.
  const Tensor x = round(random_contiguous(shape, DType::float32, {}, random));
  return channels_last ? moveaxis(moveaxis(x, 1, -1).contiguous(), -1, 1) : x;
}

TensorList result_and_gradient(const Function& function, const Tensor& given) {
  const Tensor x = given.detach().set_requires_grad();
  const Tensor y = function(x);
  y.backward(sin(arange(y.size(), DType::float64)).astype(y.dtype()).view(y.shape()));
  return {y.detach(), grad_of(x)};
}

/// Every target is near the reference, and gives the same bits on any number of threads.
void check_kernels(const Function& function, const Shape& shape) {
  const Settings settings;
  const Tensor planar = random_image(shape, false);
  const Tensor interleaved = random_image(shape, true);
  KernelRegistry::global().prefer("reference");
  const TensorList expected = result_and_gradient(function, planar);
  KernelRegistry::global().prefer("simd");
  for (const std::string_view target : simd_targets()) {
    set_simd_target(target);
    for (const Tensor& x : {planar, interleaved}) {
      set_num_threads(1);
      const TensorList alone = result_and_gradient(function, x);
      set_num_threads(3);
      const TensorList shared = result_and_gradient(function, x);
      for (std::size_t index = 0; index < 2; ++index) {
        SCOPED_TRACE(std::string(target) + ", strides " + to_string(x.strides()) + (index == 0 ? "" : ", gradient"));
        ASSERT_EQ(alone[index].shape(), expected[index].shape());
        EXPECT_LT(max(abs(alone[index] - expected[index])).item<double>(), 2e-5);
        EXPECT_TRUE(all(equal(alone[index], shared[index])).item<bool>());
        EXPECT_EQ(alone[index].strides()[1] == 1, x.strides()[1] == 1);
      }
    }
  }
}

TEST(SpatialKernels, MaxPooling) {
  const auto overlapping = [](const Tensor& x) { return F::max_pool2d(x, 3, {.stride = 2, .padding = 1}); };
  check_kernels(overlapping, {1, 103, 21, 20});
  check_kernels(overlapping, {2, 3, 90, 110});
  check_kernels([](const Tensor& x) { return F::max_pool2d(x, 3, {.stride = 2, .dilation = 2}); }, {3, 2, 17, 12});
  check_kernels([](const Tensor& x) { return F::max_pool1d(x, 2, {.stride = 3, .dilation = 2}); }, {1, 9, 4000});
  check_kernels([](const Tensor& x) { return F::max_pool3d(x, 2, {.ceil_mode = true}); }, {1, 270, 3, 4, 5});
  // These windows have more places than a byte holds.
  check_kernels([](const Tensor& x) { return F::adaptive_max_pool2d(x, {2, 1}); }, {1, 18, 35, 17});
}

TEST(SpatialKernels, Resampling) {
  const auto shrunk = [](const Tensor& x) {
    return F::interpolate(x, {.size = nn::Extents{7, 40}, .mode = Interpolation::bilinear, .antialias = true});
  };
  check_kernels(shrunk, {1, 3, 33, 300});
  check_kernels(shrunk, {2, 40, 9, 21});
  check_kernels([](const Tensor& x) { return F::interpolate(x, {.scale_factor = 2.5}); }, {2, 9, 11, 30});
  check_kernels([](const Tensor& x) { return F::avg_pool1d(x, 2, {.stride = 5}); }, {1, 100, 400});
  check_kernels([](const Tensor& x) { return F::adaptive_avg_pool1d(x, 2); }, {1, 2, 2501});
  check_kernels([](const Tensor& x) { return F::avg_pool3d(x, 3, {.padding = 1}); }, {1, 20, 4, 5, 6});
}

TEST(SpatialKernels, GridSampling) {
  std::mt19937_64 random(2);
  const Tensor points = random_contiguous({2, 9, 15, 2}, DType::float32, {-1.1, 1.1}, random);
  const auto planar = [&](const Tensor& x) { return F::grid_sample(x, points); };
  check_kernels(planar, {2, 70, 6, 7});
  check_kernels(planar, {2, 5, 6, 7});
  const Tensor solid = random_contiguous({1, 3, 4, 5, 3}, DType::float32, {-3, 3}, random);
  check_kernels([&](const Tensor& x) { return F::grid_sample(x, solid, {.padding_mode = nn::GridPadding::border}); },
                {1, 9, 3, 4, 5});
}

TEST(SpatialKernels, WildCoordinatesStayInsideTheImage) {
  const Settings settings;
  const Values wild{NAN, HUGE_VAL, -HUGE_VAL, 3e38, -1e10, 12345678, 0};
  for (const std::string_view target : simd_targets()) {
    set_simd_target(target);
    for (const DType dtype : {DType::float32, DType::float64}) {
      for (const auto mode : {Interpolation::nearest, Interpolation::bilinear, Interpolation::bicubic}) {
        for (const auto padding : {nn::GridPadding::border, nn::GridPadding::reflection}) {
          const Tensor x = ones({1, 1, 3, 5}, dtype).set_requires_grad();
          Tensor grid = stack(meshgrid({make(wild, {-1}, dtype), make(wild, {-1}, dtype)}), -1).unsqueeze(0);
          const Tensor y = F::grid_sample(x, grid.set_requires_grad(), {mode, padding});
          y.backward();
          EXPECT_TRUE(agrees(y, ones_like(y), 1e-5));
          EXPECT_NEAR(sum(grad_of(x)).item<double>(), 49, 1e-4);
        }
      }
    }
  }
}

TEST(SpatialKernels, PaddingMayDifferBeforeAndAfter) {
  const Tensor x = make({1, 5, 2, 4, 3}, {1, 1, 5});
  EXPECT_TRUE(holds(F::max_pool1d(x, 2), {1, 1, 2}, {5, 4}));
  const OpDef& op = KernelRegistry::global().op("max_pool");
  const PoolAxis axis{.input = 5, .output = 3, .size = 2, .stride = 2, .padding_before = 1};
  EXPECT_TRUE(holds(apply(op, MaxPoolAttributes{{axis}}, {x})[0], {1, 1, 3}, {1, 5, 4}));
  const PoolAxis too_many{.input = 5, .output = 9, .size = 2, .stride = 2};
  EXPECT_ERROR(ShapeError, "max_pool: expected windows", apply(op, MaxPoolAttributes{{too_many}}, {x}));
}

}  // namespace
}  // namespace tenslet::testing
