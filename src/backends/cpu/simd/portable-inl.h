// Whatever differs between Highway's releases, or between targets, in one place.

#if defined(TENSLET_CPU_SIMD_PORTABLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_SIMD_PORTABLE_INL_H
#undef TENSLET_CPU_SIMD_PORTABLE_INL_H
#else
#define TENSLET_CPU_SIMD_PORTABLE_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The lanes of a vector, as a constant: no target that Tenslet compiles for has scalable vectors.
template <class D>
inline constexpr auto lanes_of = static_cast<std::int64_t>(hn::MaxLanes(D()));

/// 32 vector registers, rather than 16.
inline constexpr bool has_many_registers = !HWY_ARCH_X86 || HWY_TARGET == HWY_AVX3;

/// Converts float16 in hardware. Highway 1.0.3's emulation gets infinities and NaN wrong, and does not round.
inline constexpr bool has_float16_conversion = HWY_ARCH_X86 && HWY_TARGET != HWY_SSE4;

/// The software prefetch distance of a loop that streams through memory. The hardware prefetcher stops at the end of
/// every page.
inline constexpr std::int64_t stream_lead_bytes = 2048;

/// On AMD's cores, prefetching slows a loop that does little but read, such as a sum, by a tenth or more.
HWY_INLINE bool prefetch_helps_bare_reads() {
#if HWY_ARCH_X86
  return !__builtin_cpu_is("amd");
#else
  return true;
#endif
}

/// Prefetches the cache line at `bytes` from `address`, which need not be valid memory. A locality of 3 fetches into
/// the level-1 cache, and 2 into level 2.
template <int locality = 3>
HWY_INLINE void prefetch(const void* address, std::int64_t bytes) {
  // It goes through an integer, since pointer arithmetic past the end of the array would be undefined.
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(address) + static_cast<std::uintptr_t>(bytes)), 0,
      locality);
}

/// `min(x, bound)` and `max(x, bound)`, but NaN where `x` is. x86 returns its second operand for NaN anyway.
template <class V>
HWY_INLINE V at_most(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Min(bound, x) : hn::IfThenElse(hn::Gt(x, bound), bound, x);
}

template <class V>
HWY_INLINE V at_least(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Max(bound, x) : hn::IfThenElse(hn::Lt(x, bound), bound, x);
}

/// Adding this to a float leaves it rounded to an integer, which sits in the low bits with the exponent's bias added.
template <class T>
inline constexpr T rounding_shift =
    T{1.5} / std::numeric_limits<T>::epsilon() + (std::numeric_limits<T>::max_exponent - 1);

/// `2^n`, given `n + rounding_shift` for an `n` within the range of normal numbers.
template <class D, class V>
HWY_INLINE V power_of_two(D d, V shifted) {
  constexpr int mantissa_bits = std::numeric_limits<hn::TFromD<D>>::digits - 1;
  return hn::BitCast(d, hn::ShiftLeft<mantissa_bits>(hn::BitCast(hn::RebindToUnsigned<D>(), shifted)));
}

/// `x * 2^n`, for an integer `n` within twice the range of normal numbers.
template <class D, class V>
HWY_INLINE V scale(D d, V x, V n) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (std::is_same_v<V, hn::Vec512<float>>) return V{_mm512_scalef_ps(x.raw, n.raw)};
  if constexpr (std::is_same_v<V, hn::Vec512<double>>) return V{_mm512_scalef_pd(x.raw, n.raw)};
#endif
  const V shift = hn::Set(d, rounding_shift<hn::TFromD<D>>);
  const V half = hn::MulAdd(n, hn::Set(d, 0.5), shift);
  const V rest = hn::Add(hn::Sub(n, hn::Sub(half, shift)), shift);
  return hn::Mul(hn::Mul(x, power_of_two(d, half)), power_of_two(d, rest));
}

/// Loads as many elements as `d` has lanes, widening floats to doubles if `d` is of doubles.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_as(D d, const T* from) {
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    return hn::LoadU(d, from);
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), from));
  }
}

/// Stores a vector, converting between floats and doubles as needed.
template <class D, class T>
HWY_INLINE void store_as(D d, hn::Vec<D> value, T* to) {
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    hn::StoreU(value, d, to);
  } else if constexpr (sizeof(T) < sizeof(hn::TFromD<D>)) {
    hn::StoreU(hn::DemoteTo(hn::Rebind<T, D>(), value), hn::Rebind<T, D>(), to);
  } else if constexpr (lanes_of<D> == 1) {
    *to = hn::GetLane(value);
  } else {
    const hn::Half<D> half;
    const hn::Rebind<T, decltype(half)> wide;
    hn::StoreU(hn::PromoteTo(wide, hn::LowerHalf(half, value)), wide, to);
    hn::StoreU(hn::PromoteTo(wide, hn::UpperHalf(half, value)), wide, to + lanes_of<D> / 2);
  }
}

/// `a * b + c` for floats, and for integers, which Highway 1.0.3's MulAdd does not take.
template <class V>
HWY_INLINE V multiply_add(V a, V b, V c) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    return hn::MulAdd(a, b, c);
  } else {
    return hn::Add(hn::Mul(a, b), c);
  }
}

/// Highway 1.0.3's Reverse does not take bytes.
template <class D>
HWY_INLINE hn::Vec<D> reverse_lanes(D d, hn::Vec<D> value) {
  if constexpr (sizeof(hn::TFromD<D>) == 1) {
    const hn::Repartition<std::uint16_t, D> pairs;
    const auto reversed = hn::Reverse(pairs, hn::BitCast(pairs, value));
    return hn::BitCast(d, hn::Or(hn::ShiftLeft<8>(reversed), hn::ShiftRight<8>(reversed)));
  } else {
    return hn::Reverse(d, value);
  }
}

/// The sum of the lanes, by halving.
template <class D>
HWY_INLINE hn::TFromD<D> sum_of_lanes(D /*d*/, hn::Vec<D> value) {
  if constexpr (lanes_of<D> == 1) {
    return hn::GetLane(value);
  } else {
    const hn::Half<D> half;
    return sum_of_lanes(half, hn::Add(hn::LowerHalf(half, value), hn::UpperHalf(half, value)));
  }
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
