// Reductions, scans and softmax on operands that are large enough for packs, teams and split lines. The expected values
// are the CPU's, in float64.

#include <tenslet/nn/losses.h>

#include "backends/gpu/gpus.h"

namespace tenslet::testing {
namespace {

namespace F = nn::functional;

struct Case {
  Shape shape;
  Axes axes;
};

using Reduction = std::function<Tensor(const Tensor&, const Axes&)>;

class GpuLines : public GpuTest {
 protected:
  Tensor drawn(const Shape& shape, const Domain& domain = {}, DType dtype = DType::float32) {
    return random_contiguous(shape, dtype, domain, random);
  }

  /// A floor of 0 asks for a small relative error, however small the result.
  AssertionResult matches(const std::function<Tensor(const Tensor&)>& function, const Tensor& x, double ulps,
                          double floor = 1) {
    const Tensor actual = function(there(x)).cpu();
    const Tensor expected = function(is_floating(x.dtype()) ? x.astype(DType::float64) : x).astype(actual.dtype());
    const double tolerance = is_inexact(actual.dtype()) ? ulps * epsilon(actual.dtype()) : 0;
    return agrees(actual, expected, tolerance, floor) << " for " << x.dtype() << x.shape() << x.strides();
  }

  void TearDown() override { EXPECT_EQ(new_fallbacks(), std::vector<std::string>()); }
};

/// Rows, columns, long lines and short ones, with packs and without.
const std::vector<Case> cases{{{150000}, {0}},     {{3000, 64}, {0}},    {{130, 768}, {1}}, {{3, 50001}, {1}},
                              {{9000, 3}, {1}},    {{30000, 3}, {0}},    {{5, 3000}, {0}},  {{9, 12, 100}, {0, 2}},
                              {{6, 300, 10}, {1}}, {{40, 7, 49}, {0, 2}}};

TEST_P(GpuLines, SumEveryLayout) {
  for (const auto& [shape, axes] : cases) {
    for (const Layout layout : all_layouts) {
      if (layout != Layout::contiguous && !tests_everything() && random() % 8 != 0) continue;
      const Tensor x = random_tensor(shape, DType::float32, layout, {0.5, 1.5}, random);
      EXPECT_TRUE(matches([&](const Tensor& t) { return sum(t, axes); }, x, 2)) << axes;
    }
  }
}

TEST_P(GpuLines, FoldEveryWay) {
  const std::vector<std::tuple<Reduction, Domain, double>> reductions{
      {[](const Tensor& x, const Axes& axes) { return var(x, axes, {.correction = 1}); }, {}, 8},
      {[](const Tensor& x, const Axes& axes) { return argmax(floor(x * 8), axes); }, {}, 0},
      {[](const Tensor& x, const Axes& axes) { return mean(x, axes, {.keepdims = true}); }, {}, 2},
      {[](const Tensor& x, const Axes& axes) { return prod(x, axes); }, {0.999, 1.001}, 1024},
      {[](const Tensor& x, const Axes& axes) { return vector_norm(x, axes); }, {}, 4},
      {[](const Tensor& x, const Axes& axes) { return min(x, axes); }, {}, 0},
      {[](const Tensor& x, const Axes& axes) { return argmin(x, axes); }, {.extremes = true}, 0},
      {[](const Tensor& x, const Axes& axes) { return any(x > 3 - 0x1p-10, axes); }, {}, 0}};
  for (std::size_t index = 0; index < reductions.size(); ++index) {
    const auto& [reduction, domain, ulps] = reductions[index];
    for (const Case& given : std::span(cases).first(tests_everything() ? cases.size() : index < 2 ? 2 : 1)) {
      const Tensor x = drawn(given.shape, domain);
      EXPECT_TRUE(matches([&](const Tensor& t) { return reduction(t, given.axes); }, x, ulps)) << index << given.axes;
    }
  }
}

TEST_P(GpuLines, TakeOtherDTypes) {
  for (const DType dtype : all_dtypes) {
    if (!gpu.supports(dtype) || (dtype != DType::bfloat16 && !tests_everything())) continue;
    for (const Case& given : std::span(cases).first(tests_everything() ? 3 : 1)) {
      const Tensor x = drawn(given.shape, {0, 0.5}, dtype);
      const double ulps = itemsize(dtype) == 2 ? 1 : 16;
      EXPECT_TRUE(matches([&](const Tensor& t) { return sum(t, given.axes); }, x, ulps));
      if (dtype == DType::float64 || dtype == DType::complex128) continue;
      EXPECT_TRUE(matches([&](const Tensor& t) { return cumulative_sum(t, given.axes[0]); }, x, ulps));
    }
  }
}

TEST_P(GpuLines, CountPositionsInRowMajorOrderWhateverTheStrides) {
  Tensor x = zeros({200, 100});
  x.select(0, 3).select(0, 90).assign(ones({}));
  x.select(0, 150).select(0, 7).assign(ones({}));
  EXPECT_EQ(argmax(there(x.t())).item<std::int64_t>(), 7 * 200 + 150);
}

TEST_P(GpuLines, KeepTheRangeAndPrecisionOfWiderArithmetic) {
  const auto deviation = [](const Tensor& x) { return tenslet::std(x); };
  const auto norm = [](const Tensor& x) { return vector_norm(x); };
  for (const double scale : {1e30, 1e-30}) {
    EXPECT_TRUE(matches(deviation, drawn({150000}) * scale, 4, 0));
    EXPECT_TRUE(matches(norm, drawn({150000}) * scale, 4, 0));
  }
  EXPECT_TRUE(matches(deviation, drawn({150000}) + 1e6, 4, 0));
  EXPECT_TRUE(matches([](const Tensor& x) { return cumulative_sum(x); }, drawn({150000}), 1));
  EXPECT_EQ(prod(arange(100).astype(DType::float32).to(device)).item<double>(), 0);
  EXPECT_TRUE(matches([](const Tensor& x) { return prod(x); }, make({1e30, 1e30, 1e-30, 1e-30}), 4));
  if (!gpu.supports(DType::float64)) return;
  EXPECT_EQ(var((arange(3) * 3 + 1'700'000'000).to(device)).item<double>(), 6);
}

TEST_P(GpuLines, SumMoreThan32BitsOfElements) {
  if (!tests_everything()) GTEST_SKIP() << "it takes seconds on a CPU; set TENSLET_TEST_ALL";
  const std::int64_t count = (std::int64_t{1} << 31) + 5;
  EXPECT_EQ(sum(ones({1}, DType::uint8, device).broadcast_to({count})).item<std::int64_t>(), count);
}

TEST_P(GpuLines, ScanRowsAndColumns) {
  const std::vector<Case> scanned{
      {{150000}, {0}}, {{3, 5001}, {1}}, {{200, 130}, {0}}, {{30000, 3}, {0}}, {{900, 12}, {1}}};
  for (const auto& [shape, axes] : scanned)
    EXPECT_TRUE(matches([&](const Tensor& x) { return cumulative_sum(x, axes[0]); }, drawn(shape), 1));
  EXPECT_TRUE(matches([](const Tensor& x) { return cumulative_prod(x); }, drawn({40000}, {0.99, 1.01}), 512));
}

TEST_P(GpuLines, LargeJobsWhoseBatchesJustFillALine) {
  const Tensor windows = drawn({70016}, {0.5, 1.5}).sliding_window(0, 16);
  EXPECT_TRUE(matches([](const Tensor& x) { return mean(x, 1); }, windows, 2));
  EXPECT_TRUE(matches([](const Tensor& x) { return argmax(x, 1); }, windows, 0));
  EXPECT_TRUE(matches([](const Tensor& x) { return sum(x, 1); }, drawn({350001, 3}, {0.5, 1.5}), 2));
  EXPECT_TRUE(matches([](const Tensor& x) { return cumulative_sum(x, 0); }, drawn({1024, 1027}), 1));
  const Tensor rows = drawn({16387, 256});
  EXPECT_TRUE(matches([](const Tensor& x) { return softmax(x); }, rows, 4));
  EXPECT_TRUE(matches([](const Tensor& x) { return var(x, 1); }, rows, 8));
}

TEST_P(GpuLines, SoftmaxHeldStreamedAndSplit) {
  const std::vector<Case> normalized{{{30, 768}, {1}},   {{3, 8000}, {1}}, {{2, 10001}, {1}},
                                     {{2, 100000}, {1}}, {{21, 500}, {0}}, {{3000, 40}, {0}}};
  for (const auto& [shape, axes] : normalized) {
    // Whole batches and parts of minus infinity must count for nothing.
    Tensor x = drawn(shape);
    x.slice(axes[0], 0, shape[axes[0]] / 2).assign(full({}, -HUGE_VAL, DType::float32));
    EXPECT_TRUE(matches([&](const Tensor& t) { return softmax(t, axes); }, x, 16, 0));
    if (!tests_everything()) continue;
    EXPECT_TRUE(matches([&](const Tensor& t) { return log_softmax(t, axes); }, x, 4));
  }
}

TEST_P(GpuLines, CrossEntropyAndItsGradient) {
  for (const Shape& shape : {Shape{20, 1000}, Shape{3, 60000}, Shape{300, 10001}}) {
    if (shape[0] > 20 && !tests_everything()) continue;
    const Tensor classes = arange(shape[0]) * 7919 % shape[1];
    const auto losses = [&](const Tensor& x) {
      return F::cross_entropy(x, classes.to(x.device()), {.ignore_index = 0, .reduction = nn::Reduction::none});
    };
    const auto gradient = [&](const Tensor& x) {
      const Tensor leaf = x.detach().set_requires_grad();
      return grad({sum(losses(leaf) * 3)}, {leaf})[0];
    };
    EXPECT_TRUE(matches(losses, drawn(shape), 4));
    EXPECT_TRUE(matches(gradient, drawn(shape), 16, 0));
  }
}

TEST_P(GpuLines, CrossEntropyReportsABadClass) {
  const auto loss = [&](std::int64_t classes, double target) {
    return F::cross_entropy(zeros({1, classes}).to(device), make({target}, {1}, DType::int64).to(device))
        .item<double>();
  };
  EXPECT_ERROR(IndexError, "cross_entropy: class 4 is out of range for 4 classes", loss(4, 4));
  EXPECT_ERROR(IndexError, "class -1 is out of range", loss(4, -1));
  EXPECT_ERROR(IndexError, "class 0 is out of range for 0 classes", loss(0, 0));
  EXPECT_NEAR(loss(4, 3), std::log(4), 1e-6);
}

ON_EVERY_GPU(GpuLines);

}  // namespace
}  // namespace tenslet::testing
