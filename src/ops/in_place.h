#pragma once

#include <cstdint>
#include <string_view>

#include "tenslet/shape.h"
#include "tenslet/tensor.h"

// What every kind of write shares. `op` is the name that an error opens with.

namespace tenslet::detail {

/// A value to be written to elements of `dtype`, as a tensor. Its leading axes of extent 1 are dropped, down to `rank`,
/// as NumPy does. Throws DTypeError if it cannot be converted.
Tensor written_value(std::string_view op, Operand value, DType dtype, std::int64_t rank = max_rank);

/// Has a stale view continue from its root as that is now, if this thread is recording.
void renew(const Tensor& view);

/// Whether a write that also reads its destination is to be recorded. Throws AutogradError if it needs to be and
/// cannot.
bool must_record_update(std::string_view op, const Tensor& destination, const Tensor& value);

}  // namespace tenslet::detail
