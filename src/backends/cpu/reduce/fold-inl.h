// Reductions that combine elements two at a time: sums, products and extrema.

#if defined(TENSLET_CPU_REDUCE_FOLD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_REDUCE_FOLD_INL_H
#undef TENSLET_CPU_REDUCE_FOLD_INL_H
#else
#define TENSLET_CPU_REDUCE_FOLD_INL_H
#endif

#include <algorithm>
#include <limits>

#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

/// A fold reads elements of `T`, accumulates a tile in `Lane`, and keeps partial results as `Kept`.
template <class T, class L = T, class K = L>
struct FoldTypes {
  using Element = T;
  using Lane = L;
  using Kept = K;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const T* from) {
    return load_as(d, from);
  }
};

template <class T>
using Widest = std::conditional_t<std::is_floating_point_v<T>, double, T>;

/// Floats are summed as floats within a tile, across many lanes, and as doubles from tile to tile.
template <class T>
struct SumFold : FoldTypes<T, T, Widest<T>> {
  static constexpr T identity = 0;
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Add(a, b);
  }
};

/// In doubles, where the square of a float neither overflows nor underflows.
template <class T>
struct SquareSumFold : FoldTypes<T, double> {
  static constexpr double identity = 0;
  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const T* from) {
    const hn::Vec<D> x = load_as(d, from);
    return hn::Mul(x, x);
  }
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Add(a, b);
  }
};

template <class T>
struct ProductFold : FoldTypes<T, Widest<T>> {
  static constexpr Widest<T> identity = 1;
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Mul(a, b);
  }
};

/// The greatest or the least, or NaN if there is one.
template <class T, bool greatest>
struct ExtremumFold : FoldTypes<T> {
  using Limits = std::numeric_limits<T>;
  static constexpr T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T lowest = Limits::has_infinity ? static_cast<T>(-Limits::infinity()) : Limits::lowest();
  static constexpr T identity = greatest ? lowest : highest;

  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    if constexpr (std::is_floating_point_v<T>) {
      return hn::IfThenElse(hn::IsNaN(b), b, greatest ? at_least(a, b) : at_most(a, b));
    } else {
      return greatest ? hn::Max(a, b) : hn::Min(a, b);
    }
  }
};

/// The horizontal reduction of `value`. As it halves the vector, it also folds in a tail of `count` elements, which are
/// fewer than a vector.
template <class Fold, class D, class T>
HWY_INLINE hn::TFromD<D> fold_tail(D /*d*/, hn::Vec<D> value, const T* from, std::int64_t count) {
  if constexpr (lanes_of<D> == 1) {
    return hn::GetLane(value);
  } else {
    const hn::Half<D> half;
    constexpr std::int64_t lanes = lanes_of<D> / 2;
    auto folded = Fold::combine(hn::LowerHalf(half, value), hn::UpperHalf(half, value));
    const std::int64_t taken = count & lanes;
    if (taken != 0) folded = Fold::combine(folded, Fold::load(half, from));
    return fold_tail<Fold>(half, folded, from + taken, count - taken);
  }
}

template <class Fold, class T>
HWY_INLINE typename Fold::Lane fold_row(const T* from, std::int64_t count) {
  const hn::ScalableTag<typename Fold::Lane> d;
  constexpr std::int64_t lanes = lanes_of<decltype(d)>;
  auto value = hn::Set(d, Fold::identity);
  std::int64_t index = 0;
  if (count >= 4 * lanes) {
    const bool prefetches = prefetch_helps_bare_reads();
    // Four independent accumulators hide the latency of the combining instruction.
    decltype(value) chains[4] = {value, value, value, value};
    for (; index + 4 * lanes <= count; index += 4 * lanes) {
#pragma GCC unroll 4
      for (int chain = 0; chain < 4; ++chain) {
        if (prefetches && chain * lanes * std::int64_t{sizeof(T)} % 64 == 0)
          prefetch(from + index + chain * lanes, stream_lead_bytes);
        chains[chain] = Fold::combine(chains[chain], Fold::load(d, from + index + chain * lanes));
      }
    }
    value = Fold::combine(Fold::combine(chains[0], chains[1]), Fold::combine(chains[2], chains[3]));
  }
  for (; index + lanes <= count; index += lanes) value = Fold::combine(value, Fold::load(d, from + index));
  return fold_tail<Fold>(d, value, from + index, count - index);
}

/// Calls `body(d, column)` on vectors that cover the columns. The last may overlap the one before it.
template <class D, class Body>
HWY_INLINE void for_each_vector(D d, std::int64_t begin, std::int64_t columns, Body body) {
  constexpr std::int64_t lanes = lanes_of<D>;
  if (columns >= lanes) {
    for (std::int64_t column = begin; column < columns; column += lanes) body(d, std::min(column, columns - lanes));
  } else {
    for (std::int64_t column = begin; column < columns; ++column) body(hn::CappedTag<hn::TFromD<D>, 1>(), column);
  }
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
