// The reduction of one tile, for each kind of reduction and each lane type.

#include <cmath>
#include <numeric>

#include "backends/cpu/reduce/reducer.h"
#include "backends/cpu/simd/config.h"
#include "base/complex_math.h"
#include "base/dtype_dispatch.h"
#include "base/tailoring.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/reduce/reducers.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/reduce/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

template <class T>
T* array_of(std::byte* bytes) {
  return reinterpret_cast<T*>(bytes);
}

template <class Fold>
struct Folding {
  using T = typename Fold::Element;
  using Kept = typename Fold::Kept;

  /// At most this many elements are accumulated in the lane dtype, which bounds the rounding error of a sum of floats.
  static constexpr std::int64_t longest_run = 8192;

  static void rows(const ReduceTile& tile, Partials results) {
    const hn::CappedTag<Kept, 1> one;
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      const T* const from = static_cast<const T*>(tile.data) + row * tile.row_stride;
      auto total = hn::Set(one, Fold::identity);
      for (std::int64_t begin = 0; begin < tile.columns; begin += longest_run) {
        const Kept run = fold_row<Fold>(from + begin, std::min(longest_run, tile.columns - begin));
        total = Fold::combine(total, hn::Set(one, run));
      }
      array_of<Kept>(results.first)[row] = hn::GetLane(total);
    }
  }

  template <int vectors, class D>
  static HWY_INLINE void fold_down(D d, const ReduceTile& tile, std::int64_t column, Kept* results) {
    const T* const from = static_cast<const T*>(tile.data) + column;
    hn::Vec<D> values[vectors];
    for (auto& value : values) value = hn::Set(d, Fold::identity);
    for (std::int64_t row = 0; row < tile.rows; ++row) {
#pragma GCC unroll 4
      for (int vector = 0; vector < vectors; ++vector) {
        values[vector] =
            Fold::combine(values[vector], Fold::load(d, from + row * tile.row_stride + vector * lanes_of<D>));
      }
    }
#pragma GCC unroll 4
    for (int vector = 0; vector < vectors; ++vector)
      store_as(d, values[vector], results + column + vector * lanes_of<D>);
  }

  static void columns(const ReduceTile& given, Partials results) {
    const ReduceTile tile = given;
    const hn::ScalableTag<typename Fold::Lane> d;
    Kept* const kept = array_of<Kept>(results.first);
    std::int64_t column = 0;
    for (; column + 4 * lanes_of<decltype(d)> <= tile.columns; column += 4 * lanes_of<decltype(d)>)
      fold_down<4>(d, tile, column, kept);
    for_each_vector(d, column, tile.columns,
                    [&](auto tag, std::int64_t at) HWY_ATTR { fold_down<1>(tag, tile, at, kept); });
  }

  template <class D>
  static HWY_INLINE std::int64_t merge_vectors(D d, Kept* into, const Kept* from, std::int64_t index,
                                               std::int64_t count) {
    for (; index + lanes_of<D> <= count; index += lanes_of<D>) {
      hn::StoreU(Fold::combine(hn::LoadU(d, into + index), hn::LoadU(d, from + index)), d, into + index);
    }
    return index;
  }

  static void merge(Partials into, Partials from, std::int64_t count, std::int64_t /*seen*/, std::int64_t /*added*/) {
    const std::int64_t done =
        merge_vectors(hn::ScalableTag<Kept>(), array_of<Kept>(into.first), array_of<Kept>(from.first), 0, count);
    merge_vectors(hn::CappedTag<Kept, 1>(), array_of<Kept>(into.first), array_of<Kept>(from.first), done, count);
  }

  static constexpr Reducer reducer{dtype_of<T>, dtype_of<Kept>, rows, columns, merge, nullptr, true};
};

template <bool is_large>
struct ScaledSquareSumFold : SquareSumFold<double> {
  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const double* from) {
    const hn::Vec<D> x = hn::Mul(hn::LoadU(d, from), hn::Set(d, is_large ? 1 / norm_scale : norm_scale));
    return hn::Mul(x, x);
  }
};

/// A tile gives its mean and its sum of squared deviations, and tiles are merged by Chan's parallel formula. Within a
/// tile this is the shifted-data algorithm, in doubles: the shift (`pivot`) is the first element for float inputs, and
/// the tile's mean for doubles, which have no precision to spare.
template <class T>
struct Variance {
  template <class D, class V = hn::Vec<D>>
  static HWY_INLINE void accumulate(D d, const T* from, V pivot, V& sum, V& squares) {
    const V deviation = hn::Sub(load_as(d, from), pivot);
    sum = hn::Add(sum, deviation);
    squares = hn::MulAdd(deviation, deviation, squares);
  }

  template <class D, class V = hn::Vec<D>>
  static HWY_INLINE void store(D d, V pivot, V sum, V squares, std::int64_t count, Partials results,
                               std::int64_t index) {
    const V shift = hn::Mul(sum, hn::Set(d, 1 / static_cast<double>(count)));
    hn::StoreU(at_least(hn::NegMulAdd(shift, sum, squares), hn::Zero(d)), d, array_of<double>(results.first) + index);
    hn::StoreU(hn::Add(pivot, shift), d, array_of<double>(results.second) + index);
  }

  static void rows(const ReduceTile& tile, Partials results) {
    const hn::ScalableTag<double> d;
    const hn::CappedTag<double, 1> one;
    constexpr std::int64_t lanes = lanes_of<decltype(d)>;
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      const T* const from = static_cast<const T*>(tile.data) + row * tile.row_stride;
      const double pivot =
          sizeof(T) == 4 ? from[0] : fold_row<SumFold<T>>(from, tile.columns) / static_cast<double>(tile.columns);
      hn::Vec<decltype(d)> sums[2] = {hn::Zero(d), hn::Zero(d)};
      hn::Vec<decltype(d)> squares[2] = {hn::Zero(d), hn::Zero(d)};
      std::int64_t index = 0;
      for (; index + 2 * lanes <= tile.columns; index += 2 * lanes) {
        accumulate(d, from + index, hn::Set(d, pivot), sums[0], squares[0]);
        accumulate(d, from + index + lanes, hn::Set(d, pivot), sums[1], squares[1]);
      }
      auto sum = hn::Set(one, sum_of_lanes(d, hn::Add(sums[0], sums[1])));
      auto square = hn::Set(one, sum_of_lanes(d, hn::Add(squares[0], squares[1])));
      for (; index < tile.columns; ++index) accumulate(one, from + index, hn::Set(one, pivot), sum, square);
      store(one, hn::Set(one, pivot), sum, square, tile.columns, results, row);
    }
  }

  static void columns(const ReduceTile& given, Partials results) {
    const ReduceTile tile = given;
    for_each_vector(hn::ScalableTag<double>(), 0, tile.columns, [&](auto d, std::int64_t column) HWY_ATTR {
      const T* const from = static_cast<const T*>(tile.data) + column;
      auto pivot = load_as(d, from);
      if constexpr (sizeof(T) == 8) {
        for (std::int64_t row = 1; row < tile.rows; ++row)
          pivot = hn::Add(pivot, load_as(d, from + row * tile.row_stride));
        pivot = hn::Div(pivot, hn::Set(d, static_cast<double>(tile.rows)));
      }
      auto sum = hn::Zero(d);
      auto squares = hn::Zero(d);
      for (std::int64_t row = 0; row < tile.rows; ++row)
        accumulate(d, from + row * tile.row_stride, pivot, sum, squares);
      store(d, pivot, sum, squares, tile.rows, results, column);
    });
  }

  static void merge(Partials into, Partials from, std::int64_t count, std::int64_t seen, std::int64_t added) {
    const double share = static_cast<double>(added) / static_cast<double>(seen + added);
    const double weight = share * static_cast<double>(seen);
    double* HWY_RESTRICT const squares = array_of<double>(into.first);
    double* HWY_RESTRICT const means = array_of<double>(into.second);
    for (std::int64_t index = 0; index < count; ++index) {
      const double gap = array_of<double>(from.second)[index] - means[index];
      squares[index] += array_of<double>(from.first)[index] + gap * gap * weight;
      means[index] += gap * share;
    }
  }

  static constexpr Reducer reducer{dtype_of<T>, DType::float64, rows, columns, merge};
};

/// The position of the first NaN, or else of the first best element.
template <class T, bool greatest>
struct Position {
  template <class V>
  static HWY_INLINE auto improves(V candidate, V best) {
    if constexpr (std::is_floating_point_v<T>) {
      return hn::AndNot(greatest ? hn::Le(candidate, best) : hn::Ge(candidate, best), hn::Eq(best, best));
    } else {
      return greatest ? hn::Gt(candidate, best) : hn::Lt(candidate, best);
    }
  }

  /// Finding the best value first, and then its place in the row, which is now in cache, beats tracking indices.
  static void rows(const ReduceTile& tile, Partials results) {
    const hn::ScalableTag<T> d;
    constexpr std::int64_t lanes = lanes_of<decltype(d)>;
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      const T* const from = static_cast<const T*>(tile.data) + row * tile.row_stride;
      const T best = fold_row<ExtremumFold<T, greatest>>(from, tile.columns);
      std::int64_t index = 0;
      if (std::isnan(best)) {
        while (index + 1 < tile.columns && !std::isnan(from[index])) ++index;
      } else {
        while (index + lanes < tile.columns && hn::AllFalse(d, hn::Eq(hn::LoadU(d, from + index), hn::Set(d, best)))) {
          // Prefetch the next row, since the search itself reads only the cache.
          prefetch<2>(from + index, tile.row_stride * std::int64_t{sizeof(T)} + stream_lead_bytes);
          index += lanes;
        }
        while (index + 1 < tile.columns && from[index] != best) ++index;
      }
      array_of<std::int64_t>(results.first)[row] = tile.index + index * tile.index_step;
      array_of<T>(results.second)[row] = best;
    }
  }

  static void columns(const ReduceTile& given, Partials results) {
    const ReduceTile tile = given;
    for_each_vector(hn::ScalableTag<T>(), 0, tile.columns, [&](auto d, std::int64_t column) HWY_ATTR {
      const T* const from = static_cast<const T*>(tile.data) + column;
      auto best = hn::LoadU(d, from);
      // A tile has few enough rows for `T` to count them exactly.
      auto best_row = hn::Zero(d);
      auto this_row = hn::Zero(d);
      for (std::int64_t row = 1; row < tile.rows; ++row) {
        const auto candidate = hn::LoadU(d, from + row * tile.row_stride);
        const auto better = improves(candidate, best);
        this_row = hn::Add(this_row, hn::Set(d, 1));
        best = hn::IfThenElse(better, candidate, best);
        best_row = hn::IfThenElse(better, this_row, best_row);
      }
      hn::StoreU(best, d, array_of<T>(results.second) + column);
      T found[lanes_of<decltype(d)>];
      hn::StoreU(best_row, d, found);
      std::int64_t* const indices = array_of<std::int64_t>(results.first) + column;
      for (std::int64_t lane = 0; lane < lanes_of<decltype(d)>; ++lane) {
        indices[lane] = tile.index + static_cast<std::int32_t>(found[lane]) * tile.index_step;
      }
    });
  }

  /// Tiles arrive in memory order, so a tie goes to the lower index and not to the earlier tile.
  static void merge(Partials into, Partials from, std::int64_t count, std::int64_t /*seen*/, std::int64_t /*added*/) {
    std::int64_t* HWY_RESTRICT const indices = array_of<std::int64_t>(into.first);
    T* HWY_RESTRICT const values = array_of<T>(into.second);
    const std::int64_t* HWY_RESTRICT const new_indices = array_of<std::int64_t>(from.first);
    const T* HWY_RESTRICT const new_values = array_of<T>(from.second);
    const auto beats = [](T a, T b) HWY_ATTR {
      return static_cast<int>(greatest ? !(a <= b) : !(a >= b)) & static_cast<int>(!std::isnan(b));
    };
    for (std::int64_t index = 0; index < count; ++index) {
      const T old_value = values[index];
      const T new_value = new_values[index];
      const std::int64_t old_index = indices[index];
      const std::int64_t new_index = new_indices[index];
      const bool replaces =
          (beats(new_value, old_value) | (static_cast<int>(new_index < old_index) & ~beats(old_value, new_value))) != 0;
      values[index] = replaces ? new_value : old_value;
      indices[index] = replaces ? new_index : old_index;
    }
  }

  static constexpr Reducer reducer{dtype_of<T>, DType::int64, rows, columns, merge};
};

template <bool divides, bool takes_root>
void finish(Partials results, std::int64_t count, double divisor) {
  double* const values = array_of<double>(results.first);
  // The reciprocal is exact only for a power of two. Otherwise multiplying by it could round a mean that is exact.
  int exponent = 0;
  const bool is_power_of_two = std::frexp(divisor, &exponent) == 0.5;
  const double reciprocal = 1 / divisor;
  for (std::int64_t index = 0; index < count; ++index) {
    if constexpr (divides) values[index] = is_power_of_two ? values[index] * reciprocal : values[index] / divisor;
    if constexpr (takes_root) values[index] = std::sqrt(values[index]);
  }
}

/// Sums complex numbers of `T` as rows of twice as many real ones.
template <class T>
struct ComplexSum {
  using Parts = Folding<SumFold<T>>;

  static void rows(const ReduceTile& tile, Partials results) {
    const hn::ScalableTag<T> d;
    constexpr std::int64_t lanes = lanes_of<decltype(d)>;
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      const T* const from = static_cast<const T*>(tile.data) + 2 * row * tile.row_stride;
      hn::Vec<decltype(d)> chains[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
      std::int64_t index = 0;
      for (; index + 4 * lanes <= 2 * tile.columns; index += 4 * lanes) {
        for (int chain = 0; chain < 4; ++chain)
          chains[chain] = hn::Add(chains[chain], hn::LoadU(d, from + index + chain * lanes));
      }
      T sums[lanes];
      hn::StoreU(hn::Add(hn::Add(chains[0], chains[1]), hn::Add(chains[2], chains[3])), d, sums);
      std::complex<double> total;
      for (std::int64_t lane = 0; lane < lanes; lane += 2) total += std::complex<double>(sums[lane], sums[lane + 1]);
      for (; index < 2 * tile.columns; index += 2) total += std::complex<double>(from[index], from[index + 1]);
      array_of<std::complex<double>>(results.first)[row] = total;
    }
  }

  static void columns(const ReduceTile& tile, Partials results) {
    Parts::columns({tile.data, 2 * tile.row_stride, tile.rows, 2 * tile.columns, 0, 0}, results);
  }

  static void merge(Partials into, Partials from, std::int64_t count, std::int64_t seen, std::int64_t added) {
    Parts::merge(into, from, 2 * count, seen, added);
  }

  static void divide(Partials results, std::int64_t count, double divisor) {
    finish<true, false>(results, 2 * count, divisor);
  }

  static constexpr Reducer reducer{dtype_of<std::complex<T>>, DType::complex128, rows, columns, merge};
};

struct ComplexProduct {
  using T = std::complex<double>;

  static void rows(const ReduceTile& tile, Partials results) {
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      const T* const from = static_cast<const T*>(tile.data) + row * tile.row_stride;
      array_of<T>(results.first)[row] =
          std::accumulate(from + 1, from + tile.columns, from[0], complex_product<double>);
    }
  }

  static void multiply(T* into, const T* from, std::int64_t count) {
    for (std::int64_t index = 0; index < count; ++index) into[index] = complex_product(into[index], from[index]);
  }

  static void columns(const ReduceTile& tile, Partials results) {
    const T* const from = static_cast<const T*>(tile.data);
    std::copy_n(from, tile.columns, array_of<T>(results.first));
    for (std::int64_t row = 1; row < tile.rows; ++row)
      multiply(array_of<T>(results.first), from + row * tile.row_stride, tile.columns);
  }

  static void merge(Partials into, Partials from, std::int64_t count, std::int64_t /*seen*/, std::int64_t /*added*/) {
    multiply(array_of<T>(into.first), array_of<T>(from.first), count);
  }

  static constexpr Reducer reducer{DType::complex128, DType::complex128, rows, columns, merge};
};

template <class T>
using FloatingLane = std::conditional_t<std::is_same_v<Computed<T>, float>, float, double>;

template <class T>
using SummedLane = std::conditional_t<std::is_integral_v<T>, std::uint64_t, Computed<T>>;

template <class T>
using ComparedLane = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, Computed<T>>;

/// At least 32 bits, so that a lane can count rows.
template <class T>
using PositionLane = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, std::int32_t, Computed<T>>;

constexpr Reducer finished(Reducer reducer, void (*function)(Partials, std::int64_t, double)) {
  reducer.finish = function;
  return reducer;
}

/// Reads the tile as bools, of which any byte but 0 is true.
constexpr Reducer over_bools(Reducer reducer) {
  reducer.lane = DType::boolean;
  return reducer;
}

template <class T>
  requires(!is_complex_type<T>)
Reducer reducer_for(Reduction reduction) {
  switch (reduction) {
    case Reduction::sum: return if_kept({"sum"}, Folding<SumFold<SummedLane<T>>>::reducer);
    case Reduction::prod: return if_kept({"prod"}, Folding<ProductFold<SummedLane<T>>>::reducer);
    case Reduction::mean:
      return if_kept({"mean"}, finished(Folding<SumFold<FloatingLane<T>>>::reducer, finish<true, false>));
    case Reduction::var: return if_kept({"var"}, finished(Variance<FloatingLane<T>>::reducer, finish<true, false>));
    case Reduction::std: return if_kept({"std"}, finished(Variance<FloatingLane<T>>::reducer, finish<true, true>));
    case Reduction::norm:
      return if_kept({"vector_norm"}, finished(Folding<SquareSumFold<FloatingLane<T>>>::reducer, finish<false, true>));
    case Reduction::large_norm:
      return if_kept({"vector_norm"}, finished(Folding<ScaledSquareSumFold<true>>::reducer, finish<false, true>));
    case Reduction::small_norm:
      return if_kept({"vector_norm"}, finished(Folding<ScaledSquareSumFold<false>>::reducer, finish<false, true>));
    case Reduction::max: return if_kept({"max"}, Folding<ExtremumFold<ComparedLane<T>, true>>::reducer);
    case Reduction::min: return if_kept({"min"}, Folding<ExtremumFold<ComparedLane<T>, false>>::reducer);
    case Reduction::argmax: return if_kept({"argmax"}, Position<PositionLane<T>, true>::reducer);
    case Reduction::argmin: return if_kept({"argmin"}, Position<PositionLane<T>, false>::reducer);
    case Reduction::any: return if_kept({"any"}, over_bools(Folding<ExtremumFold<std::uint8_t, true>>::reducer));
    case Reduction::all: break;
  }
  return if_kept({"all"}, over_bools(Folding<ExtremumFold<std::uint8_t, false>>::reducer));
}

template <class T>
  requires is_complex_type<T>
Reducer reducer_for(Reduction reduction) {
  using Sum = ComplexSum<typename T::value_type>;
  switch (reduction) {
    case Reduction::sum: return Sum::reducer;
    case Reduction::mean: return finished(Sum::reducer, Sum::divide);
    case Reduction::prod: return ComplexProduct::reducer;
    default: return reducer_for<bool>(reduction);
  }
}

template <class... Types>
constexpr auto finders_for(std::tuple<Types...> /*types*/) {
  return std::array<Reducer (*)(Reduction), sizeof...(Types)>{
      (keeps_dtype(dtype_of<Types>) ? reducer_for<Types> : nullptr)...};
}

}  // namespace

constexpr auto reducer_finders = finders_for(ElementTypes());

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenslet::detail::Reducer tenslet::detail::find_reducer(Reduction reduction, DType dtype) {
  static constexpr auto finders = TENSLET_PER_TARGET(reducer_finders);
  return finders[target_index()][index_of(dtype)](reduction);
}
#endif
