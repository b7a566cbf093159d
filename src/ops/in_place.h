#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "layout/view_algebra.h"
#include "tenslet/op.h"
#include "tenslet/shape.h"
#include "tenslet/tensor.h"

// What every kind of write shares. `op` is the name that an error opens with.

namespace tenslet::detail {

/// A value to be written to elements of `dtype`, as a tensor. Its leading axes of extent 1 are dropped, down to `rank`,
/// as NumPy does. Throws DTypeError if it cannot be converted.
Tensor written_value(std::string_view op, Operand value, DType dtype, std::int64_t rank = max_rank);

/// Whether a write that also reads its destination is to be recorded. Throws AutogradError if it needs to be and
/// cannot.
bool must_record_update(std::string_view op, const Tensor& destination, const Tensor& value);

/// Where a tensor lies in its root.
ViewLayout region_in_root(const Tensor& tensor);

/// Continues the history of a root from a write, which `op` stands for. Its views become stale, and follow when they
/// are next used.
void record_write(const Tensor& root, const OpDef& op, const Attributes& attributes, std::span<const Tensor> inputs);

}  // namespace tenslet::detail
