#include "backends/gpu/ops/product_tile.h"

#include <algorithm>

#include "base/dtype_dispatch.h"
#include "base/integer_math.h"

namespace tenslet::detail::gpu {
namespace {

/// A shorter sum takes less time than the launch that adds up the parts.
constexpr std::int64_t least_split_depth = 128;

std::int64_t tile_count(const ProductTile& tile, const ProductSize& size) {
  return size.batch * divide_up(size.rows, tile.rows) * divide_up(size.columns, tile.columns);
}

}  // namespace

ProductTile ProductTile::choose(const GpuBackend& gpu, DType dtype, const ProductSize& size) {
  const std::int64_t bytes = itemsize(computed_dtype(dtype));
  // Wider values would overflow the shared memory, or the registers, with the other tiles.
  if (bytes > 4) return {.depth = bytes > 8 ? 8 : 16};
  if (size.rows <= 32 && size.columns > 64) return {.rows = 32, .columns = 128};
  if (size.columns <= 32 && size.rows > 64) return {.rows = 128, .columns = 32};

  // More sums in each thread need fewer reads of shared memory, if the tiles are full and still fill the device.
  const ProductTile small;
  const std::int64_t area = tile_count(small, size) * small.rows * small.columns;
  for (const ProductTile tile :
       {ProductTile{.rows = 128, .columns = 128, .thread_rows = 8, .thread_columns = 8},
        ProductTile{.columns = 128, .thread_columns = 8}, ProductTile{.rows = 128, .thread_rows = 8}}) {
    const std::int64_t tiles = tile_count(tile, size);
    if (tiles >= 2 * gpu.info().processors && 8 * tiles * tile.rows * tile.columns <= 9 * area) return tile;
  }
  return small;
}

void ProductTile::specialise(Launch& launch, DType dtype) const {
  launch.type("T", dtype).constant("TILE_ROWS", rows).constant("TILE_COLUMNS", columns).constant("TILE_DEPTH", depth);
  launch.constant("THREAD_ROWS", thread_rows).constant("THREAD_COLUMNS", thread_columns);
}

std::int64_t depth_per_group(const GpuBackend& gpu, const ProductTile& tile, const ProductSize& size) {
  const std::int64_t wanted = 2 * gpu.info().processors / std::max<std::int64_t>(tile_count(tile, size), 1);
  const std::int64_t parts = std::max<std::int64_t>(std::min(wanted, size.depth / least_split_depth), 1);
  return std::max<std::int64_t>(divide_up(size.depth, parts * tile.depth), 1) * tile.depth;
}

}  // namespace tenslet::detail::gpu
