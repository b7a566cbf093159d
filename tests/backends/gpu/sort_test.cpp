// Sorts of short and long lines, with ties, zeros of both signs and NaNs.

#include "backends/gpu/compared.h"

namespace tenslet::testing {
namespace {

class GpuSort : public GpuComparison {
 protected:
  Tensor awkward(const Shape& shape, DType dtype = DType::float32) {
    return random_contiguous(shape, dtype, {.extremes = true}, random);
  }
};

TEST_P(GpuSort, IsStableAtEveryLength) {
  for (const DType dtype : dtypes({DType::float32, DType::int64}, [](DType dtype) { return !is_complex(dtype); })) {
    for (const Shape& shape : {Shape{700, 3}, {70, 33}, {3, 2048}, {2, 2049}, {2, 4096}, {3, 11000}}) {
      for (const bool descending : {false, true}) {
        EXPECT_TRUE(
            matches([&](In in) { return argsort(in[0], -1, {.descending = descending}); }, {awkward(shape, dtype)}))
            << dtype << shape << descending;
      }
    }
  }
}

TEST_P(GpuSort, KeepsTheBitsOfElements) {
  for (const Shape& shape : {Shape{100, 2, 5}, {5000, 2, 2}}) {
    const Tensor x = awkward(shape).flip(0);
    const Tensor actual = sort(there(x), 0).cpu();
    EXPECT_TRUE(agrees(actual, sort(x, 0)));
    EXPECT_TRUE(agrees(signbit(actual), signbit(take_along_axis(x, argsort(x, 0), 0))));
  }
}

TEST_P(GpuSort, FindsTheTopOfLongLines) {
  for (const std::int64_t length : {300, 4100, 14400}) {
    const Tensor x = drawn({3, length});
    for (const std::int64_t k : {1, 13, 300, 2048, 3000, 4100}) {
      if (k > length) continue;
      EXPECT_TRUE(matches([&](In in) { return top_k(in[0], k).indices; }, {x})) << length << ' ' << k;
      EXPECT_TRUE(matches([&](In in) { return top_k(in[0], k, -1, {.largest = false}).indices; }, {round(x)}));
    }
  }
}

TEST_P(GpuSort, SearchesFromBothSides) {
  const Tensor sorted = sort(awkward({1000}));
  for (const Side side : {Side::left, Side::right}) {
    const auto search = [&](In in) { return searchsorted(in[0], in[1], {.side = side}); };
    EXPECT_TRUE(matches(search, {sorted, awkward({30, 40}).t()}));
    EXPECT_TRUE(matches(search, {sorted.slice(0, 0, 0), awkward({3})}));
  }
}

ON_EVERY_GPU(GpuSort);

}  // namespace
}  // namespace tenslet::testing
