#pragma once

#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <type_traits>

// Complex arithmetic without branches or calls, so that the compiler can vectorise it. The operators of std::complex
// call the run-time library to recover infinities from NaN results. Like NumPy, these functions skip that.

namespace tenslet::detail {

/// `-x`, hidden from the optimiser. GCC's vectoriser turns alternating sums and differences of products into FMA
/// instructions even with contraction off, so an element's rounding would depend on its position in the row.
template <class T>
inline T flip_sign(T x) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  return std::bit_cast<T>(std::bit_cast<Bits>(x) ^ std::bit_cast<Bits>(T{-0.0}));
}

template <class T>
inline std::complex<T> complex_product(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() + a.imag() * flip_sign(b.imag()), a.real() * b.imag() + a.imag() * b.real()};
}

/// Smith's division, which never squares the divisor. Dividing by zero divides each part by zero.
template <class T>
inline std::complex<T> complex_quotient(std::complex<T> a, std::complex<T> b) {
  // If needed, both operands are multiplied by -i, so that the divisor's real part has the larger magnitude.
  const bool turns = std::abs(b.real()) < std::abs(b.imag());
  const T real = turns ? a.imag() : a.real();
  const T imag = turns ? -a.real() : a.imag();
  const T greater = turns ? b.imag() : b.real();
  const T lesser = turns ? -b.real() : b.imag();
  const T ratio = lesser / (lesser == 0 ? T{1} : greater);
  const T divisor = greater + lesser * ratio;
  return {(real + imag * ratio) / divisor, (imag + flip_sign(real) * ratio) / divisor};
}

/// The magnitude, without overflow. It is infinite if either part is, even beside a NaN.
template <class T>
inline T complex_magnitude(std::complex<T> z) {
  const double a = std::abs(z.real());
  const double b = std::abs(z.imag());
  // The squares of floats are always in range. Doubles that are too large or small are scaled by a power of two.
  const double greater = a > b ? a : b;
  const bool is_large = sizeof(T) == 8 && greater > 0x1p500;
  const bool is_small = sizeof(T) == 8 && greater < 0x1p-500;
  const double scale = is_large ? 0x1p-600 : is_small ? 0x1p600 : 1;
  const double unscale = is_large ? 0x1p600 : is_small ? 0x1p-600 : 1;
  const double magnitude = std::sqrt(a * scale * (a * scale) + b * scale * (b * scale)) * unscale;
  return static_cast<T>(((a == HUGE_VAL) | (b == HUGE_VAL)) ? HUGE_VAL : magnitude);
}

}  // namespace tenslet::detail
