// A vector loop over a row of any length, unrolled, with an overlapping last vector in place of a scalar tail.

#if defined(TENSLET_CPU_SPATIAL_GROUPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_SPATIAL_GROUPS_INL_H
#undef TENSLET_CPU_SPATIAL_GROUPS_INL_H
#else
#define TENSLET_CPU_SPATIAL_GROUPS_INL_H
#endif

#include <algorithm>
#include <cstdint>

#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::spatial::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using detail::HWY_NAMESPACE::lanes_of;
using detail::HWY_NAMESPACE::prefetch;

/// Calls `Body::run<vectors>(d, first, arguments...)` for groups of vectors that cover `count` elements. The last
/// vector moves back to end at the edge, so an element may be computed twice. Only float32 is worth the code for groups
/// of several, which share the cost of finding their operands.
template <class Body, class D, class... Arguments>
HWY_INLINE void cover_row(D d, std::int64_t count, const Arguments&... arguments) {
  using T = hn::TFromD<D>;
  constexpr std::int64_t lanes = lanes_of<D>;
  if constexpr (lanes > 1) {
    using Narrower = hn::CappedTag<T, (sizeof(T) == 4 && lanes > 4 ? lanes / 2 : 1)>;
    if (count < lanes) return cover_row<Body>(Narrower(), count, arguments...);
  }
  std::int64_t first = 0;
  if constexpr (sizeof(T) == 4 && lanes == lanes_of<hn::ScalableTag<T>>) {
    for (; first + 4 * lanes <= count; first += 4 * lanes) Body::template run<4>(d, first, arguments...);
    if (first + 2 * lanes <= count) {
      Body::template run<2>(d, first, arguments...);
      first += 2 * lanes;
    }
  }
  for (; first < count; first += lanes) Body::template run<1>(d, std::min(first, count - lanes), arguments...);
}

/// Sets `to` to the weighted sum of some rows, none of which it overlaps.
struct WeightedSum {
  template <int vectors, class D, class T>
  static HWY_INLINE void run(D d, std::int64_t first, T* to, const T* const* rows, const T* weights, int count) {
    hn::Vec<D> sums[vectors];
    for (int vector = 0; vector < vectors; ++vector) sums[vector] = hn::Zero(d);
    for (int row = 0; row < count; ++row) {
      const hn::Vec<D> weight = hn::Set(d, weights[row]);
      for (int vector = 0; vector < vectors; ++vector)
        sums[vector] = hn::MulAdd(weight, hn::LoadU(d, rows[row] + first + vector * lanes_of<D>), sums[vector]);
    }
    for (int vector = 0; vector < vectors; ++vector) hn::StoreU(sums[vector], d, to + first + vector * lanes_of<D>);
  }
};

}  // namespace tenslet::detail::spatial::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
