#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <string>
#include <type_traits>

#include "tenslet/dtype.h"

namespace tenslet {

/// A plain number: a bool, an integer, a floating-point value or a complex one, held exactly. It has a kind but no
/// width, so it never widens a tensor of its own kind.
class Scalar {
 public:
  constexpr Scalar() = default;

  template <Element T>
  constexpr Scalar(T value) {
    if constexpr (std::is_integral_v<T>) {
      bits_ = static_cast<std::uint64_t>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
      const bool beyond_int64 = std::is_unsigned_v<T> && (bits_ >> 63U) != 0;
      dtype_ = beyond_int64 ? DType::uint64 : DType::int64;
      if (std::is_same_v<T, bool>) dtype_ = DType::boolean;
    } else if constexpr (detail::is_complex_type<T>) {
      bits_ = std::bit_cast<std::uint64_t>(static_cast<double>(value.real()));
      imaginary_bits_ = std::bit_cast<std::uint64_t>(static_cast<double>(value.imag()));
      dtype_ = DType::complex128;
    } else {
      bits_ = std::bit_cast<std::uint64_t>(static_cast<double>(value));
      dtype_ = DType::float64;
    }
  }

  /// The dtype that holds the value: boolean, int64, float64 or complex128, or uint64 for an integer past int64's
  /// range.
  constexpr DType dtype() const { return dtype_; }

  /// The value as a `T`, converted as `astype` does. Asking a complex value for a real number is a DTypeError.
  template <Element T>
  T as() const {
    T value;
    store(dtype_of<T>, &value);
    return value;
  }

  /// Writes the value to `destination` as one element of `dtype`, converted as `astype` does.
  void store(DType dtype, void* destination) const;

  /// Reads one element of `dtype`.
  static Scalar load(DType dtype, const void* source);

  /// True for the same kind and the same bits: NaN equals itself, and 1 differs from 1.0.
  friend constexpr bool operator==(const Scalar&, const Scalar&) = default;

 private:
  std::uint64_t bits_ = 0;
  std::uint64_t imaginary_bits_ = 0;
  DType dtype_ = DType::int64;
};

/// The shortest text that reads back as the same value.
std::string to_string(const Scalar& scalar);

}  // namespace tenslet
