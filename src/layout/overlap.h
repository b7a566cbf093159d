#pragma once

// Aliasing tests: whether a strided layout overlaps itself, or another tensor's memory.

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

/// A quick, conservative test that no two elements share an address. It may say false for interleaved axes.
bool is_clearly_distinct(const Shape& shape, const Strides& strides);

/// Whether two indices lead to the same element. The answer is exact.
bool overlaps_itself(const Shape& shape, const Strides& strides);

/// Whether the address ranges of two tensors intersect. If so, they may still have no element in common.
bool may_overlap(const RawTensor& first, const RawTensor& second);

/// Whether two tensors have each element at the same address.
bool same_elements(const RawTensor& first, const RawTensor& second);

}  // namespace tenslet::detail
