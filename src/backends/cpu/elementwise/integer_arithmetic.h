#pragma once

#include <cstdint>
#include <type_traits>

// Integer arithmetic that is defined for every input, without branches, so that the compiler can vectorise it.

namespace tenslet::detail::functors {

/// Wide enough that C++ does not promote it to a signed int, whose overflow would be undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, std::uint32_t, T>;

template <class T>
constexpr T wrapping_negate(T x) {
  return static_cast<T>(Wrapping<std::make_unsigned_t<T>>{0} - static_cast<std::make_unsigned_t<T>>(x));
}

template <class T>
constexpr bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

/// C's quotient, with 0 for a divisor of 0, and wrapping for the one that overflows. There is no SIMD integer division,
/// but a float with enough bits truncates to the exact quotient.
template <class T>
constexpr T truncated_quotient(T a, T b) {
  using Exact = std::conditional_t<sizeof(T) <= 2, float, std::conditional_t<sizeof(T) == 4, double, T>>;
  const bool negates = is_negative(b) && b == static_cast<T>(-1);
  const T divisor = b == 0 || negates ? T{1} : b;
  const auto quotient = static_cast<T>(static_cast<Exact>(a) / static_cast<Exact>(divisor));
  const T signed_quotient = negates ? wrapping_negate(quotient) : quotient;
  return b == 0 ? T{0} : signed_quotient;
}

template <class T>
constexpr T truncated_remainder(T a, T b) {
  using Bits = Wrapping<std::make_unsigned_t<T>>;
  const auto remainder =
      static_cast<T>(static_cast<Bits>(a) - static_cast<Bits>(truncated_quotient(a, b)) * static_cast<Bits>(b));
  return b == 0 ? T{0} : remainder;
}

/// Whether a truncated remainder has the other sign than Python gives it.
template <class T>
constexpr bool is_past_floor(T remainder, T b) {
  return remainder != 0 && is_negative(remainder) != is_negative(b);
}

}  // namespace tenslet::detail::functors
