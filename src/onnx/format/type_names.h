#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace tenslet::detail::onnx {

/// Such as "the type string", for a `TensorProto.DataType` that has no dtype.
inline std::string describe_missing_type(std::int64_t code) {
  constexpr std::int64_t string_code = 8;
  constexpr std::int64_t first_narrow_code = 17;
  constexpr std::array<std::string_view, 10> narrow{
      "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",
      "int4",         "float4e2m1",     "float8e8m0", "uint2",          "int2"};
  if (code == string_code) return "the type string";
  if (code < first_narrow_code || code >= first_narrow_code + std::ssize(narrow))
    return "the type numbered " + std::to_string(code);
  return "the type " + std::string(narrow[static_cast<std::size_t>(code - first_narrow_code)]);
}

}  // namespace tenslet::detail::onnx
