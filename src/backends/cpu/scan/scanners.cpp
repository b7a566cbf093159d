// Running sums and products, and softmax, over one panel.

#include <algorithm>
#include <cmath>

#include "backends/cpu/scan/scanner.h"
#include "backends/cpu/simd/config.h"
#include "base/complex_math.h"
#include "base/dtype_dispatch.h"
#include "base/tailoring.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/scan/scanners.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/reduce/fold-inl.h"
#include "backends/cpu/simd/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

template <class T>
const T* input_row(const ScanPanel& panel, std::int64_t row) {
  return reinterpret_cast<const T*>(panel.input) + row * panel.input_stride;
}

template <class T>
T* output_row(const ScanPanel& panel, std::int64_t row) {
  return reinterpret_cast<T*>(panel.output) + row * panel.output_stride;
}

/// Compensated summation: Knuth's two-sum finds each addition's rounding error, and `lost` adds them up.
struct CompensatedSum {
  double sum = 0;
  double lost = 0;

  HWY_INLINE double add(double x) {
    const double next = sum + x;
    const double taken = next - sum;
    const double error = (sum - (next - taken)) + (x - taken);
    // The error of a sum that is not finite is NaN.
    lost += error == error ? error : 0;
    sum = next;
    return sum + lost;
  }
};

/// The total of a running sum or product. Floats run in doubles and sums of doubles are compensated, so that a long one
/// does not drift.
template <class T, bool multiplies>
struct RunningTotal {
  using Wide = std::conditional_t<is_complex_type<T>, std::complex<double>, Widest<T>>;
  Wide total = multiplies ? 1 : 0;

  HWY_INLINE T advance(T x) {
    if constexpr (multiplies && is_complex_type<T>) {
      total = complex_product<double>(total, x);
    } else {
      total = multiplies ? total * Wide(x) : total + Wide(x);
    }
    return static_cast<T>(total);
  }
};

template <>
struct RunningTotal<double, false> {
  CompensatedSum total;
  HWY_INLINE double advance(double x) { return total.add(x); }
};

template <>
struct RunningTotal<std::complex<double>, false> {
  CompensatedSum real;
  CompensatedSum imag;
  HWY_INLINE std::complex<double> advance(std::complex<double> x) { return {real.add(x.real()), imag.add(x.imag())}; }
};

/// A running sum or product, one element of each line at a time.
template <class T, bool multiplies>
struct Running {
  using Total = RunningTotal<T, multiplies>;
  static_assert(sizeof(Total) <= scan_state_bytes);

  static void rows(const ScanPanel& panel) {
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      const T* const from = input_row<T>(panel, row);
      T* const to = output_row<T>(panel, row);
      Total& state = reinterpret_cast<Total*>(panel.state)[row];
      Total total = panel.starts ? Total() : state;
      for (std::int64_t index = 0, count = panel.columns; index < count; ++index)
        to[index] = total.advance(from[index]);
      state = total;
    }
  }

  static void columns(const ScanPanel& panel) {
    Total* HWY_RESTRICT const totals = reinterpret_cast<Total*>(panel.state);
    const std::int64_t count = panel.columns;
    if (panel.starts) std::fill_n(totals, count, Total());
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      const T* HWY_RESTRICT const from = input_row<T>(panel, row);
      T* HWY_RESTRICT const to = output_row<T>(panel, row);
      for (std::int64_t column = 0; column < count; ++column) to[column] = totals[column].advance(from[column]);
    }
  }

  static constexpr Scanner scanner{dtype_of<T>, rows, columns, true};
};

/// A running sum of real numbers, a vector of a row at a time.
template <class T>
struct RunningSum {
  using Sum = Widest<T>;
  using Total = RunningTotal<T, false>;
  using D = hn::ScalableTag<Sum>;
  static constexpr std::int64_t lanes = lanes_of<D>;

  /// The prefix sums of a vector's lanes, in log2(lanes) shifts and additions.
  template <std::int64_t distance = 1>
  static HWY_INLINE hn::Vec<D> prefix_sums(hn::Vec<D> x) {
    if constexpr (distance == lanes) {
      return x;
    } else {
      const D d;
      const hn::RebindToSigned<D> positions;
      const auto sources = hn::And(hn::Iota(positions, lanes - distance), hn::Set(positions, lanes - 1));
      const auto shifted = hn::TableLookupLanes(x, hn::IndicesFromVec(d, sources));
      return prefix_sums<2 * distance>(hn::Add(x, hn::IfThenZeroElse(hn::FirstN(d, distance), shifted)));
    }
  }

  static void rows(const ScanPanel& panel) {
    const D d;
    const auto last_lane = hn::IndicesFromVec(d, hn::Set(hn::RebindToSigned<D>(), lanes - 1));
    const std::int64_t count = panel.columns;
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      const T* const from = input_row<T>(panel, row);
      T* const to = output_row<T>(panel, row);
      Total& state = reinterpret_cast<Total*>(panel.state)[row];
      Total total = panel.starts ? Total() : state;
      std::int64_t index = 0;
      if constexpr (std::is_same_v<T, double>) {
        for (double carried = total.advance(0); index + lanes <= count; index += lanes) {
          const auto sums = prefix_sums(load_as(d, from + index));
          store_as(d, hn::Add(hn::Set(d, carried), sums), to + index);
          carried = total.advance(hn::GetLane(hn::TableLookupLanes(sums, last_lane)));
        }
      } else {
        auto carried = hn::Set(d, total.total);
        for (; index + lanes <= count; index += lanes) {
          const auto sums = prefix_sums(load_as(d, from + index));
          store_as(d, hn::Add(carried, sums), to + index);
          carried = hn::Add(carried, hn::TableLookupLanes(sums, last_lane));
        }
        total.total = hn::GetLane(carried);
      }
      for (; index < count; ++index) to[index] = total.advance(from[index]);
      state = total;
    }
  }

  static constexpr Scanner scanner{dtype_of<T>, rows, Running<T, false>::columns, true};
};

/// Three passes over lines that stay in cache: the maximum, the exponentials and their sum, and the scaling.
template <class T, bool logarithm>
struct Softmax {
  using D = hn::ScalableTag<T>;

  /// A plain maximum, which need not propagate NaN, since a NaN reaches the sum anyway.
  struct Greatest : ExtremumFold<T, true> {
    template <class V>
    static HWY_INLINE V combine(V a, V b) {
      return hn::Max(a, b);
    }
  };

  /// Returns the sum of `exp(from - shift)`, and stores the terms unless the logarithm is wanted.
  static HWY_INLINE T exponentiate(const T* from, T* to, std::int64_t count, T shift) {
    const D d;
    constexpr std::int64_t lanes = lanes_of<D>;
    auto sums = hn::Zero(d);
    std::int64_t index = 0;
    for (; index + lanes <= count; index += lanes) {
      const auto terms = exp_of_bounded(d, hn::Sub(hn::LoadU(d, from + index), hn::Set(d, shift)));
      if (!logarithm) hn::StoreU(terms, d, to + index);
      sums = hn::Add(sums, terms);
    }
    if (index < count) {
      T padded[lanes];
      std::fill_n(padded, lanes, Greatest::identity);
      std::copy(from + index, from + count, padded);
      const auto terms = exp_of_bounded(d, hn::Sub(hn::LoadU(d, padded), hn::Set(d, shift)));
      hn::StoreU(terms, d, padded);
      if (!logarithm) std::copy_n(padded, count - index, to + index);
      sums = hn::Add(sums, terms);
    }
    return sum_of_lanes(d, sums);
  }

  static void rows(const ScanPanel& panel) {
    // Sums of floats are kept this short, and added up as doubles.
    constexpr std::int64_t block = 1024;
    const std::int64_t count = panel.columns;
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      const T* HWY_RESTRICT const from = input_row<T>(panel, row);
      T* HWY_RESTRICT const to = output_row<T>(panel, row);
      const T greatest = fold_row<Greatest>(from, count);
      double total = 0;
      for (std::int64_t index = 0; index < count; index += block) {
        total += exponentiate(from + index, to + index, std::min(block, count - index), greatest);
      }
      const auto factor = static_cast<T>(logarithm ? std::log(total) : 1 / total);
      for (std::int64_t index = 0; index < count; ++index)
        to[index] = logarithm ? from[index] - greatest - factor : to[index] * factor;
    }
  }

  static void columns(const ScanPanel& panel) {
    const std::int64_t count = panel.columns;
    auto* HWY_RESTRICT const totals = reinterpret_cast<double*>(panel.state);
    T* HWY_RESTRICT const greatest = reinterpret_cast<T*>(totals + count);
    T* HWY_RESTRICT const factors = greatest + count;
    std::fill_n(totals, count, 0);
    std::fill_n(greatest, count, Greatest::identity);
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      const T* const from = input_row<T>(panel, row);
      for (std::int64_t column = 0; column < count; ++column)
        greatest[column] = std::max(greatest[column], from[column]);
    }
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      const T* const from = input_row<T>(panel, row);
      T* const terms = logarithm ? factors : output_row<T>(panel, row);
      for_each_vector(D(), 0, count, [&](auto d, std::int64_t column) HWY_ATTR {
        hn::StoreU(exp_of_bounded(d, hn::Sub(hn::LoadU(d, from + column), hn::LoadU(d, greatest + column))), d,
                   terms + column);
      });
      for (std::int64_t column = 0; column < count; ++column) totals[column] += terms[column];
    }
    for (std::int64_t column = 0; column < count; ++column) {
      factors[column] = logarithm ? std::log(static_cast<T>(totals[column])) : 1 / static_cast<T>(totals[column]);
    }
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      const T* HWY_RESTRICT const from = input_row<T>(panel, row);
      T* HWY_RESTRICT const to = output_row<T>(panel, row);
      for (std::int64_t column = 0; column < count; ++column) {
        to[column] = logarithm ? from[column] - greatest[column] - factors[column] : to[column] * factors[column];
      }
    }
  }

  static constexpr Scanner scanner{dtype_of<T>, rows, columns, false};
};

template <class T>
Scanner scanner_of(Scan scan) {
  if constexpr (std::is_floating_point_v<T>) {
    if (scan == Scan::softmax) return if_kept({"softmax", "cross_entropy"}, Softmax<T, false>::scanner);
    if (scan == Scan::log_softmax) return if_kept({"log_softmax", "cross_entropy"}, Softmax<T, true>::scanner);
  }
  if (scan == Scan::cumulative_prod) return if_kept({"cumulative_prod"}, Running<T, true>::scanner);
  return if_kept({"cumulative_sum"}, std::conditional_t<is_complex_type<T>, Running<T, false>, RunningSum<T>>::scanner);
}

}  // namespace

Scanner scanner_for(Scan scan, DType dtype) {
  if (keeps_complex && dtype == DType::complex128) return scanner_of<std::complex<double>>(scan);
  if (keeps_complex && dtype == DType::complex64) return scanner_of<std::complex<float>>(scan);
  if (is_floating(dtype))
    return keeps_float64 && dtype == DType::float64 ? scanner_of<double>(scan) : scanner_of<float>(scan);
  // Signed sums and products wrap to the same bits as unsigned ones.
  Scanner scanner = scanner_of<std::uint64_t>(scan);
  scanner.lane = dtype;
  return scanner;
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenslet::detail::Scanner tenslet::detail::find_scanner(Scan scan, DType dtype) {
  static constexpr auto finders = TENSLET_PER_TARGET(scanner_for);
  return finders[target_index()](scan, dtype);
}
#endif
