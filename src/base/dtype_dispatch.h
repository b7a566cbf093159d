#pragma once

#include <cstdint>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "tenslet/dtype.h"

namespace tenslet::detail {

inline constexpr std::size_t dtype_count = all_dtypes.size();

constexpr std::size_t index_of(DType dtype) { return static_cast<std::size_t>(dtype); }

template <class T>
inline constexpr bool is_half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// The type that arithmetic on `T` happens in.
template <class T>
using Computed = std::conditional_t<is_half<T>, float, T>;

constexpr bool is_half_dtype(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

/// The dtype that arithmetic on `dtype` happens in.
constexpr DType computed_dtype(DType dtype) { return is_half_dtype(dtype) ? DType::float32 : dtype; }

/// The dtype of a complex number's parts; any other dtype stays as it is.
constexpr DType real_dtype(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::complex64 ? DType::float32 : DType::float64;
}

/// The complex dtype that `dtype` promotes to.
constexpr DType complex_dtype(DType dtype) {
  return real_dtype(dtype) == DType::float64 ? DType::complex128 : DType::complex64;
}

/// The size of the widest element.
inline constexpr std::int64_t largest_itemsize = 16;

/// What an element's address must be a multiple of.
constexpr std::int64_t alignment_of(DType dtype) { return itemsize(real_dtype(dtype)); }

/// The result dtype of a function such as `exp` or `mean`.
constexpr DType floating_dtype(DType dtype) { return is_inexact(dtype) ? dtype : DType::float32; }

/// The result dtype of a sum or a product.
constexpr DType summed_dtype(DType dtype) {
  if (is_inexact(dtype)) return dtype;
  return is_unsigned_integer(dtype) ? DType::uint64 : DType::int64;
}

/// 0 for bool, 1 for integers, 2 for floats and 3 for complex numbers: the order of promotion across kinds.
constexpr int kind_of(DType dtype) {
  return is_inexact(dtype) ? 2 + static_cast<int>(is_complex(dtype)) : static_cast<int>(is_integer(dtype));
}

/// `promote_types`, with the op's name in the error.
DType promote(std::string_view op, DType first, DType second);

/// Calls `visitor.template operator()<T>()` with the element type of `dtype`, which is not complex.
template <class Visitor>
decltype(auto) visit_real_dtype(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::boolean: return visitor.template operator()<bool>();
    case DType::uint8: return visitor.template operator()<std::uint8_t>();
    case DType::uint16: return visitor.template operator()<std::uint16_t>();
    case DType::uint32: return visitor.template operator()<std::uint32_t>();
    case DType::uint64: return visitor.template operator()<std::uint64_t>();
    case DType::int8: return visitor.template operator()<std::int8_t>();
    case DType::int16: return visitor.template operator()<std::int16_t>();
    case DType::int32: return visitor.template operator()<std::int32_t>();
    case DType::int64: return visitor.template operator()<std::int64_t>();
    case DType::float16: return visitor.template operator()<Float16>();
    case DType::bfloat16: return visitor.template operator()<BFloat16>();
    case DType::float32: return visitor.template operator()<float>();
    default: return visitor.template operator()<double>();
  }
}

/// The same for any dtype.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  if (dtype == DType::complex64) return visitor.template operator()<std::complex<float>>();
  if (dtype == DType::complex128) return visitor.template operator()<std::complex<double>>();
  return visit_real_dtype(dtype, visitor);
}

/// Calls the visitor with the unsigned type of `size` bytes, up to 8, for code that only moves elements.
template <class Visitor>
decltype(auto) visit_size(std::int64_t size, Visitor&& visitor) {
  switch (size) {
    case 1: return visitor.template operator()<std::uint8_t>();
    case 2: return visitor.template operator()<std::uint16_t>();
    case 4: return visitor.template operator()<std::uint32_t>();
    default: return visitor.template operator()<std::uint64_t>();
  }
}

/// The element type of each dtype, in order.
using ElementTypes =
    std::tuple<bool, std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, std::int8_t, std::int16_t, std::int32_t,
               std::int64_t, Float16, BFloat16, float, double, std::complex<float>, std::complex<double>>;
static_assert(std::tuple_size_v<ElementTypes> == dtype_count);

}  // namespace tenslet::detail
