#pragma once

#include <array>
#include <bit>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <type_traits>

#include "tenslet/float16.h"

namespace tenslet {

/// The type of a tensor's elements. New dtypes are added at the end.
enum class DType : std::uint8_t {
  boolean,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};

/// Every dtype, in the order of the enumeration.
inline constexpr std::array all_dtypes{DType::boolean, DType::uint8,     DType::uint16,    DType::uint32,
                                       DType::uint64,  DType::int8,      DType::int16,     DType::int32,
                                       DType::int64,   DType::float16,   DType::bfloat16,  DType::float32,
                                       DType::float64, DType::complex64, DType::complex128};

namespace detail {
inline constexpr std::array<std::uint8_t, all_dtypes.size()> itemsizes{1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};

template <class T>
inline constexpr bool is_complex_type =
    std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;
}  // namespace detail

/// The size of one element in bytes.
constexpr std::int64_t itemsize(DType dtype) { return detail::itemsizes[static_cast<std::size_t>(dtype)]; }

/// The kinds of dtype. `boolean` is none of them, and a floating dtype is real.
constexpr bool is_unsigned_integer(DType dtype) { return dtype >= DType::uint8 && dtype <= DType::uint64; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= DType::int8 && dtype <= DType::int64; }
constexpr bool is_integer(DType dtype) { return is_unsigned_integer(dtype) || is_signed_integer(dtype); }
constexpr bool is_floating(DType dtype) { return dtype >= DType::float16 && dtype <= DType::float64; }
constexpr bool is_complex(DType dtype) { return dtype == DType::complex64 || dtype == DType::complex128; }
/// Floating or complex: the dtypes that carry gradients.
constexpr bool is_inexact(DType dtype) { return is_floating(dtype) || is_complex(dtype); }

/// The dtype's name as NumPy spells it: "bool", "uint8", ..., "complex128".
std::string_view to_string(DType dtype);
std::ostream& operator<<(std::ostream& stream, DType dtype);

/// The dtype in which two tensors combine. Within a kind it is the narrowest that holds both. Across kinds
/// (bool < integer < floating < complex) it is the dtype of the higher kind, but float64 with complex64 is complex128.
/// Throws DTypeError for uint64 with a signed integer.
DType promote_types(DType first, DType second);

/// Whether `from` promotes to `to` within its kind, or from floating to complex, so that every value is kept.
bool can_cast(DType from, DType to);

/// A C++ type that can be a tensor's element.
template <class T, class Plain = std::remove_cv_t<T>>
concept Element = (std::is_integral_v<Plain> && sizeof(Plain) <= 8) || std::is_same_v<Plain, float> ||
                  std::is_same_v<Plain, double> || std::is_same_v<Plain, Float16> || std::is_same_v<Plain, BFloat16> ||
                  detail::is_complex_type<Plain>;

/// The dtype whose elements are `T`.
template <Element T>
inline constexpr DType dtype_of = [] {
  using Plain = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<Plain, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_integral_v<Plain>) {
    const DType narrowest = std::is_signed_v<Plain> ? DType::int8 : DType::uint8;
    return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero(sizeof(Plain)));
  } else if constexpr (detail::is_complex_type<Plain>) {
    return sizeof(Plain) == 8 ? DType::complex64 : DType::complex128;
  } else if constexpr (sizeof(Plain) == 2) {
    return std::is_same_v<Plain, Float16> ? DType::float16 : DType::bfloat16;
  } else {
    return std::is_same_v<Plain, float> ? DType::float32 : DType::float64;
  }
}();

/// The limits of a floating dtype.
struct FloatInfo {
  int bits;
  /// The gap between 1 and the next number.
  double eps;
  double max;
  double min;
  double smallest_normal;
  DType dtype;
};

/// The limits of a floating dtype, or of the parts of a complex one. Throws DTypeError for any other.
FloatInfo finfo(DType dtype);

struct IntegerInfo {
  int bits;
  std::uint64_t max;
  std::int64_t min;
  DType dtype;
};

/// The range of an integer dtype. Throws DTypeError for any other.
IntegerInfo iinfo(DType dtype);

}  // namespace tenslet
