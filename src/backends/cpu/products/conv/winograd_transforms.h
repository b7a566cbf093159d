#pragma once

#include <cstdint>

#include "backends/cpu/products/conv/conv_microkernels.h"

// The input, filter and output transforms of Winograd's F(4, 3), in float32, with vectors along the channels. A tile is
// four neighbouring outputs of a filter of width 3. It takes six multiplications, one at each point, in place of 12.

namespace tenslet::detail {

inline constexpr std::int64_t tile_pixels = 4;
inline constexpr std::int64_t tile_points = 6;

/// A sequence of tiles in memory. A tile is a few rows (pixels, taps or points), each of contiguous channels.
struct Strip {
  Offset origin;
  Offset row_stride;
  Offset tile_stride;
  /// Row `r` of tile `t` is the pixel `first + 4 * t + r` of a line. Outside the line, zeros are read and nothing is
  /// written.
  std::int64_t first = 0;
  std::int64_t extent = INT64_MAX;
};

/// Transforms `tiles` tiles of `columns` channels. A transform out of the Winograd domain also adds `bias`, which may
/// be null, and returns whether all that it wrote is finite.
using Transform = bool (*)(const Strip& to, const Strip& from, std::int64_t tiles, std::int64_t columns,
                           const float* bias);

struct WinogradTransforms {
  Transform patches_to_points;
  Transform taps_to_points;
  Transform points_to_results;
  /// The adjoints of the last two, for the gradient of the weights.
  Transform points_to_taps;
  Transform results_to_points;
};

/// The transforms for the SIMD target in use.
WinogradTransforms find_winograd_transforms();

}  // namespace tenslet::detail
