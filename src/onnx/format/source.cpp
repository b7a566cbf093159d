#include "onnx/format/source.h"

#include <algorithm>
#include <array>

#include "base/fail.h"

namespace tenslet::detail::onnx {
namespace {

/// By `TensorProto.DataType`. The codes past these are floats of 8 bits or fewer, and integers of 4 or fewer.
constexpr std::array<std::optional<DType>, 17> dtypes_by_code{
    std::nullopt,  DType::float32, DType::uint8,     DType::int8,       DType::uint16,  DType::int16,
    DType::int32,  DType::int64,   std::nullopt,     DType::boolean,    DType::float16, DType::float64,
    DType::uint32, DType::uint64,  DType::complex64, DType::complex128, DType::bfloat16};

}  // namespace

std::optional<DType> dtype_of_code(std::int64_t code) {
  if (code < 0 || code >= std::ssize(dtypes_by_code)) return std::nullopt;
  return dtypes_by_code[static_cast<std::size_t>(code)];
}

std::int64_t code_of_dtype(DType dtype) {
  const auto* const found = std::ranges::find(dtypes_by_code, dtype);
  if (found == dtypes_by_code.end()) fail<DTypeError>("ONNX has no type for {}", dtype);
  return found - dtypes_by_code.begin();
}

}  // namespace tenslet::detail::onnx
