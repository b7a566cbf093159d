#include "tenslet/dtype.h"

#include <algorithm>
#include <cmath>
#include <ostream>

#include "base/dtype_dispatch.h"
#include "base/fail.h"

namespace tenslet {

std::string_view to_string(DType dtype) {
  static constexpr std::array<std::string_view, detail::dtype_count> names{
      "bool",  "uint8",   "uint16",   "uint32",  "uint64",  "int8",      "int16",     "int32",
      "int64", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"};
  return names.at(detail::index_of(dtype));
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

DType promote_types(DType first, DType second) { return detail::promote("promote_types", first, second); }

bool can_cast(DType from, DType to) {
  const bool same_kind = is_inexact(from) ? is_inexact(to) : detail::kind_of(from) == detail::kind_of(to);
  if (!same_kind || (from == DType::uint64 && to != from) || (is_signed_integer(from) && is_unsigned_integer(to)))
    return false;
  return promote_types(from, to) == to;
}

FloatInfo finfo(DType dtype) {
  if (!is_inexact(dtype)) detail::fail<DTypeError>("finfo: expected a floating or complex dtype, got {}", dtype);
  dtype = detail::real_dtype(dtype);
  const int bits = 8 * static_cast<int>(itemsize(dtype));
  const int exponent_bits = dtype == DType::float64 ? 11 : dtype == DType::float16 ? 5 : 8;
  const int greatest_exponent = (1 << (exponent_bits - 1)) - 1;
  const double eps = std::ldexp(1.0, exponent_bits + 1 - bits);
  const double max = std::ldexp(2 - eps, greatest_exponent);
  return {bits, eps, max, -max, std::ldexp(1.0, 1 - greatest_exponent), dtype};
}

IntegerInfo iinfo(DType dtype) {
  if (!is_integer(dtype)) detail::fail<DTypeError>("iinfo: expected an integer dtype, got {}", dtype);
  const int bits = 8 * static_cast<int>(itemsize(dtype));
  const std::uint64_t max = UINT64_MAX >> (64 - bits + static_cast<int>(is_signed_integer(dtype)));
  return {bits, max, is_signed_integer(dtype) ? -static_cast<std::int64_t>(max) - 1 : 0, dtype};
}

DType detail::promote(std::string_view op, DType first, DType second) {
  if (first == second) return first;
  if (is_complex(first) || is_complex(second)) return std::max(complex_dtype(first), complex_dtype(second));
  if (kind_of(first) != kind_of(second)) return kind_of(first) > kind_of(second) ? first : second;
  if (is_half_dtype(first) && is_half_dtype(second)) return DType::float32;
  if (is_signed_integer(first) == is_signed_integer(second)) return itemsize(first) > itemsize(second) ? first : second;

  const DType signed_dtype = is_signed_integer(first) ? first : second;
  const DType unsigned_dtype = is_signed_integer(first) ? second : first;
  if (itemsize(signed_dtype) > itemsize(unsigned_dtype)) return signed_dtype;
  switch (unsigned_dtype) {
    case DType::uint8: return DType::int16;
    case DType::uint16: return DType::int32;
    case DType::uint32: return DType::int64;
    default: fail<DTypeError>("{}: no dtype holds both {} and {}; cast one of them with astype", op, first, second);
  }
}

}  // namespace tenslet
