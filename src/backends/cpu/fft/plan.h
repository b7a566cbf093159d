#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "base/integer_math.h"

// How a transform of one length is done, and its tables. `T` is float or double.
//
// All arithmetic is on panels. A panel holds as many complex lines as a vector has lanes, with a row for each point: a
// vector of real parts, and then a vector of imaginary parts. So a butterfly never moves a value between lanes.

namespace tenslet::detail::fourier {

/// A butterfly of prime radix takes quadratic time. Past this, Bluestein's algorithm is quicker.
inline constexpr std::int64_t largest_radix = 127;

/// Zeroed values that start on a cache line.
template <class T>
class Table {
 public:
  explicit Table(std::int64_t size = 0) : lines_(static_cast<std::size_t>(divide_up(size, line_size))) {}

  T* data() { return reinterpret_cast<T*>(lines_.data()); }
  const T* data() const { return reinterpret_cast<const T*>(lines_.data()); }
  std::size_t bytes() const { return lines_.size() * sizeof(CacheLine); }

 private:
  static constexpr std::int64_t line_size = 64 / sizeof(T);

  struct alignas(64) CacheLine {
    T values[line_size];
  };

  std::vector<CacheLine> lines_;
};

/// One step of decimation in frequency. It turns each block of `radix * stride` rows into `radix` blocks of `stride`.
template <class T>
struct Pass {
  std::int64_t radix;
  std::int64_t stride;
  /// `radix - 1` factors for each butterfly of a block but the first.
  std::vector<std::complex<T>> twiddles = {};
  /// The roots of unity of an odd radix.
  std::vector<std::complex<T>> roots = {};
};

/// Mixed-radix Cooley-Tukey on a panel, in place. It leaves the rows in digit-reversed order.
template <class T>
struct PanelPlan {
  std::int64_t length;
  std::vector<Pass<T>> passes = {};
  /// The digit-reversal permutation: the row that each frequency ends in. One more entry names the row for a real
  /// transform's Nyquist term.
  std::vector<std::uint32_t> order = {};
};

/// The four-step FFT of one line, seen as a matrix: transform the columns, multiply by twiddle factors, transpose, and
/// transform the columns again.
template <class T>
struct FourStepPlan {
  PanelPlan<T> first;
  PanelPlan<T> second;
  /// A twiddle factor is the product of an entry of each of these tables: one for the column's lane, and one for its
  /// group of `lanes` columns. A table of the products would be as large as the line.
  Table<T> lane_twiddles;
  std::vector<std::complex<T>> group_twiddles = {};

  std::int64_t length() const { return first.length * second.length; }
};

/// Bluestein's algorithm (chirp-z): a transform of any length as a convolution, of a longer length with small factors.
template <class T>
struct ChirpPlan {
  FourStepPlan<T> convolution;
  /// Complex values, as pairs.
  Table<T> chirp;
  Table<T> filter_spectrum;
};

enum class Kind : std::uint8_t { complex, from_real, to_real };

/// How the lines lie, as far as the choice of a method goes.
enum class Batch : std::uint8_t {
  /// They would leave most of a panel's lanes idle.
  few,
  /// Each is contiguous.
  rows,
  strided,
};

/// All that a plan depends on.
struct Problem {
  std::int64_t n;
  Kind kind;
  bool inverse;
  Batch batch;
  std::int64_t lanes;

  /// An even number of real values is transformed as half as many complex ones, and untangled.
  bool is_paired() const { return kind != Kind::complex && n % 2 == 0; }
  /// The length of the complex transform.
  std::int64_t points() const { return is_paired() ? n / 2 : n; }
  std::int64_t input_length() const { return kind == Kind::to_real ? n / 2 + 1 : n; }
  std::int64_t output_length() const { return kind == Kind::from_real ? n / 2 + 1 : n; }

  /// The points that go into the complex transform before the rest are zero, and those of its result that are used.
  std::int64_t points_in() const { return is_paired() ? points() : input_length(); }
  std::int64_t points_out() const { return is_paired() ? points() : output_length(); }

  friend bool operator==(const Problem&, const Problem&) = default;
};

/// The pass that makes a real FFT of a complex one of half the length. It converts, either way, between the spectrum of
/// the real values taken in pairs as complex numbers, and the first half of their true spectrum. For `a` at `k`, from 1
/// to `points / 2`, and `b` at `points - k`, it gives `weight * (a + conj(b)) + twiddle[k - 1] * (a - conj(b))` at `k`,
/// and the conjugate of the difference of those terms at `points - k`.
template <class T>
struct Untangling {
  std::int64_t points = 0;
  T weight = 1;
  Table<T> real_twiddles{};
  Table<T> imag_twiddles{};
};

template <class T>
struct Plan {
  Problem problem;
  std::variant<PanelPlan<T>, FourStepPlan<T>, ChirpPlan<T>> method;
  /// Empty unless the problem is paired.
  Untangling<T> untangling;
};

/// Makes a plan. The choice is by fixed rules and not by timing, so it is the same every time.
template <class T>
Plan<T> make_plan(const Problem& problem);

/// The memory that a plan's tables take.
template <class T>
std::size_t table_bytes(const Plan<T>& plan);

/// `make_plan`, through an LRU cache. Any thread may call it, also after a fork.
template <class T>
std::shared_ptr<const Plan<T>> find_plan(const Problem& problem);

}  // namespace tenslet::detail::fourier
