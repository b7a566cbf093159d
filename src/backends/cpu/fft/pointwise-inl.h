// The steps around a complex transform that make it a real one, or a convolution.

#if defined(TENSLET_CPU_FFT_POINTWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_FFT_POINTWISE_INL_H
#undef TENSLET_CPU_FFT_POINTWISE_INL_H
#else
#define TENSLET_CPU_FFT_POINTWISE_INL_H
#endif

#include "backends/cpu/fft/points-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::fourier::HWY_NAMESPACE {

template <class T>
HWY_INLINE void untangle(Points<T>& low, Points<T>& high, Points<T> twiddle, Vector<T> weight) {
  const Points<T> sum{hn::Add(low.real, high.real), hn::Sub(low.imag, high.imag)};
  const Points<T> rest = times<T>({hn::Sub(low.real, high.real), hn::Add(low.imag, high.imag)}, twiddle);
  low = {hn::MulAdd(weight, sum.real, rest.real), hn::MulAdd(weight, sum.imag, rest.imag)};
  high = {hn::MulSub(weight, sum.real, rest.real), hn::NegMulAdd(weight, sum.imag, rest.imag)};
}

template <class T>
void untangle_panel(T* panel, const std::uint32_t* order, const Untangling<T>& untangling, Lookahead& ahead) {
  const Vector<T> weight = hn::Set(Tag<T>(), untangling.weight);
  const T* const real_twiddles = untangling.real_twiddles.data();
  const T* const imag_twiddles = untangling.imag_twiddles.data();
  for (std::int64_t k = 1, mirror = untangling.points - 1; k <= mirror; ++k, --mirror) {
    look_ahead<2>(ahead);
    T* const low_row = panel + (order != nullptr ? order[k] : k) * row_size<T>;
    T* const high_row = panel + (order != nullptr ? order[mirror] : mirror) * row_size<T>;
    Points<T> low = load_row(low_row);
    Points<T> high = load_row(high_row);
    untangle(low, high, broadcast<T>({real_twiddles[k - 1], imag_twiddles[k - 1]}), weight);
    store_row(low, low_row);
    store_row(high, high_row);
  }
}

template <class T>
HWY_INLINE Points<T> reversed(Points<T> points) {
  return {hn::Reverse(Tag<T>(), points.real), hn::Reverse(Tag<T>(), points.imag)};
}

/// Untangles a vector of consecutive points, and the vector of their mirror images.
template <class T>
HWY_INLINE void untangle_runs(T* low_to, T* high_to, const T* low_from, const T* high_from, Points<T> twiddle,
                              Vector<T> weight) {
  Points<T> low = load_pairs(low_from);
  Points<T> high = reversed(load_pairs(high_from));
  untangle(low, high, twiddle, weight);
  store_pairs(low, low_to);
  store_pairs(reversed(high), high_to);
}

/// `begin` is a multiple of the lanes, and the tables end on a whole vector.
template <class T>
void untangle_line(T* to, const T* from, const Untangling<T>& untangling, std::int64_t begin, std::int64_t end,
                   Lookahead& ahead) {
  const Tag<T> d;
  const Vector<T> weight = hn::Set(d, untangling.weight);
  const T* const real_twiddles = untangling.real_twiddles.data();
  const T* const imag_twiddles = untangling.imag_twiddles.data();
  const std::int64_t points = untangling.points;
  for (; begin < end; begin += lanes<T>) {
    look_ahead<2>(ahead);
    const Points<T> twiddle{hn::Load(d, real_twiddles + begin), hn::Load(d, imag_twiddles + begin)};
    const std::int64_t count = std::min(lanes<T>, end - begin);
    const std::int64_t low = 2 * (begin + 1);
    const std::int64_t high = 2 * (points - begin - count);
    if (count == lanes<T>) {
      untangle_runs(to + low, to + high, from + low, from + high, twiddle, weight);
      continue;
    }
    T low_run[row_size<T>] = {};
    T high_run[row_size<T>] = {};
    T* const high_start = std::end(high_run) - 2 * count;
    std::copy_n(from + low, 2 * count, low_run);
    std::copy_n(from + high, 2 * count, high_start);
    untangle_runs(low_run, high_run, low_run, high_run, twiddle, weight);
    std::copy_n(low_run, 2 * count, to + low);
    std::copy_n(high_start, 2 * count, to + high);
  }
}

template <class T>
void multiply(T* to, const T* from, const T* factors, std::int64_t count) {
  std::int64_t start = 0;
  for (; start + row_size<T> <= 2 * count; start += row_size<T>)
    store_pairs(times(load_pairs(from + start), load_pairs(factors + start)), to + start);
  const std::int64_t rest = 2 * count - start;
  if (rest == 0) return;
  HWY_ALIGN T few[row_size<T>] = {};
  HWY_ALIGN T few_factors[row_size<T>] = {};
  copy_few(few, from + start, rest);
  copy_few(few_factors, factors + start, rest);
  store_pairs(times(load_pairs(few), load_pairs(few_factors)), few);
  copy_few(to + start, few, rest);
}

}  // namespace tenslet::detail::fourier::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
