#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// The least interval that holds 0 and some values.
struct ValueRange {
  float low = 0;
  float high = 0;

  /// NaN changes nothing.
  void cover(float value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  /// Stores the outputs of "quantization_parameters".
  void store_parameters(const KernelCall& call) const {
    const float scale = high == low ? 1 : (high - low) / 255;
    const float zero_point = std::max(0.0F, std::min(-low / scale, 255.0F));
    *static_cast<float*>(call.output(0).data) = scale;
    *static_cast<std::uint8_t*>(call.output(1).data) = static_cast<std::uint8_t>(std::nearbyint(zero_point));
  }
};

}  // namespace tenslet::detail
