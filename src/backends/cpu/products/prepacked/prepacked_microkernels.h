#pragma once

#include <cstdint>

#include "base/fused_attributes.h"

namespace tenslet::detail {

/// A left operand as an indirection buffer. Each row is made of segments of equal length: for a convolution, the
/// channels of the pixel under each tap.
struct SegmentedRows {
  /// A row's segment starts `offset` beyond `starts[segment * stride + row]`.
  const float* const* starts;
  std::int64_t stride;
  std::int64_t offset;
  std::int64_t rows;
  std::int64_t segments;
  std::int64_t length;
  /// The rows are unlikely to be in the level-2 cache, so the microkernel prefetches them.
  bool is_cold = false;
};

/// Where the sums go, and what is added to them. Rows are contiguous, and the residual's lie as the result's do.
struct Destination {
  float* result;
  std::int64_t stride;
  std::int64_t columns;
  /// Any of these may be null.
  const float* bias = nullptr;
  const float* residual = nullptr;
  const Epilogue* epilogue = nullptr;
  /// The result and the residual are unlikely to be in the level-2 cache, so the microkernel prefetches them.
  bool is_cold = false;
};

/// The strips that the next product reads, which this one prefetches little by little.
struct NextStrips {
  const void* data = nullptr;
  /// In bytes: the distance between strips, and how much of each is wanted.
  std::int64_t stride = 0;
  std::int64_t bytes = 0;
};

/// Some rows times a panel, which is a few neighbouring strips of a packed weight. Each sum takes its terms in order,
/// so its bits do not depend on how rows and columns are cut.
struct PanelProduct {
  SegmentedRows left;
  const float* strips;
  std::int64_t strip_stride;
  Destination to;
  /// The sums start from what the result holds, and not from the bias.
  bool resumes;
  NextStrips next;
};

struct PanelKernel {
  /// The most strips in a panel.
  std::int64_t strips;
  void (*multiply)(const PanelProduct& product);
};

/// The microkernel for the SIMD target in use.
PanelKernel find_panel_kernel();

}  // namespace tenslet::detail
