// Butterflies, and the passes of them that transform a panel.

#if defined(TENSLET_CPU_FFT_PASSES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_FFT_PASSES_INL_H
#undef TENSLET_CPU_FFT_PASSES_INL_H
#else
#define TENSLET_CPU_FFT_PASSES_INL_H
#endif

#include <numbers>
#include <span>

#include "backends/cpu/fft/points-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::fourier::HWY_NAMESPACE {

/// The passes that remain are run one block at a time once a block has shrunk to this, which fits the level-1 cache.
inline constexpr std::int64_t cached_block_bytes = 32768;

/// The rows (legs) that one butterfly reads and overwrites. Swapping `real` and `imag` gives the inverse transform.
template <class T, bool twiddled>
struct Legs {
  T* real;
  T* imag;
  std::int64_t stride;
  const std::complex<T>* twiddles;

  HWY_INLINE Points<T> get(std::int64_t leg) const {
    return {hn::Load(Tag<T>(), real + leg * stride), hn::Load(Tag<T>(), imag + leg * stride)};
  }

  HWY_INLINE void set(std::int64_t leg, Points<T> value) const {
    if (twiddled && leg != 0) value = times(value, broadcast(twiddles[leg - 1]));
    hn::Store(value.real, Tag<T>(), real + leg * stride);
    hn::Store(value.imag, Tag<T>(), imag + leg * stride);
  }
};

template <class T>
HWY_INLINE void transform_four(Points<T> (&x)[4]) {
  const Points<T> even_sum = add(x[0], x[2]);
  const Points<T> even_difference = subtract(x[0], x[2]);
  const Points<T> odd_sum = add(x[1], x[3]);
  const Points<T> odd_difference = subtract(x[1], x[3]);
  x[0] = add(even_sum, odd_sum);
  x[1] = subtract_turned(even_difference, odd_difference);
  x[2] = subtract(even_sum, odd_sum);
  x[3] = add_turned(even_difference, odd_difference);
}

template <class T, bool twiddled>
HWY_INLINE void butterfly_of_eight(const Legs<T, twiddled> legs) {
  Points<T> even[4] = {legs.get(0), legs.get(2), legs.get(4), legs.get(6)};
  Points<T> odd[4] = {legs.get(1), legs.get(3), legs.get(5), legs.get(7)};
  transform_four(even);
  transform_four(odd);
  // The odd eighth roots of unity are (1 - i) and -(1 + i), over the root of 2.
  constexpr T diagonal = std::numbers::sqrt2_v<T> / 2;
  const Points<T> first = subtract_turned(odd[1], odd[1]);
  const Points<T> third = add_turned(odd[3], odd[3]);
  legs.set(0, add(even[0], odd[0]));
  legs.set(4, subtract(even[0], odd[0]));
  legs.set(1, scale_add(diagonal, first, even[1]));
  legs.set(5, scale_add(-diagonal, first, even[1]));
  legs.set(2, subtract_turned(even[2], odd[2]));
  legs.set(6, add_turned(even[2], odd[2]));
  legs.set(3, scale_add(-diagonal, third, even[3]));
  legs.set(7, scale_add(diagonal, third, even[3]));
}

/// A radix-16 butterfly as 4 by 4: four radix-4 butterflies, twiddle factors, and four more.
template <class T, bool twiddled>
HWY_INLINE void butterfly_of_sixteen(const Legs<T, twiddled> legs) {
  constexpr T diagonal = std::numbers::sqrt2_v<T> / 2;
  constexpr auto cosine = static_cast<T>(0.92387953251128675613);
  constexpr auto sine = static_cast<T>(0.38268343236508977173);
  // The powers of exp(-2 pi i / 16), up to the ninth.
  constexpr std::complex<T> roots[10] = {{1, 0},  {cosine, -sine},  {diagonal, -diagonal},  {sine, -cosine},
                                         {0, -1}, {-sine, -cosine}, {-diagonal, -diagonal}, {-cosine, -sine},
                                         {-1, 0}, {-cosine, sine}};
  Points<T> x[4][4];
#pragma GCC unroll 4
  for (std::int64_t column = 0; column < 4; ++column) {
    Points<T> y[4] = {legs.get(column), legs.get(column + 4), legs.get(column + 8), legs.get(column + 12)};
    transform_four(y);
#pragma GCC unroll 4
    for (std::int64_t row = 0; row < 4; ++row) {
      const std::int64_t power = row * column;
      if (power == 4) y[row] = {y[row].imag, hn::Neg(y[row].real)};
      x[row][column] = power % 4 == 0 ? y[row] : times(y[row], broadcast(roots[power]));
    }
  }
#pragma GCC unroll 4
  for (std::int64_t row = 0; row < 4; ++row) {
    transform_four(x[row]);
#pragma GCC unroll 4
    for (std::int64_t column = 0; column < 4; ++column) legs.set(row + 4 * column, x[row][column]);
  }
}

/// A butterfly of any odd radix. Legs `k` and `radix - k` are multiplied by conjugate roots, so their sums need only
/// cosines and their differences only sines. `radix` is a constant once this is inlined, unless `most` is
/// `largest_radix`.
template <std::int64_t most, class T, bool twiddled>
HWY_INLINE void odd_butterfly(const Legs<T, twiddled> legs, std::int64_t radix, const std::complex<T>* roots) {
  Points<T> sums[most / 2];
  Points<T> differences[most / 2];
  const Points<T> first = legs.get(0);
  Points<T> total = first;
#pragma GCC unroll 3
  for (std::int64_t pair = 0; pair < radix / 2; ++pair) {
    const Points<T> low = legs.get(pair + 1);
    const Points<T> high = legs.get(radix - 1 - pair);
    sums[pair] = add(low, high);
    differences[pair] = subtract(low, high);
    total = add(total, sums[pair]);
  }
  legs.set(0, total);
#pragma GCC unroll 3
  for (std::int64_t leg = 1; leg <= radix / 2; ++leg) {
    const Vector<T> sine = hn::Set(Tag<T>(), roots[leg].imag());
    Points<T> even = scale_add(roots[leg].real(), sums[0], first);
    Points<T> odd{hn::Mul(sine, differences[0].real), hn::Mul(sine, differences[0].imag)};
    std::int64_t power = leg;
#pragma GCC unroll 2
    for (std::int64_t pair = 1; pair < radix / 2; ++pair) {
      power += power + leg < radix ? leg : leg - radix;
      even = scale_add(roots[power].real(), sums[pair], even);
      odd = scale_add(roots[power].imag(), differences[pair], odd);
    }
    legs.set(leg, add_turned(even, odd));
    legs.set(radix - leg, subtract_turned(even, odd));
  }
}

/// A `radix` of `largest_radix` stands for any odd one.
template <std::int64_t radix, class T, bool twiddled>
HWY_INLINE void butterfly(const Legs<T, twiddled> legs, std::int64_t count, const std::complex<T>* roots) {
  if constexpr (radix == 2) {
    const Points<T> x[2] = {legs.get(0), legs.get(1)};
    legs.set(0, add(x[0], x[1]));
    legs.set(1, subtract(x[0], x[1]));
  } else if constexpr (radix == 4) {
    Points<T> x[4] = {legs.get(0), legs.get(1), legs.get(2), legs.get(3)};
    transform_four(x);
#pragma GCC unroll 4
    for (std::int64_t leg = 0; leg < 4; ++leg) legs.set(leg, x[leg]);
  } else if constexpr (radix == 8) {
    butterfly_of_eight(legs);
  } else if constexpr (radix == 16) {
    butterfly_of_sixteen(legs);
  } else {
    odd_butterfly<radix>(legs, count, roots);
  }
}

template <std::int64_t radix, class T>
HWY_NOINLINE void run_pass(T* real, T* imag, std::int64_t rows, const Pass<T>& pass, Lookahead& ahead) {
  const std::int64_t count = radix == largest_radix ? pass.radix : radix;
  // A pass of 16 is always the last, so none of its butterflies has twiddles.
  const std::int64_t stride = (radix == 16 ? 1 : pass.stride) * row_size<T>;
  const std::complex<T>* const roots = pass.roots.data();
  constexpr std::int64_t pace = std::min<std::int64_t>(radix, 16);
  for (std::int64_t block = 0; block < rows * row_size<T>; block += count * stride) {
    look_ahead<pace>(ahead);
    butterfly<radix>(Legs<T, false>{real + block, imag + block, stride, nullptr}, count, roots);
    if (radix == 16) continue;
    const std::complex<T>* twiddles = pass.twiddles.data();
    for (std::int64_t row = block + row_size<T>; row < block + stride; row += row_size<T>, twiddles += count - 1) {
      look_ahead<pace>(ahead);
      butterfly<radix>(Legs<T, true>{real + row, imag + row, stride, twiddles}, count, roots);
    }
  }
}

template <class T>
auto pass_of_radix(std::int64_t radix) {
  switch (radix) {
    case 2: return run_pass<2, T>;
    case 3: return run_pass<3, T>;
    case 4: return run_pass<4, T>;
    case 5: return run_pass<5, T>;
    case 7: return run_pass<7, T>;
    case 8: return run_pass<8, T>;
    case 16: return run_pass<16, T>;
    default: return run_pass<largest_radix, T>;
  }
}

/// Transforms one block, depth first until its parts fit the cache.
template <class T>
void run_passes(T* real, T* imag, std::int64_t rows, std::span<const Pass<T>> passes, Lookahead& ahead) {
  for (const Pass<T>& pass : passes) {
    pass_of_radix<T>(pass.radix)(real, imag, rows, pass, ahead);
    if (rows * row_size<T> * std::int64_t{sizeof(T)} <= cached_block_bytes) continue;
    for (std::int64_t part = 0; part < rows * row_size<T>; part += pass.stride * row_size<T>)
      run_passes(real + part, imag + part, pass.stride, passes.subspan(1), ahead);
    return;
  }
}

template <class T>
void transform(T* panel, const PanelPlan<T>& plan, bool inverse, Lookahead& ahead) {
  run_passes<T>(panel + (inverse ? lanes<T> : 0), panel + (inverse ? 0 : lanes<T>), plan.length, plan.passes, ahead);
}

}  // namespace tenslet::detail::fourier::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
