// The error of each SIMD function in units in the last place, over its whole range, on every target. The true values
// come from the C library in a wider type. docs/accuracy.md has the figures that the full sweep prints:
//
//   TENSLET_ULP_STRIDE=1 test_cpu --gtest_filter='*Accuracy*'

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <numbers>
#include <random>

#include "support/checks.h"

namespace tenslet::testing {
namespace {

struct Subject {
  const char* name;
  Tensor (*function)(const Tensor&, const Tensor&);
  double (*wide)(double, double);
  long double (*wider)(long double, long double);
  double allowed_ulps;
  bool is_binary;
};

template <class T>
T logistic(T x) {
  return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x));
}

/// `x * gate`, with its limit where the gate has closed.
template <class T>
T times(T x, T gate) {
  return gate == 0 ? -T{0} : x * gate;
}

template <class T>
T gelu_by_tanh(T x) {
  const T scale = 2 * std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T>;
  return times(x, logistic(scale * (x + static_cast<T>(0.044715L) * x * x * x)));
}

template <class T>
T floored_remainder(T x, T y) {
  const T rest = std::fmod(x, y);
  return std::copysign(rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest, y);
}

#define SUBJECT(name, call, truth, ulps, binary)                                                         \
  Subject {                                                                                              \
    name, [](const Tensor& x, [[maybe_unused]] const Tensor& y) { return call; },                        \
        [](double x, [[maybe_unused]] double y) -> double { return truth; },                             \
        [](long double x, [[maybe_unused]] long double y) -> long double { return truth; }, ulps, binary \
  }
#define UNARY(name, truth, ulps) SUBJECT(#name, name(x), truth, ulps, false)
#define LIBRARY(name, ulps) UNARY(name, std::name(x), ulps)
#define BINARY(name, truth, ulps) SUBJECT(#name, name(x, y), truth, ulps, true)

const std::vector<Subject> subjects{
    LIBRARY(sqrt, 0.5001),
    UNARY(rsqrt, 1 / std::sqrt(x), 1.5),
    LIBRARY(exp, 1.5),
    LIBRARY(exp2, 1.5),
    LIBRARY(expm1, 2.5),
    LIBRARY(log, 1.5),
    LIBRARY(log2, 2.5),
    LIBRARY(log10, 2.5),
    LIBRARY(log1p, 3),
    LIBRARY(sin, 3),
    LIBRARY(cos, 3),
    LIBRARY(tan, 5),
    LIBRARY(asin, 3),
    LIBRARY(acos, 2),
    LIBRARY(atan, 3),
    LIBRARY(sinh, 3),
    LIBRARY(cosh, 2),
    LIBRARY(tanh, 3),
    LIBRARY(asinh, 3.5),
    LIBRARY(acosh, 3.5),
    LIBRARY(atanh, 3.5),
    LIBRARY(erf, 2),
    LIBRARY(erfc, 5),
    UNARY(sigmoid, logistic(x), 3),
    UNARY(silu, times(x, logistic(x)), 4),
    UNARY(softplus, x > 0 ? x + std::log1p(std::exp(-x)) : std::log1p(std::exp(x)), 4),
    UNARY(elu, x > 0 ? x : std::expm1(x), 2.5),
    UNARY(gelu, times(x, std::erfc(-x / std::numbers::sqrt2_v<decltype(x)>) / 2), 6),
    // In the far negative tail, exp magnifies the rounding of its argument, a cubic that reaches -100, or -750.
    SUBJECT("gelu_tanh", gelu(x, GeluApproximation::tanh), gelu_by_tanh(x), 2500, false),
    BINARY(pow, std::pow(x, y), 1),
    BINARY(hypot, std::hypot(x, y), 1.5),
    BINARY(atan2, std::atan2(x, y), 3.5),
    BINARY(fmod, std::fmod(x, y), 0),
    BINARY(remainder, floored_remainder(x, y), 0.5001),
};

/// Infinite if the result is of the wrong kind: NaN, infinite, or a zero of the other sign.
template <class T, class Wide>
double ulps_between(T actual, Wide truth) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(truth) || std::isnan(actual)) return std::isnan(truth) == std::isnan(actual) ? 0 : HUGE_VAL;
  if (std::isinf(actual) && actual == static_cast<T>(truth)) return 0;
  if (truth == 0 && actual == 0) return std::signbit(truth) == std::signbit(actual) ? 0 : HUGE_VAL;
  const int exponent = std::clamp(truth == 0 ? Limits::min_exponent - 1 : std::ilogb(truth), Limits::min_exponent - 1,
                                  Limits::max_exponent - 1);
  // An infinity counts as the value after the largest.
  const Wide result =
      std::isinf(actual) ? std::copysign(std::ldexp(Wide{1}, Limits::max_exponent), static_cast<Wide>(actual)) : actual;
  return static_cast<double>(std::ldexp(std::abs(result - truth), Limits::digits - 1 - exponent));
}

struct Worst {
  double ulps = 0;
  double x = 0;
  double y = 0;
};

template <class T, class Wide>
void measure(const Subject& subject, Wide (*truth)(Wide, Wide), const std::vector<T>& xs, const std::vector<T>& ys,
             Worst& worst) {
  const Shape shape{static_cast<std::int64_t>(xs.size())};
  std::vector<Wide> expected(xs.size());
  std::ranges::transform(xs, ys, expected.begin(), truth);
  std::vector<T> checked;
  for (const std::string_view target : simd_targets()) {
    set_simd_target(target);
    const std::vector<T> actual =
        subject.function(borrow(xs.data(), shape), borrow(ys.data(), shape)).template to_vector<T>();
    for (std::size_t index = 0; index < xs.size(); ++index) {
      if (!checked.empty() && Scalar(checked[index]) == Scalar(actual[index])) continue;
      const double ulps = ulps_between(actual[index], expected[index]);
      if (ulps > worst.ulps) worst = {ulps, xs[index], ys[index]};
    }
    checked = actual;
  }
}

/// Every pair of special values, the neighbours of the multiples of pi / 2, and the powers of 10.
template <class T>
void add_special_values(std::vector<T>& xs, std::vector<T>& ys) {
  using Limits = std::numeric_limits<T>;
  const std::array<T, 10> magnitudes{
      0, Limits::denorm_min(), Limits::min(), 0.5, 1, 2, 3, Limits::max(), Limits::infinity(), Limits::quiet_NaN()};
  for (std::size_t pair = 0; pair < 400; ++pair) {
    xs.push_back(pair % 20 < 10 ? magnitudes[pair % 10] : -magnitudes[pair % 10]);
    ys.push_back(pair / 20 < 10 ? magnitudes[pair / 20] : -magnitudes[pair / 20 - 10]);
  }
  for (int multiple = 1; multiple < 30000; ++multiple)
    xs.push_back(static_cast<T>(multiple * std::numbers::pi_v<long double> / 2));
  for (int power = -30; power <= 30; ++power) xs.push_back(static_cast<T>(std::pow(10.0L, power)));
  ys.resize(xs.size(), 2);
}

/// Half are random bit patterns, and half have the everyday magnitudes, from 2^-10 to 2^10.
template <class T, class Bits>
T random_value(std::mt19937_64& random) {
  const std::uint64_t bits = random();
  if (bits % 2 == 0) return std::bit_cast<T>(static_cast<Bits>(random()));
  return static_cast<T>(
      std::ldexp(std::uniform_real_distribution(-1.0, 1.0)(random), static_cast<int>(bits % 21) - 10));
}

/// Floats are swept, every `stride`-th bit pattern. Doubles and pairs are sampled.
template <class T, class Bits, class Wide>
Worst sweep(const Subject& subject, Wide (*truth)(Wide, Wide)) {
  const char* const setting = std::getenv("TENSLET_ULP_STRIDE");
  const std::uint64_t stride = setting != nullptr ? std::stoull(setting) : 16411;
  const bool swept = sizeof(T) == 4 && !subject.is_binary;
  const std::uint64_t step = swept ? stride : std::max<std::uint64_t>(stride, 512) * 2;

  std::mt19937_64 random(1);
  Worst worst;
  std::vector<T> xs;
  std::vector<T> ys;
  add_special_values(xs, ys);
  for (std::uint64_t pattern = 0; pattern <= UINT32_MAX; pattern += step) {
    xs.push_back(swept ? std::bit_cast<T>(static_cast<Bits>(pattern)) : random_value<T, Bits>(random));
    ys.push_back(subject.is_binary ? random_value<T, Bits>(random) : 0);
    // The C library treats a signalling NaN specially, in pow and hypot.
    for (T* value : {&xs.back(), &ys.back()})
      *value = std::isnan(*value) ? std::numeric_limits<T>::quiet_NaN() : *value;
    if (xs.size() == 1U << 16U || pattern + step > UINT32_MAX) {
      measure(subject, truth, xs, ys, worst);
      xs.clear();
      ys.clear();
    }
  }
  return worst;
}

class Accuracy : public ::testing::TestWithParam<std::size_t> {
 private:
  Settings settings_;
};

TEST_P(Accuracy, IsWithinItsBound) {
  const Subject& subject = subjects[GetParam()];
  const Worst single = sweep<float, std::uint32_t>(subject, subject.wide);
  const Worst twice = sweep<double, std::uint64_t>(subject, subject.wider);
  EXPECT_LE(single.ulps, subject.allowed_ulps) << "float32 at " << std::hexfloat << single.x << ", " << single.y;
  EXPECT_LE(twice.ulps, subject.allowed_ulps) << "float64 at " << std::hexfloat << twice.x << ", " << twice.y;
  if (std::getenv("TENSLET_ULP_STRIDE") != nullptr)
    std::printf("| `%s` | %.2f | %.2f |\n", subject.name, single.ulps, twice.ulps);
}

INSTANTIATE_TEST_SUITE_P(Functions, Accuracy, ::testing::Range<std::size_t>(0, subjects.size()),
                         [](const auto& row) { return std::string(subjects[row.param].name); });

TEST(Logarithms, AreExactAtPowersOfTheBase) {
  EXPECT_TRUE(agrees(log2(exp2(arange(-149.0, 128.0))), arange(-149.0, 128.0)));
  EXPECT_TRUE(holds(log10(make({1, 10, 1000, 1e9, 1e15}, {5}, DType::float64)), {5}, {0, 1, 3, 9, 15}));
}

}  // namespace
}  // namespace tenslet::testing
