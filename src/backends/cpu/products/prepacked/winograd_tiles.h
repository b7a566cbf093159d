#pragma once

#include <cstdint>

#include "backends/cpu/products/prepacked/prepacked_microkernels.h"
#include "layout/packed_weight.h"

namespace tenslet::detail {

/// The pixels of a result that one tile covers. A tile along one axis is a single row.
struct ResultTile {
  /// Its stride is the distance between the pixels of a row.
  Destination to;
  std::int64_t row_stride;
  /// How much of the tile lies inside the image.
  std::int64_t height;
  std::int64_t width;
};

/// The Winograd transforms of one tile. In the Winograd domain each point has a row of channels, padded to whole
/// strips, and the rows lie `stride` apart.
struct TileTransforms {
  /// The filter transform. `taps` holds one row of a strip for each tap, one after another.
  void (*taps_to_points)(float* points, std::int64_t stride, const float* taps);
  /// The input transform. The pointers to the tile's pixels lie `pixel_stride` apart in an indirection buffer. It
  /// prefetches `lead_bytes` beyond each pixel, for a later tile.
  void (*to_points)(float* points, std::int64_t stride, const float* const* pixels, std::int64_t pixel_stride,
                    std::int64_t channels, std::int64_t lead_bytes);
  /// The output transform and the epilogue. Returns false if the tile holds a value that is not finite.
  bool (*to_pixels)(const ResultTile& tile, const float* points, std::int64_t stride);
};

/// The transforms for the SIMD target in use.
TileTransforms find_tile_transforms(const WinogradForm& form);

}  // namespace tenslet::detail
