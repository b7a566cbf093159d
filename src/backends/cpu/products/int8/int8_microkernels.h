#pragma once

#include <cstddef>
#include <cstdint>

#include "base/fused_attributes.h"
#include "layout/packed_integers.h"

namespace tenslet::detail {

/// Rows of unsigned bytes, each a whole number of rounds long, with zeros after its end.
struct ByteRows {
  const std::uint8_t* data;
  std::int64_t stride;
  std::int64_t count;
  std::int32_t zero_point;
  /// The sum of each row's bytes, which corrects for the weights' zero points. It may be null if those are all 0.
  const std::int32_t* sums;
};

/// Some rows times one panel of a packed weight.
struct IntegerPanelProduct {
  ByteRows left;
  const std::byte* panel;
  IntegerPanelLayout layout;
  /// The panel to prefetch.
  const std::byte* next;
  std::int64_t columns;
  /// Rows of int32 or, with an epilogue, of floats. The residual's rows lie as the result's do.
  void* result;
  std::int64_t stride;
  const Epilogue* epilogue;
  /// Each has a value for every column of a whole panel.
  const float* scales;
  const float* bias;
  /// It may be null.
  const float* residual;
};

using IntegerPanelKernel = void (*)(const IntegerPanelProduct& product);

/// The microkernel for the SIMD target in use.
IntegerPanelKernel find_integer_panel_kernel();

}  // namespace tenslet::detail
