#pragma once

#include <cstdint>

namespace tenslet::detail {

/// The quotient rounded up, for a dividend that is not negative and a positive divisor.
constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) {
  // A fast path for small tensors, since a 64-bit division is slow.
  if (value <= divisor) return static_cast<std::int64_t>(value != 0);
  return value / divisor + static_cast<std::int64_t>(value % divisor != 0);
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

/// Splits `extent` into the fewest equal parts of at most `limit`, and returns their size, rounded up to `multiple`. An
/// extent that fits in one part is returned as it is.
constexpr std::int64_t balanced_part(std::int64_t extent, std::int64_t limit, std::int64_t multiple = 1) {
  return extent <= limit ? extent : round_up(divide_up(extent, divide_up(extent, limit)), multiple);
}

}  // namespace tenslet::detail
