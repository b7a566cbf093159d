#include "tenslet/dtype.h"

#include <ostream>

#include "base/dtype_dispatch.h"
#include "base/fail.h"

namespace tenslet {

std::string_view to_string(DType dtype) {
  static constexpr std::array<std::string_view, detail::dtype_count> names{
      "bool",  "uint8", "uint16",  "uint32",   "uint64",  "int8",   "int16",
      "int32", "int64", "float16", "bfloat16", "float32", "float64"};
  return names.at(detail::index_of(dtype));
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

DType promote_types(DType first, DType second) { return detail::promote("promote_types", first, second); }

DType detail::promote(std::string_view op, DType first, DType second) {
  if (first == second) return first;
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
