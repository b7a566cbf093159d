#pragma once

#include <algorithm>
#include <cstdint>

#include "base/integer_math.h"
#include "tenslet/nn/spatial_attributes.h"

// Where pooling windows lie along an axis.

namespace tenslet::detail {

/// Some evenly spaced positions along an axis.
struct Positions {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// The elements of a window that lie inside the input. They are `axis.dilation` apart, and there may be none.
inline Positions window_at(const PoolAxis& axis, std::int64_t index) {
  if (axis.size == 0) {
    // The quotient is split off so that the products cannot overflow.
    const std::int64_t whole = axis.input / axis.output;
    const std::int64_t rest = axis.input % axis.output;
    const std::int64_t first = index * whole + index * rest / axis.output;
    return {first, (index + 1) * whole + divide_up((index + 1) * rest, axis.output) - first};
  }
  const auto steps_over = [&](std::int64_t distance) {
    if (distance <= 0) return std::int64_t{0};
    return axis.dilation == 1 ? distance : divide_up(distance, axis.dilation);
  };
  const std::int64_t start = index * axis.stride - axis.padding_before;
  const std::int64_t skipped = steps_over(-start);
  const std::int64_t end = std::min(axis.size, steps_over(axis.input - start));
  return {start + skipped * axis.dilation, std::max<std::int64_t>(end - skipped, 0)};
}

/// A bound on the count of every window.
inline std::int64_t widest_window(const PoolAxis& axis) {
  if (axis.size != 0) return std::min(axis.size, divide_up(axis.input, axis.dilation));
  return std::min(axis.input, axis.input / axis.output + (axis.input % axis.output == 0 ? 0 : 2));
}

}  // namespace tenslet::detail
