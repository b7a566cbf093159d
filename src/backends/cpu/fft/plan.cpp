#include "backends/cpu/fft/plan.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>

#include "backends/cpu/fft/four_step.h"
#include "backends/cpu/fft/roots.h"

namespace tenslet::detail::fourier {
namespace {

/// Limits on a panel's length: past `longest_panel` it overflows the level-2 cache several times, and up to
/// `longest_cached_panel` it fits with ease.
constexpr std::int64_t longest_panel = 16384;
constexpr std::int64_t longest_cached_panel = 2048;
/// From this length on, contiguous lines are quicker one at a time: one fits the level-1 cache, and a panel does not.
constexpr std::int64_t long_row = 512;
/// A shorter line gains nothing from the four-step FFT, even if it is alone.
constexpr std::int64_t shortest_matrix = 48;

/// The radices of a length's passes, or none if it has a prime factor above `largest_radix`. The last pass has no
/// twiddle factors, so the highest power of two goes there. Only there does radix 16 fit in the registers.
std::optional<std::vector<std::int64_t>> radices_of(std::int64_t length) {
  std::vector<std::int64_t> radices;
  int twos = std::countr_zero(static_cast<std::uint64_t>(length));
  length >>= twos;
  for (std::int64_t prime = 3; prime <= largest_radix && length > 1; prime += 2) {
    for (; length % prime == 0; length /= prime) radices.push_back(prime);
  }
  if (length > 1) return std::nullopt;
  const bool ends_in_sixteen = twos >= 4 && twos % 3 == 1;
  if (ends_in_sixteen) twos -= 4;
  if (twos % 3 != 0) radices.push_back(twos % 3 == 1 ? 2 : 4);
  for (; twos >= 3; twos -= 3) radices.push_back(8);
  if (ends_in_sixteen) radices.push_back(16);
  return radices;
}

template <class T>
PanelPlan<T> plan_panel(std::int64_t length) {
  const UnitRoots roots(length);
  const std::vector<std::int64_t> radices = *radices_of(length);
  PanelPlan<T> plan{.length = length, .order = {0}};
  std::int64_t blocks = 1;
  for (const std::int64_t radix : radices) {
    Pass<T> pass{radix, length / blocks / radix};
    for (std::int64_t butterfly = 1; butterfly < pass.stride; ++butterfly) {
      for (std::int64_t leg = 1; leg < radix; ++leg) pass.twiddles.push_back(roots.at<T>(butterfly * leg * blocks));
    }
    for (std::int64_t leg = 0; radix % 2 == 1 && leg < radix; ++leg)
      pass.roots.push_back(roots.at<T>(leg * (length / radix)));
    // Extends the digit-reversal permutation: this pass's digit is the next higher one of the frequency, and the next
    // lower one of the row.
    for (std::int64_t leg = 1; leg < radix; ++leg) {
      for (std::size_t low = 0; low < static_cast<std::size_t>(blocks); ++low)
        plan.order.push_back(plan.order[low] + static_cast<std::uint32_t>(leg * pass.stride));
    }
    plan.passes.push_back(std::move(pass));
    blocks *= radix;
  }
  plan.order.push_back(static_cast<std::uint32_t>(length));
  return plan;
}

/// The points that the two steps transform for a matrix, counting idle lanes.
std::int64_t padded_points(std::int64_t rows, std::int64_t columns, std::int64_t lanes) {
  return rows * round_up(columns, lanes) + columns * round_up(rows, lanes);
}

/// Chooses the four-step FFT's row count, so that few lanes are idle and the matrix is nearly square, which keeps its
/// panels small.
std::int64_t matrix_rows(std::int64_t length, std::int64_t lanes) {
  const auto cost = [&](std::int64_t rows) {
    return padded_points(rows, length / rows, lanes) + lanes * (rows + length / rows);
  };
  std::int64_t best = 1;
  for (std::int64_t rows = 2; rows * rows <= length; ++rows) {
    if (length % rows == 0 && cost(rows) < cost(best)) best = rows;
  }
  return best;
}

template <class T>
FourStepPlan<T> plan_four_step(std::int64_t length, std::int64_t lanes) {
  const std::int64_t rows = matrix_rows(length, lanes);
  const std::int64_t columns = length / rows;
  const UnitRoots roots(length);
  FourStepPlan<T> plan{plan_panel<T>(rows), plan_panel<T>(columns), Table<T>(2 * lanes * rows)};
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t lane = 0; lane < std::min(lanes, columns); ++lane) {
      const std::complex<T> twiddle = roots.at<T>(row * lane);
      plan.lane_twiddles.data()[2 * row * lanes + lane] = twiddle.real();
      plan.lane_twiddles.data()[(2 * row + 1) * lanes + lane] = twiddle.imag();
    }
  }
  for (std::int64_t column = 0; column < columns; column += lanes) {
    for (std::int64_t row = 0; row < rows; ++row) plan.group_twiddles.push_back(roots.at<T>(row * column));
  }
  return plan;
}

/// The least length from `least` up that has no prime factor above 5, and makes a matrix with no idle lanes.
std::int64_t convenient_length(std::int64_t least, std::int64_t lanes) {
  std::int64_t best = std::numeric_limits<std::int64_t>::max();
  for (std::int64_t fives = lanes * lanes; fives < best; fives *= 5) {
    for (std::int64_t threes = fives; threes < best; threes *= 3) {
      std::int64_t length = threes;
      while (length < least) length *= 2;
      best = std::min(best, length);
    }
  }
  return best;
}

/// Since `2 j k = j^2 + k^2 - (k - j)^2`, a transform is a convolution with the conjugate of the chirp
/// `exp(-pi i j^2 / n)`, between two products with that chirp. It is shorter if either side is half a spectrum.
template <class T>
ChirpPlan<T> plan_chirp(const Problem& problem) {
  const std::int64_t n = problem.points();
  const std::int64_t length = convenient_length(problem.points_in() + problem.points_out() - 1, problem.lanes);
  ChirpPlan<T> plan{plan_four_step<T>(length, problem.lanes), Table<T>(2 * n), Table<T>(2 * length)};
  const UnitRoots roots(2 * n);
  std::vector<std::complex<double>> filter(static_cast<std::size_t>(length));
  for (std::int64_t j = 0, square = 0; j < n; square = (square + 2 * j + 1) % (2 * n), ++j) {
    const std::complex<double> chirp = roots.at<double>(problem.inverse ? 2 * n - square : square);
    plan.chirp.data()[2 * j] = static_cast<T>(chirp.real());
    plan.chirp.data()[2 * j + 1] = static_cast<T>(chirp.imag());
    if (j < problem.points_out()) filter[static_cast<std::size_t>(j)] = std::conj(chirp);
    if (j > 0 && j < problem.points_in()) filter[static_cast<std::size_t>(length - j)] = std::conj(chirp);
  }

  // The filter is transformed in doubles, so that it adds no error of its own to a transform of floats.
  const VectorKernels<double>& kernels = vector_kernels<double>();
  const FourStepPlan<double> exact = plan_four_step<double>(length, kernels.lanes);
  auto* const values = reinterpret_cast<double*>(filter.data());
  Lookahead none;
  FourStep<double>(exact, kernels, KernelContext(), true)
      .run(values, values, false, 1 / static_cast<double>(length), none);
  std::transform(values, values + 2 * length, plan.filter_spectrum.data(),
                 [](double value) { return static_cast<T>(value); });
  return plan;
}

template <class T>
Untangling<T> plan_untangling(const Problem& problem) {
  if (!problem.is_paired()) return {};
  const std::int64_t count = problem.points() / 2;
  const bool from_real = problem.kind == Kind::from_real;
  Untangling<T> untangling{problem.points(), from_real ? T{0.5} : T{1}, Table<T>(count), Table<T>(count)};
  const UnitRoots roots(problem.n);
  // The twiddle is the root times -i / 2 on the way from real values, and times i on the way back.
  const T factor = from_real ? T{-0.5} : T{1};
  for (std::int64_t k = 1; k <= count; ++k) {
    const std::complex<T> root = roots.at<T>(problem.inverse ? problem.n - k : k);
    untangling.real_twiddles.data()[k - 1] = -factor * root.imag();
    untangling.imag_twiddles.data()[k - 1] = factor * root.real();
  }
  return untangling;
}

bool suits_panels(const Problem& problem) {
  const std::int64_t points = problem.points();
  if (points > longest_panel) return false;
  if (problem.batch == Batch::few) return points < shortest_matrix;
  if (problem.batch == Batch::strided || points < long_row) return true;
  // The four-step FFT is kinder to the cache, but may leave lanes idle. Panels win if it leaves any idle or, once a
  // panel fills much of the level-2 cache, more than a quarter.
  const std::int64_t rows = matrix_rows(points, problem.lanes);
  const std::int64_t idle = padded_points(rows, points / rows, problem.lanes) - 2 * points;
  return points <= longest_cached_panel ? idle > 0 : 3 * idle > 2 * points;
}

template <class T>
std::size_t bytes_of(const std::vector<T>& values) {
  return values.capacity() * sizeof(T);
}

template <class T>
std::size_t bytes_of(const PanelPlan<T>& plan) {
  std::size_t bytes = bytes_of(plan.order);
  for (const Pass<T>& pass : plan.passes) bytes += bytes_of(pass.twiddles) + bytes_of(pass.roots);
  return bytes;
}

template <class T>
std::size_t bytes_of(const FourStepPlan<T>& plan) {
  return bytes_of(plan.first) + bytes_of(plan.second) + plan.lane_twiddles.bytes() + bytes_of(plan.group_twiddles);
}

template <class T>
std::size_t bytes_of(const ChirpPlan<T>& plan) {
  return bytes_of(plan.convolution) + plan.chirp.bytes() + plan.filter_spectrum.bytes();
}

}  // namespace

template <class T>
Plan<T> make_plan(const Problem& problem) {
  const std::int64_t points = problem.points();
  const auto with = [&](auto method) { return Plan<T>{problem, std::move(method), plan_untangling<T>(problem)}; };
  if (!radices_of(points)) return with(plan_chirp<T>(problem));
  return suits_panels(problem) ? with(plan_panel<T>(points)) : with(plan_four_step<T>(points, problem.lanes));
}

template <class T>
std::size_t table_bytes(const Plan<T>& plan) {
  return std::visit([](const auto& method) { return bytes_of(method); }, plan.method) +
         plan.untangling.real_twiddles.bytes() + plan.untangling.imag_twiddles.bytes();
}

template Plan<float> make_plan(const Problem&);
template Plan<double> make_plan(const Problem&);
template std::size_t table_bytes(const Plan<float>&);
template std::size_t table_bytes(const Plan<double>&);

}  // namespace tenslet::detail::fourier
