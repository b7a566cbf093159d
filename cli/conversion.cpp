#include "conversion.h"

#include "base/fail.h"
#include "tenslet/binary.h"
#include "tenslet/reduction.h"
#include "tenslet/unary.h"

namespace tenslet::cli {
namespace {

/// A mask of the elements whose value was lost in converting `tensor` to `result`.
Tensor misfits(const Tensor& tensor, const Tensor& result) {
  if (is_complex(tensor.dtype()) && is_complex(result.dtype())) return isinf(result) & isfinite(tensor);
  if (is_complex(tensor.dtype())) return (imag(tensor) != 0) | misfits(real(tensor), result);
  if (is_complex(result.dtype())) return misfits(tensor, real(result));
  if (is_floating(tensor.dtype()) && is_floating(result.dtype())) return isinf(result) & isfinite(tensor);

  // Two tests: a round trip misses a value that wraps or saturates both ways, and float64 misses an int64's low bits.
  Tensor differs =
      (result.astype(tensor.dtype()) != tensor) | (result.astype(DType::float64) != tensor.astype(DType::float64));
  // Both tests miss 2^63 (or 2^64), to which the largest 64-bit integer rounds.
  const Tensor& floats = is_floating(tensor.dtype()) ? tensor : result;
  const DType integers = is_floating(tensor.dtype()) ? result.dtype() : tensor.dtype();
  if (!is_floating(floats.dtype()) || itemsize(integers) < 8) return differs;
  return differs | (floats.astype(DType::float64) >= (integers == DType::int64 ? 0x1p63 : 0x1p64));
}

}  // namespace

Tensor converted(std::string_view subject, const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result = (is_complex(tensor.dtype()) && !is_complex(dtype) ? real(tensor) : tensor).astype(dtype);
  if (can_cast(tensor.dtype(), dtype)) return result;
  const Tensor wrong = misfits(tensor, result);
  if (!any(wrong).item<bool>()) return result;
  const auto position = argmax(wrong.astype(DType::uint8).reshape({-1})).item<std::int64_t>();
  const bool overflows = is_floating(tensor.dtype()) && is_floating(dtype);
  detail::fail<DTypeError>("{} has the {} value {}, which {} {}", subject, tensor.dtype(),
                           tensor.reshape({-1}).select(0, position).item(),
                           overflows ? "is too large for" : "does not fit", dtype);
}

}  // namespace tenslet::cli
