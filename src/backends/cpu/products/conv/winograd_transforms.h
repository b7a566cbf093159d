#pragma once

#include <cstdint>

#include "backends/cpu/products/conv/conv_microkernels.h"

// The changes of basis of Winograd's F(4, 3), in float32. Four neighbouring results of a kernel of width 3, a tile,
// take six multiplications instead of twelve: one at each of six points.

namespace tenslet::detail {

inline constexpr std::int64_t tile_pixels = 4;
inline constexpr std::int64_t tile_points = 6;

/// A sequence of tiles, each of which is a few rows of contiguous elements.
struct Strip {
  Offset origin;
  Offset row_stride;
  Offset tile_stride;
  /// Row `r` of tile `t` is the pixel `first + 4 * t + r` of a line. Outside the line, zeros are read and nothing is
  /// written.
  std::int64_t first = 0;
  std::int64_t extent = INT64_MAX;
};

/// Transforms `tiles` tiles and adds `bias`, which may be null. Those that leave the points return whether all that
/// they wrote is finite.
using Transform = bool (*)(const Strip& to, const Strip& from, std::int64_t tiles, std::int64_t columns,
                           const float* bias);

struct WinogradTransforms {
  Transform patches_to_points;
  Transform taps_to_points;
  Transform points_to_results;
  /// The adjoints of the last two.
  Transform points_to_taps;
  Transform results_to_points;
};

/// The code for the target in use.
WinogradTransforms find_winograd_transforms();

}  // namespace tenslet::detail
