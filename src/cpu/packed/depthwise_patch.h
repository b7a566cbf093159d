#pragma once

#include <cstdint>

#include "base/fused_attributes.h"

// The vector loops of depthwise convolution. Channels are neighbours in memory, and strides count elements.

namespace tenslet::detail::depthwise {

/// The pixels of a row whose sums are held in registers, for one vector of channels.
inline constexpr std::int64_t patch_pixels = 8;

/// The taps along one axis that fall inside the input.
struct TapRun {
  std::int64_t count = 0;
  std::int64_t input_step = 0;
  std::int64_t weight_step = 0;
};

/// Up to `patch_pixels` neighbouring pixels of a row of the result, for some channels.
struct Patch {
  /// Column 0 of the first line of the input that they read, and the weights of that line's first tap.
  const float* input = nullptr;
  const float* weight = nullptr;
  /// Either may be null.
  const float* bias = nullptr;
  const float* residual = nullptr;
  float* result = nullptr;
  std::int64_t pixels = 0;
  std::int64_t channels = 0;
  /// The column that the first pixel's first tap reads, which may lie in the padding.
  std::int64_t first_column = 0;
  TapRun layers = {};
  TapRun lines = {};
};

/// What all patches share: the geometry along a row.
struct RowShape {
  std::int64_t input_width = 0;
  std::int64_t taps = 0;
  std::int64_t stride = 0;
  std::int64_t dilation = 0;
  /// From each pixel, or tap, to the next.
  std::int64_t input_step = 0;
  std::int64_t weight_step = 0;
  std::int64_t residual_step = 0;
  std::int64_t result_step = 0;
};

using PatchFunction = void (*)(const Patch& patch, const RowShape& shape, const Epilogue& epilogue);

/// The code for this shape and the target in use.
PatchFunction patch_function(const RowShape& shape);

}  // namespace tenslet::detail::depthwise
