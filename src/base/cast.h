#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/dtype_dispatch.h"

namespace tenslet::detail {

/// Narrows to float with round-to-odd, which avoids double rounding on the way to 16 bits: an inexact result gets its
/// last bit set, so the second rounding can never mistake it for a tie.
inline float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const double back = nearest;
  const bool overshot = value > 0 ? back > value : back < value;
  const bool inexact = back < value || back > value;
  const std::uint32_t toward_zero = std::bit_cast<std::uint32_t>(nearest) - static_cast<std::uint32_t>(overshot);
  return std::bit_cast<float>(toward_zero | static_cast<std::uint32_t>(inexact));
}

/// The same from a 64-bit integer to double: the low bits that a double may lose collapse into one sticky bit.
template <class Integer>
double round_to_odd_double(Integer value) {
  constexpr Integer low_bits = 0x7FF;
  constexpr Integer exact_limit = Integer{1} << 53U;
  const bool exact = value < exact_limit && (std::is_unsigned_v<Integer> || value > Integer{0} - exact_limit);
  if (exact || (value & low_bits) == 0) return static_cast<double>(value);
  return static_cast<double>((value & ~low_bits) | (low_bits + 1));
}

/// Whether `cast` is defined. It never silently drops an imaginary part.
constexpr bool is_convertible(DType from, DType to) {
  return !is_complex(from) || is_complex(to) || to == DType::boolean;
}

/// The one definition of `astype`: floats round to nearest, integers wrap, and floats saturate into integers, with NaN
/// as 0. No input is undefined behaviour. A complex number converts to bool, and to no other real type.
template <class To, class From>
inline To cast(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (is_complex_type<From>) {
    if constexpr (std::is_same_v<To, bool>) {
      return value.real() != 0 || value.imag() != 0;
    } else {
      return {cast<typename To::value_type>(value.real()), cast<typename To::value_type>(value.imag())};
    }
  } else if constexpr (is_complex_type<To>) {
    return {cast<typename To::value_type>(value), 0};
  } else if constexpr (is_half<From>) {
    return cast<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (is_half<To>) {
    if constexpr (std::is_same_v<From, float> || sizeof(From) <= 2) {
      return To(static_cast<float>(value));
    } else if constexpr (std::is_integral_v<From> && sizeof(From) == 8) {
      return To(round_to_odd(round_to_odd_double(value)));
    } else {
      return To(round_to_odd(static_cast<double>(value)));
    }
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    // Both bounds are zero or powers of two, so they are exact.
    constexpr auto lowest = static_cast<From>(Limits::min());
    constexpr From past_highest = From{2} * static_cast<From>(To{1} << (Limits::digits - 1));
    const From not_nan = value == value ? value : From{0};
    const From above_lowest = not_nan > lowest ? not_nan : lowest;
    const auto converted = static_cast<To>(above_lowest < past_highest ? above_lowest : From{0});
    return value >= past_highest ? Limits::max() : converted;
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
  }
}

/// Reads one element. Borrowed memory may hold bools that are neither 0 nor 1, so those are read as bytes.
template <class T>
inline T load_element(const void* source) {
  if constexpr (std::is_same_v<T, bool>) {
    return *static_cast<const std::uint8_t*>(source) != 0;
  } else {
    T value;
    std::memcpy(&value, source, sizeof(T));
    return value;
  }
}

}  // namespace tenslet::detail
