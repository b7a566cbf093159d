#include <tenslet/fft.h>
#include <tenslet/fft_attributes.h>

#include <complex>
#include <numbers>
#include <thread>

#include "backends/cpu/fft/plan.h"
#include "support/checks.h"
#include "support/layouts.h"

namespace tenslet::testing {
namespace {

using Complex = std::complex<double>;
using Transform = Tensor (*)(const Tensor&, const fft::AxisOptions&);

constexpr std::array<Transform, 6> transforms{fft::fft, fft::ifft, fft::rfft, fft::ihfft, fft::irfft, fft::hfft};

/// The largest error allowed for each transform, relative to the root mean square of the result, in units of the
/// dtype's epsilon.
constexpr double tolerance = 12;

DType input_dtype(Transform transform, DType real) {
  if (transform == fft::rfft || transform == fft::ihfft) return real;
  return real == DType::float64 ? DType::complex128 : DType::complex64;
}

AssertionResult is_close(const Tensor& actual, const Tensor& expected, DType real, int transform_count = 1) {
  if (actual.shape() != expected.shape()) return AssertionFailure() << "got shape " << actual.shape();
  const std::vector<Complex> got = actual.to_vector<Complex>();
  const std::vector<Complex> wanted = expected.to_vector<Complex>();
  double energy = 0;
  for (const Complex& value : wanted) energy += std::norm(value);
  const double bound =
      transform_count * tolerance * epsilon(real) * std::sqrt(energy / static_cast<double>(wanted.size()));
  for (std::size_t index = 0; index < got.size(); ++index) {
    if (!(std::norm(got[index] - wanted[index]) <= bound * bound))
      return AssertionFailure() << "element " << index << " is " << got[index] << ", expected " << wanted[index];
  }
  return AssertionSuccess();
}

bool same_bits(const Tensor& first, const Tensor& second) {
  const auto bytes = static_cast<std::size_t>(first.size() * itemsize(first.dtype()));
  return first.shape() == second.shape() &&
         std::memcmp(first.contiguous().data(), second.contiguous().data(), bytes) == 0;
}

class Fft : public ::testing::Test {
 protected:
  Fft() { fft::register_ops(); }

  Tensor noise(const Shape& shape, DType dtype) { return random_contiguous(shape, dtype, {}, random_); }

  /// Checks lines against the reference: alone, as rows, as columns and with gaps. The lines are multiples of one, by
  /// powers of two, so that the reference's quadratic time is spent once.
  void check_length(Transform transform, DType real, std::int64_t n, std::int64_t extent, std::int64_t count) {
    const Tensor line = noise({extent}, input_dtype(transform, real));
    const Tensor factors = tensor({1.0, -2.0, -1.0, 0.5, 2.0}).astype(real);
    const Tensor column = take(factors, arange(count) % 5).unsqueeze(1);
    const Tensor rows = (column * line).contiguous();
    const Tensor columns = rows.t().contiguous();
    const Tensor gapped = stack({rows, rows}, 2).select(2, 1);
    KernelRegistry::global().prefer("reference");
    const Tensor expected_line = transform(line, {.n = n});
    KernelRegistry::global().prefer("");
    const Tensor expected = column * expected_line;
    for (const std::string_view target : simd_targets()) {
      set_simd_target(target);
      SCOPED_TRACE(::testing::Message() << target << ", " << line.dtype() << ", " << extent << " to " << n);
      EXPECT_TRUE(is_close(transform(line, {.n = n}), expected_line, real)) << "alone";
      EXPECT_TRUE(is_close(transform(rows, {.n = n}), expected, real)) << "as rows";
      EXPECT_TRUE(is_close(transform(columns, {.n = n, .axis = 0}).t(), expected, real)) << "as columns";
      EXPECT_TRUE(is_close(transform(gapped, {.n = n}), expected, real)) << "with gaps";
    }
  }

  std::mt19937_64 random_{3};

 private:
  Settings settings_;
};

TEST_F(Fft, EveryShortLengthMatchesTheReference) {
  for (std::int64_t n = 1; n <= 66; ++n) {
    for (const Transform transform : transforms)
      check_length(transform, random_() % 2 == 0 ? DType::float32 : DType::float64, n, n, 17);
  }
}

TEST_F(Fft, EveryMethodMatchesTheReference) {
  // The largest radix; convolutions, of a prime and of twice one; a panel past the cache; matrices, whole and ragged.
  for (const std::int64_t n : {127, 131, 262, 600, 1024, 1155}) {
    for (const Transform transform : transforms) {
      check_length(transform, DType::float32, n, n, 17);
      check_length(transform, DType::float64, n, n / 3, 9);
    }
  }
}

TEST_F(Fft, LongLinesMatchTheDefinitionAtSomeFrequencies) {
  for (const std::int64_t n : {65536, 3 * 5 * 7 * 11 * 17 * 2, 20011}) {
    const Tensor line = noise({n}, DType::float64);
    const Values values = line.to_vector<double>();
    const Tensor spectrum = fft::rfft(line);
    const double bound = tolerance * epsilon(DType::float64) * vector_norm(line).item<double>();
    for (const std::int64_t k : {std::int64_t{0}, std::int64_t{1}, n / 7, n / 4, n / 2 - 1, n / 2}) {
      std::complex<long double> sum = 0;
      for (std::int64_t j = 0; j < n; ++j) {
        const long double angle = -2 * std::numbers::pi_v<long double> * (j * k % n) / n;
        sum += std::polar(1.0L, angle) * static_cast<long double>(values[static_cast<std::size_t>(j)]);
      }
      EXPECT_LE(std::abs(spectrum.select(0, k).item<Complex>() - Complex(sum)), bound) << k << " of " << n;
    }
    EXPECT_TRUE(is_close(fft::irfft(spectrum, {.n = n}), line, DType::float64, 2)) << n;
  }
}

TEST_F(Fft, BitsDoNotDependOnTheThreadCount) {
  for (const Shape& shape : {Shape{40000}, Shape{3, 32768}, Shape{16411}, Shape{200, 400}, Shape{40, 2048}}) {
    for (const Transform transform : {fft::ifft, fft::rfft, fft::irfft}) {
      const Tensor x = noise(shape, input_dtype(transform, DType::float32));
      set_num_threads(1);
      const Tensor alone = transform(x, {.n = shape.back()});
      for (const int threads : {2, 5}) {
        set_num_threads(threads);
        EXPECT_TRUE(same_bits(transform(x, {.n = shape.back()}), alone)) << shape << " on " << threads;
      }
    }
  }
}

TEST_F(Fft, ThreadsShareTheCacheWhileItEvicts) {
  const Tensor x = noise({256}, DType::float32);
  std::vector<Tensor> expected;
  for (std::int64_t n = 100; n < 200; ++n) expected.push_back(fft::rfft(x, {.n = n}));
  std::vector<std::jthread> threads;
  for (const std::size_t step : {1U, 3U, 7U}) {
    threads.emplace_back([&, step] {
      for (std::size_t turn = 0; turn < 200; ++turn) {
        const std::size_t index = turn * step % expected.size();
        EXPECT_TRUE(same_bits(fft::rfft(x, {.n = 100 + static_cast<std::int64_t>(index)}), expected[index]));
      }
    });
  }
}

TEST_F(Fft, TheCacheKeepsRecentPlansOnly) {
  using namespace detail::fourier;
  const auto plan = [](std::int64_t n) { return find_plan<float>({n, Kind::complex, false, Batch::rows, 4}); };
  const std::weak_ptr<const Plan<float>> used = plan(1);
  const std::weak_ptr<const Plan<float>> unused = plan(2);
  for (std::int64_t n = 3; n < 100; ++n) {
    plan(n);
    EXPECT_EQ(plan(1), used.lock());
  }
  EXPECT_TRUE(unused.expired());
}

TEST_F(Fft, NaNStaysInItsLine) {
  for (const std::int64_t n : {12, 15, 131, 2048}) {
    const Tensor clean = noise({20, n}, DType::float32);
    const Tensor x = clean.copy();
    x.index({0, 1}).assign(NAN);
    const Tensor spectrum = fft::rfft(x);
    EXPECT_TRUE(all(isnan(abs(spectrum.select(0, 0)))).item<bool>()) << n;
    EXPECT_TRUE(same_bits(spectrum.slice(0, 1), fft::rfft(clean).slice(0, 1))) << n;
  }
}

TEST_F(Fft, RefusesBadArguments) {
  const Tensor x = ones({2, 3});
  EXPECT_ERROR(ShapeError, "ifft: expected a length from 1 to", fft::ifft(x, {.n = 0}));
  EXPECT_ERROR(ShapeError, "rfft: expected a length", fft::rfft(x, {.n = INT64_MAX}));
  EXPECT_ERROR(ShapeError, "fft: expected a length", fft::fft(ones({0})));
  EXPECT_ERROR(ShapeError, "hfft: expected a length, or at least 2 elements", fft::hfft(ones({1})));
  EXPECT_ERROR(IndexError, "fft: ", fft::fft(ones({})));
  EXPECT_ERROR(IndexError, "fftn: ", fft::fftn(x, {.axes = {0, -2}}));
  EXPECT_ERROR(IndexError, "fft2: ", fft::fft2(ones({3})));
  EXPECT_ERROR(ShapeError, "ifftn: expected a length for each", fft::ifftn(x, {.s = {4, 4}, .axes = 0}));
  EXPECT_ERROR(ShapeError, "rfftn: expected at least one axis", fft::rfftn(ones({})));
  EXPECT_ERROR(DTypeError, "ihfft: expected a real tensor, got complex64", fft::ihfft(fft::fft(x)));
  EXPECT_ERROR(DTypeError, "fftfreq: expected a real floating dtype", fft::fftfreq(4, {.dtype = DType::int32}));
  EXPECT_ERROR(ArgumentError, "rfftfreq: expected a spacing", fft::rfftfreq(4, {.d = 0}));
  EXPECT_ERROR(ShapeError, "irfft: expected a length",
               apply(KernelRegistry::global().op("irfft"), FftAttributes{.n = -1}, {x}));
}

}  // namespace
}  // namespace tenslet::testing
