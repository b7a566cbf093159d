#pragma once

#include <cstdint>
#include <string_view>

#include "tenslet/kernel_call.h"
#include "tenslet/shape.h"

namespace tenslet::detail {

/// The least and the greatest offset of any element from the origin.
struct OffsetRange {
  std::int64_t low = 0;
  std::int64_t high = 0;
};

/// Throws ShapeError unless there is a stride for each axis and the offsets do not overflow.
OffsetRange checked_span(std::string_view op, const Shape& shape, const Strides& strides);

/// A quick test that the elements are distinct. It can miss layouts whose axes interleave.
bool is_clearly_distinct(const Shape& shape, const Strides& strides);

/// Whether two indices lead to the same element. The answer is exact.
bool overlaps_itself(const Shape& shape, const Strides& strides);

/// Whether the address ranges of two tensors meet. They may still have no element in common.
bool may_overlap(const RawTensor& first, const RawTensor& second);

/// Whether two tensors have each element at the same address.
bool same_elements(const RawTensor& first, const RawTensor& second);

}  // namespace tenslet::detail
