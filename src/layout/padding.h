#pragma once

#include <algorithm>
#include <cstdint>

#include "tenslet/op_attributes.h"

namespace tenslet::detail {

/// Maps an out-of-range `position` to the one in `[0, extent)` that edge, wrap or reflect padding copies there. The
/// mode must not be constant, and the extent must be positive.
inline std::int64_t padding_source(std::int64_t position, std::int64_t extent, PadMode mode) {
  if (mode == PadMode::edge || extent == 1) return std::clamp<std::int64_t>(position, 0, extent - 1);
  const std::int64_t period = mode == PadMode::wrap ? extent : 2 * (extent - 1);
  const std::int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

}  // namespace tenslet::detail
