#include "tenslet/span.h"

#include "base/fail.h"
#include "core/write.h"

namespace tenslet {

void* detail::span_data(const Tensor& tensor, DType dtype, bool for_writing) {
  if (tensor.dtype() != dtype) fail<DTypeError>("as_span: expected a tensor of {}, got {}", dtype, tensor.dtype());
  if (!tensor.is_contiguous()) {
    fail<ShapeError>("as_span: expected a contiguous tensor, got shape {} with strides {}; call contiguous() first",
                     tensor.shape(), tensor.strides());
  }
  return typed_address("as_span", tensor, for_writing);
}

}  // namespace tenslet
