// Gathers, scatters, masks, and the checks of indices and values.

#include <tenslet/op_attributes.h>

#include "backends/gpu/compared.h"

namespace tenslet::testing {
namespace {

using indexing::_;

class GpuIndexing : public GpuComparison {
 protected:
  /// Small integers, whose sums are exact in any order.
  Tensor whole(const Shape& shape, DType dtype = DType::float32) { return indices(shape, 0, 3).astype(dtype); }
};

TEST_P(GpuIndexing, GathersSlicesAndElements) {
  for (const DType dtype : dtypes({DType::float32, DType::bfloat16})) {
    const auto rows = [](In in) { return take(in[0], in[1], 0); };
    EXPECT_TRUE(matches(rows, {drawn({50, 64}, dtype), indices({8, 40}, -50, 50)})) << dtype;
    EXPECT_TRUE(matches(rows, {drawn({50, 64}, dtype, Layout::inset), indices({8, 40}, -50, 50)})) << dtype;
  }
  EXPECT_TRUE(
      matches([](In in) { return take_along_axis(in[0], in[1], 1); },
              {drawn({1030, 20}, DType::float32, Layout::reversed), indices({1030, 1030}, 0, 20, DType::uint8)}));
  for (const Layout layout : all_layouts) {
    EXPECT_TRUE(matches([](In in) { return in[0](in[1], _, in[2]); },
                        {drawn({7, 5, 9}, DType::float32, layout), indices({6, 1}, -7, 7), indices({4}, -9, 9)}));
  }
}

TEST_P(GpuIndexing, KeepsTheLastOfRepeatedIndices) {
  const auto rows = [](In in) {
    const Tensor x = in[0].copy();
    index_put(x.flip(0), {in[1]}, in[2]);
    return x;
  };
  EXPECT_TRUE(matches(rows, {drawn({50, 8}), indices({3, 1700}, -50, 50), drawn({3, 1700, 8})}));
  EXPECT_TRUE(matches(rows, {drawn({50, 8}), indices({30}, -50, 50), drawn({8})}));
  for (const std::int64_t axis : {0, 1}) {
    EXPECT_TRUE(matches([&](In in) { return scatter(in[0], in[1], in[2], axis); },
                        {drawn({40, 40}), indices({35, 38}, -40, 40), drawn({35, 38})}));
  }
  for (const Layout layout : {Layout::transposed, Layout::reversed, Layout::stepped}) {
    const auto pairs = [](In in) {
      index_put(in[0], {in[1], _, in[2]}, in[3]);
      return in[0];
    };
    const TensorList inputs{drawn({7, 5, 9}, DType::float32, layout), indices({16, 1}, -7, 7), indices({14}, -9, 9),
                            drawn({16, 14, 5})};
    const Tensor actual = pairs(all_there(inputs));
    EXPECT_TRUE(agrees(actual.cpu(), pairs(inputs)));
  }
}

TEST_P(GpuIndexing, AddsShortRunsInTheCpusOrder) {
  for (const DType dtype : dtypes({DType::float32, DType::float16})) {
    EXPECT_TRUE(matches([](In in) { return index_add(in[0], in[1], in[2]); },
                        {drawn({500, 16}, dtype), indices({5, 1000}, -500, 500), drawn({5, 1000, 16}, dtype)}))
        << dtype;
  }
  EXPECT_TRUE(matches([](In in) { return scatter_add(in[0], in[1], in[2], 1); },
                      {drawn({40, 9}), indices({35, 38}, -9, 9), drawn({35, 38})}));
}

TEST_P(GpuIndexing, AddsLongRuns) {
  const Tensor skewed = indices({5000}, 0, 8) * indices({5000}, 0, 2) * indices({5000}, 0, 40);
  EXPECT_TRUE(
      matches([](In in) { return index_add(in[0], in[1], in[2]); }, {whole({300, 16}), skewed, whole({5000, 16})}));
  EXPECT_TRUE(
      matches([](In in) { return index_add(in[0], in[1], in[2], 1); }, {whole({3, 300}), skewed, whole({3, 5000})}));
  EXPECT_TRUE(matches([](In in) { return scatter_add(in[0], in[1], in[2], 0); },
                      {whole({2, 3}), indices({700, 3}, 0, 2), whole({700, 3})}));

  const TensorList inputs = all_there({drawn({300, 16}), skewed, drawn({5000, 16})});
  EXPECT_TRUE(
      agrees(index_add(inputs[0], inputs[1], inputs[2]).cpu(), index_add(inputs[0], inputs[1], inputs[2]).cpu()));
}

TEST_P(GpuIndexing, AddsThroughOverlappingViews) {
  const std::vector<std::pair<Shape, Strides>> views{
      {{6, 20, 5}, {50, 2, 1}}, {{20, 5, 4}, {8, -4, 1}}, {{9, 9, 3, 3}, {11, 1, 11, 1}},
      {{200, 3}, {0, 2}},       {{4, 3}, {3, 2}},         {{4, 5}, {-1, 6}}};
  for (const auto& [shape, strides] : views) {
    const ScatterStridedAttributes attributes{strides, 20, 400};
    EXPECT_TRUE(matches([&](In in) { return run("scatter_strided", attributes, in)[0]; }, {whole(shape)})) << strides;
  }
}

TEST_P(GpuIndexing, TakesOffsetsPast32Bits) {
  const std::int64_t step = (std::int64_t{1} << 30) + 3;
  const Tensor ends = empty({step + 2}, DType::uint8, device).as_strided({2, 2}, {step, 1}, 0);
  const Tensor rows = there(tensor(std::vector<std::int64_t>{1, 0, 1, 0, 1}));
  const Tensor columns = there(tensor(std::vector<std::int64_t>{1, 0, 0, 1, 1}));
  index_put(ends, {rows, columns}, there(make({1, 2, 3, 4, 5}, {5}, DType::uint8)));
  EXPECT_TRUE(holds(ends(rows, columns).cpu(), {5}, {5, 2, 3, 4, 5}));
}

TEST_P(GpuIndexing, SelectsByMasks) {
  for (const Layout layout : {Layout::contiguous, Layout::transposed}) {
    const Tensor mask = drawn({5, 41, 37}, DType::boolean, layout);
    EXPECT_TRUE(matches([](In in) { return stack(nonzero(in[0])); }, {mask}));
    EXPECT_TRUE(matches([](In in) { return in[1](in[0]); }, {mask, drawn(mask.shape())}));
  }
  EXPECT_TRUE(fails_alike<ArgumentError>([](In in) { run("nonzero", CountAttributes{3}, in); },
                                         {drawn({5, 41, 37}, DType::boolean)}));
}

TEST_P(GpuIndexing, FindsTheTrueElementsOfALongMask) {
  // Past 2^22 elements, a group takes several tiles.
  EXPECT_TRUE(matches([](In in) { return nonzero(in[0])[0]; }, {indices({4'300'000}, 0, 99, DType::uint8) == 0}));
}

TEST_P(GpuIndexing, ReportsTheFirstBadIndexAndWritesNothing) {
  const Tensor x = drawn({50, 8});
  const Tensor good = indices({3000}, -50, 50);
  const Tensor bad = concat({good, indices({3000}, -900, 900)});
  EXPECT_TRUE(fails_alike<IndexError>([](In in) { take(in[0], in[1], 0); }, {x, bad}));
  EXPECT_TRUE(fails_alike<IndexError>([](In in) { take(in[0], in[1], 0); }, {x, bad.flip()}));
  EXPECT_TRUE(fails_alike<IndexError>([](In in) { take(in[0], in[1], 0); }, {x, good.astype(DType::uint64)}));
  EXPECT_TRUE(fails_alike<IndexError>([](In in) { take(in[0], in[1], 0); }, {drawn({0, 8}), good}));
  EXPECT_TRUE(fails_alike<IndexError>([](In in) { take(in[0], in[1], 0); }, {drawn({50, 0}), bad}));
  EXPECT_TRUE(fails_alike<IndexError>([](In in) { in[0](in[1], in[1]); }, {x, good}));
  EXPECT_TRUE(fails_alike<IndexError>([](In in) { index_add(in[0], in[1], 1); }, {x, bad}));

  const Tensor moved = there(x);
  index_put(moved, {there(bad)}, there(drawn({6000, 8})));
  index_put(moved, {there(good)}, 1);
  EXPECT_ERROR(IndexError, "is out of range for axis 0, of extent 50", moved.cpu());
  EXPECT_TRUE(agrees(moved.cpu(), x));
  index_put(moved, {there(good)}, 1);
  EXPECT_TRUE(agrees(moved.cpu(), ones({50, 8})));
}

TEST_P(GpuIndexing, ChecksRangesAsDoubles) {
  const auto check = [](double low, double high) {
    return [=](In in) { return run("check_range", CheckRangeAttributes{low, high}, in)[0]; };
  };
  const Tensor tenths = make({0.1, 0.7});
  EXPECT_TRUE(matches(check(0.1, 0.7), {tenths}));
  EXPECT_TRUE(fails_alike<ArgumentError>(check(0, 0.1), {tenths}));
  EXPECT_TRUE(fails_alike<ArgumentError>(check(0.7, 1), {tenths.flip()}));
  EXPECT_TRUE(fails_alike<ArgumentError>(check(-HUGE_VAL, HUGE_VAL), {make({1, NAN})}));
  EXPECT_TRUE(fails_alike<ArgumentError>(check(-2.999, 3), {drawn({100, 300}, DType::float32, Layout::transposed)}));

  const std::int64_t large = std::int64_t{1} << 60;
  const Tensor integers = tensor(std::vector<std::int64_t>{-2, large + 128, large + 129});
  EXPECT_TRUE(matches(check(-2.5, HUGE_VAL), {integers}));
  EXPECT_TRUE(fails_alike<ArgumentError>(check(-1.5, HUGE_VAL), {integers}));
  EXPECT_TRUE(fails_alike<ArgumentError>(check(-2, 0x1p60), {integers}));
  EXPECT_TRUE(fails_alike<ArgumentError>(check(1e30, 1e31), {integers}));
}

ON_EVERY_GPU(GpuIndexing);

}  // namespace
}  // namespace tenslet::testing
