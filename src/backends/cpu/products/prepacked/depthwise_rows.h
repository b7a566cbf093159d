#pragma once

#include <cstdint>

#include "base/fused_attributes.h"
#include "layout/windows.h"

// The microkernels of depthwise convolution, with vectors along contiguous channels. Strides count elements.

namespace tenslet::detail::depthwise {

/// The taps along the depth or the height that fall inside the input.
struct TapRun {
  std::int64_t count = 0;
  std::int64_t input_step = 0;
  std::int64_t weight_step = 0;
};

/// One row of the result.
struct Row {
  /// The first line of the input that it reads, and the weights of that line's first tap.
  const float* input = nullptr;
  const float* weight = nullptr;
  /// Either may be null.
  const float* bias = nullptr;
  const float* residual = nullptr;
  float* result = nullptr;
  TapRun layers = {};
  TapRun lines = {};
};

/// What all rows share.
struct RowShape {
  std::int64_t channels = 0;
  /// The window along the width.
  SlidingWindow across = {};
  /// From each pixel to the next.
  std::int64_t residual_step = 0;
  std::int64_t result_step = 0;
};

using RowLoop = void (*)(const Row& row, const RowShape& shape, const Epilogue& epilogue);

/// The microkernel for this shape and the SIMD target in use.
RowLoop row_loop(const RowShape& shape);

}  // namespace tenslet::detail::depthwise
