// Elementwise ops on operands that are large enough for packs and tiles.

#include "backends/gpu/gpus.h"

namespace tenslet::testing {
namespace {

class GpuMap : public GpuTest {
 protected:
  Tensor drawn(const Shape& shape, DType dtype = DType::float32) { return random_contiguous(shape, dtype, {}, random); }
};

TEST_P(GpuMap, CopiesEveryPermutation) {
  const std::vector<std::pair<Shape, Axes>> cases{{{130, 257}, {1, 0}},
                                                  {{3, 9000}, {1, 0}},
                                                  {{9000, 3}, {1, 0}},
                                                  {{9000, 7}, {1, 0}},
                                                  {{7, 9000}, {1, 0}},
                                                  {{5, 40, 33, 3}, {0, 3, 1, 2}},
                                                  {{5, 3, 40, 33}, {0, 2, 3, 1}},
                                                  {{60, 70, 4}, {1, 0, 2}},
                                                  {{5, 4, 6, 3, 7, 8}, {5, 2, 4, 0, 3, 1}}};
  for (const DType dtype : {DType::float32, DType::uint8, DType::complex128}) {
    if (!gpu.supports(dtype)) continue;
    for (const auto& [shape, order] : cases) {
      const Tensor x = drawn(shape, dtype).permute(order);
      EXPECT_TRUE(agrees(there(x).copy().cpu(), x)) << dtype << shape;
      if (dtype != DType::float32 && !tests_everything()) break;
    }
  }
}

TEST_P(GpuMap, MixesLayoutsAndDTypes) {
  for (const Shape& shape : {Shape{136, 128}, Shape{7, 51, 49}}) {
    for (const Layout layout : all_layouts) {
      const Tensor x = drawn(shape);
      const Tensor y = random_tensor(shape, DType::float16, layout, {}, random);
      EXPECT_TRUE(agrees((there(x) - there(y)).cpu(), x - y)) << shape << y.strides();
    }
  }
}

TEST_P(GpuMap, WritesThroughViews) {
  Tensor x = drawn({200, 300});
  Tensor y = there(x);
  const Tensor other = drawn({150, 199});
  x.slice(0, 1).slice(1, 0, 300, 2) += other.t();
  y.slice(0, 1).slice(1, 0, 300, 2) += there(other).t();
  x.flip().slice(0, 3).assign(x.slice(0, 3));
  y.flip().slice(0, 3).assign(y.slice(0, 3));
  EXPECT_TRUE(agrees(y.cpu(), x));
}

TEST_P(GpuMap, ReachesTheTailOfALongRow) {
  const Tensor x = random::integers(-100, 100, {(1 << 23) + 5}).astype(DType::int16);
  EXPECT_TRUE(all((there(x) * 3).cpu() == x * 3).item<bool>());
  EXPECT_TRUE(all((there(x).slice(0, 1) * 3).cpu() == x.slice(0, 1) * 3).item<bool>());
}

TEST_P(GpuMap, PowersAreWithinOneUnitInTheLastPlace) {
  const Tensor bases = exp(random_contiguous({100000}, DType::float32, {-8, 8}, random));
  const Tensor exponents = random_contiguous({100000}, DType::float32, {-8, 8}, random);
  const Tensor exact = pow(bases.astype(DType::float64), exponents.astype(DType::float64));
  EXPECT_TRUE(
      agrees(pow(there(bases), there(exponents)).cpu().astype(DType::float64), exact, epsilon(DType::float32), 0));
  const Tensor whole = arange(1.0, 16.0);
  EXPECT_TRUE(agrees(pow(there(whole).unsqueeze(1), there(arange(7.0))).cpu(), pow(whole.unsqueeze(1), arange(7.0))));
}

TEST_P(GpuMap, MovesInterleavedBytes) {
  const Tensor pixels = random::integers(0, 256, {6, 512, 512, 3}).astype(DType::uint8);
  const Tensor planes = pixels.flip(3).permute({0, 3, 1, 2});
  EXPECT_TRUE(all(there(planes).copy().cpu() == planes).item<bool>());
  EXPECT_TRUE(all(there(pixels.flip(3)).copy().cpu() == pixels.flip(3)).item<bool>());
}

TEST_P(GpuMap, TakesOffsetsPast32Bits) {
  const std::int64_t step = (std::int64_t{1} << 30) + 3;
  const Tensor ends = empty({step + 2}, DType::uint8, device).as_strided({2, 2}, {step, 1}, 0);
  Tensor(ends).assign(make({1, 2, 3, 4}, {2, 2}, DType::uint8).to(device));
  EXPECT_TRUE(holds((ends.t() + 1).cpu(), {2, 2}, {2, 4, 3, 5}));
}

ON_EVERY_GPU(GpuMap);

}  // namespace
}  // namespace tenslet::testing
