#include <algorithm>

#include "backends/cpu/generate/philox.h"
#include "support/checks.h"

namespace tenslet::testing {
namespace {

// The known answers that Philox's authors publish with Random123.
TEST(Philox, GivesThePublishedAnswers) {
  EXPECT_EQ(detail::philox(0, 0, 0), (detail::PhiloxBlock{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}));
  EXPECT_EQ(detail::philox(UINT64_MAX, UINT64_MAX, UINT64_MAX),
            (detail::PhiloxBlock{0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD}));
}

TEST(Random, DependsOnTheSeedAndTheDrawAlone) {
  const Settings settings;
  Generator generator(5);
  set_num_threads(1);
  const Tensor first = randn({100'000}, {.generator = &generator});
  Generator resumed(generator.seed(), generator.draws());
  const Tensor second = randn({100'000}, {.generator = &generator});
  EXPECT_LT(mean(first == second).item<double>(), 1e-3);

  set_num_threads(3);
  EXPECT_TRUE(agrees(randn({100'000}, {.generator = &resumed}), second));
  manual_seed(5);
  EXPECT_TRUE(agrees(randn({100'000}), first));
}

/// Kolmogorov and Smirnov's statistic, scaled so that it exceeds 1.95 once in a thousand samples.
double distance_from(const Tensor& sample, double (*distribution)(double)) {
  Values values = sample.to_vector<double>();
  std::ranges::sort(values);
  const auto count = static_cast<double>(values.size());
  double largest = 0;
  for (std::size_t index = 0; index < values.size(); ++index) {
    largest = std::max(largest, std::abs(distribution(values[index]) - (static_cast<double>(index) + 0.5) / count));
  }
  return largest * std::sqrt(count);
}

TEST(Random, HasTheRightDistributions) {
  manual_seed(1);
  for (const DType dtype : {DType::float32, DType::float64}) {
    EXPECT_LT(distance_from(random::uniform(-1, 3, {50'000}, {dtype}), [](double x) { return (x + 1) / 4; }), 1.95);
    EXPECT_LT(distance_from(random::normal(2, 3, {50'000}, {dtype}),
                            [](double x) { return std::erfc((2 - x) / 3 / std::sqrt(2)) / 2; }),
              1.95);
  }
  EXPECT_LT(distance_from(random::integers(INT64_MIN, INT64_MAX, {50'000}), [](double x) { return x / 0x1p64 + 0.5; }),
            1.95);
}

TEST(Random, StaysInsideItsRange) {
  manual_seed(2);
  for (const DType dtype : floating_dtypes) {
    const Tensor sample = random::uniform(0.1, 1, {100'000}, {dtype});
    EXPECT_GE(min(sample).item<double>(), 0.1);
    EXPECT_LT(max(sample).item<double>(), 1);
  }
  const Tensor bytes = random::integers(-128, 128, {10'000}, {DType::int8});
  EXPECT_TRUE(holds(stack({min(bytes), max(bytes)}), {2}, {-128, 127}));
}

TEST(Random, PermutesEvenly) {
  manual_seed(3);
  Tensor counts = zeros({4, 4});
  for (int time = 0; time < 4000; ++time) counts += random::permutation(4).unsqueeze(1) == arange(4);
  EXPECT_TRUE(holds(sum(counts, 0), {4}, Values(4, 4000)));
  // Each count has a standard deviation of 27.
  EXPECT_LT(max(abs(counts - 1000)).item<int>(), 110);
}

}  // namespace
}  // namespace tenslet::testing
