#pragma once

#include <algorithm>
#include <cstdint>

#include "tenslet/op_attributes.h"

namespace tenslet::detail {

/// The position in `[0, extent)` that padding repeats at `position`, which may lie anywhere outside that range. The
/// mode is not constant, and the extent is positive.
inline std::int64_t padding_source(std::int64_t position, std::int64_t extent, PadMode mode) {
  if (mode == PadMode::edge || extent == 1) return std::clamp<std::int64_t>(position, 0, extent - 1);
  const std::int64_t period = mode == PadMode::wrap ? extent : 2 * (extent - 1);
  const std::int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

}  // namespace tenslet::detail
