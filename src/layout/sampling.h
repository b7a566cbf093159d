#pragma once

#include <algorithm>
#include <cstdint>

#include "tenslet/nn/spatial_attributes.h"

// The rules of resampling on which every backend's kernels must agree.

namespace tenslet::detail {

/// A grid's coordinate beyond this, infinity included, counts as this, which keeps every position finite.
inline constexpr double farthest_coordinate = 0x1p30;

/// A position on the edge between two elements falls to one side by rounding. It is found in float32, as PyTorch and
/// ONNX Runtime find it, so that their models pick the same element here. That holds up to the extent at which float32
/// finds a position to within a quarter of an element.
inline bool finds_nearest_in_float32(const ResampleAxis& axis) {
  return std::max(axis.windows.input, axis.windows.output) <= std::int64_t{1} << 21U;
}

/// Such an axis is copied, since a weight of 0 would spread an infinity as NaN.
inline bool is_left_alone(const ResampleAxis& axis) { return axis.step == 1 && axis.shift + axis.origin == 0; }

}  // namespace tenslet::detail
