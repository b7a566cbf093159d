// Vectors of complex values in split form: one vector of real parts, and one of imaginary parts.

#if defined(TENSLET_CPU_FFT_POINTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_FFT_POINTS_INL_H
#undef TENSLET_CPU_FFT_POINTS_INL_H
#else
#define TENSLET_CPU_FFT_POINTS_INL_H
#endif

#include <algorithm>
#include <complex>

#include "backends/cpu/fft/fft_simd.h"
#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::fourier::HWY_NAMESPACE {

using namespace detail::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
inline constexpr std::int64_t lanes = lanes_of<Tag<T>>;
/// The values in a row of a panel.
template <class T>
inline constexpr std::int64_t row_size = 2 * lanes<T>;

template <class T>
struct Points {
  // NOLINTNEXTLINE(modernize-use-equals-default): GCC compiles a defaulted constructor for no target.
  HWY_INLINE Points() {}
  HWY_INLINE Points(Vector<T> real_part, Vector<T> imag_part) : real(real_part), imag(imag_part) {}

  Vector<T> real;
  Vector<T> imag;
};

template <class T>
HWY_INLINE Points<T> add(Points<T> a, Points<T> b) {
  return {hn::Add(a.real, b.real), hn::Add(a.imag, b.imag)};
}

template <class T>
HWY_INLINE Points<T> subtract(Points<T> a, Points<T> b) {
  return {hn::Sub(a.real, b.real), hn::Sub(a.imag, b.imag)};
}

/// `a + i b`.
template <class T>
HWY_INLINE Points<T> add_turned(Points<T> a, Points<T> b) {
  return {hn::Sub(a.real, b.imag), hn::Add(a.imag, b.real)};
}

/// `a - i b`.
template <class T>
HWY_INLINE Points<T> subtract_turned(Points<T> a, Points<T> b) {
  return {hn::Add(a.real, b.imag), hn::Sub(a.imag, b.real)};
}

template <class T>
HWY_INLINE Points<T> times(Points<T> a, Points<T> b) {
  return {hn::NegMulAdd(a.imag, b.imag, hn::Mul(a.real, b.real)), hn::MulAdd(a.imag, b.real, hn::Mul(a.real, b.imag))};
}

/// `factor * a + b`.
template <class T>
HWY_INLINE Points<T> scale_add(T factor, Points<T> a, Points<T> b) {
  const Vector<T> factors = hn::Set(Tag<T>(), factor);
  return {hn::MulAdd(factors, a.real, b.real), hn::MulAdd(factors, a.imag, b.imag)};
}

template <class T>
HWY_INLINE Points<T> broadcast(const std::complex<T>& value) {
  return {hn::Set(Tag<T>(), value.real()), hn::Set(Tag<T>(), value.imag())};
}

template <class T>
HWY_INLINE Points<T> load_row(const T* row) {
  return {hn::Load(Tag<T>(), row), hn::Load(Tag<T>(), row + lanes<T>)};
}

template <class T>
HWY_INLINE void store_row(Points<T> points, T* row) {
  hn::Store(points.real, Tag<T>(), row);
  hn::Store(points.imag, Tag<T>(), row + lanes<T>);
}

/// Loads consecutive complex values.
template <class T>
HWY_INLINE Points<T> load_pairs(const T* from) {
  const Tag<T> d;
  const Vector<T> low = hn::LoadU(d, from);
  const Vector<T> high = hn::LoadU(d, from + lanes<T>);
  return {hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low)};
}

template <class T>
HWY_INLINE void store_pairs(Points<T> points, T* to) {
#if HWY_TARGET == HWY_AVX3
  // One shuffle for each vector, where Highway's interleaving takes three.
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
  if constexpr (std::is_same_v<T, float>) {
    _mm512_storeu_ps(to, _mm512_permutex2var_ps(points.real.raw, low, points.imag.raw));
    _mm512_storeu_ps(to + lanes<T>, _mm512_permutex2var_ps(points.real.raw, high, points.imag.raw));
    return;
  }
#endif
  hn::StoreInterleaved2(points.real, points.imag, Tag<T>(), to);
}

/// Copies fewer values than a row has, and touches no others.
template <class T>
HWY_INLINE void copy_few(T* to, const T* from, std::int64_t count) {
  hn::SafeCopyN(static_cast<std::size_t>(std::min(count, lanes<T>)), Tag<T>(), from, to);
  if (count > lanes<T>)
    hn::SafeCopyN(static_cast<std::size_t>(count - lanes<T>), Tag<T>(), from + lanes<T>, to + lanes<T>);
}

/// Prefetches a part of the next input and output, in proportion to the work on `rows` rows of a panel.
template <std::int64_t rows>
HWY_INLINE void look_ahead(Lookahead& ahead) {
  constexpr std::int64_t bytes = round_up(rows * lanes<float> * 2, 64);
  if (ahead.requested >= ahead.bytes) return;
#pragma GCC unroll 8
  for (std::int64_t offset = 0; offset < bytes; offset += 64) {
    prefetch<2>(ahead.input, ahead.requested + offset);
    prefetch<2>(ahead.output, ahead.requested + offset);
  }
  ahead.requested += bytes;
}

}  // namespace tenslet::detail::fourier::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
