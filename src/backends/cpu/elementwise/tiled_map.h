#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "layout/loop.h"
#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// Up to this many operands, a TiledMap needs no heap memory.
inline constexpr std::size_t usual_operands = 32;

struct MapOperand {
  const RawTensor* tensor = nullptr;
  /// The dtype of its rows.
  DType lane = DType::float32;
  /// Its place in the planner, below `max_operands`. Operands that take the same steps may share one.
  std::size_t slot = 0;
};

/// Presents operands of any layout as contiguous rows of their lanes, staging through tiles in the cache those that are
/// not such already. The first is the output, which has slot 0 and which the others broadcast to.
class TiledMap {
 public:
  /// Gets a row of each operand, and their length.
  using RowBody = FunctionRef<void(void* const*, std::int64_t)>;

  /// A row of fewer than `shortest_row` elements is merged with the next axis.
  TiledMap(std::span<const MapOperand> operands, std::int64_t shortest_row);

  std::int64_t tile_count() const { return point_count(tiling_.grid); }
  /// Of the widest operand.
  std::int64_t tile_bytes() const { return tile_bytes_; }

  /// Runs over a range of tiles, on the calling thread.
  void run(std::int64_t begin, std::int64_t end, const KernelContext& context, RowBody body) const;

 private:
  /// One thread's view of an operand.
  struct Cursor {
    std::byte* tile = nullptr;
    /// A staged operand's buffer, and which whole tile it holds: a broadcast operand's seldom changes.
    std::byte* buffer = nullptr;
    const std::byte* source = nullptr;
  };

  bool is_direct(const MapOperand& operand) const;
  void transfer(std::size_t index, const Cursor& cursor, const LoopAxes& tile) const;
  void run_tile(const Odometer& position, const LoopAxes& tile, std::span<Cursor> cursors, void** rows,
                RowBody body) const;

  std::span<const MapOperand> operands_;
  PerOperand offset_{};
  Tiling tiling_;
  std::int64_t tile_bytes_ = 0;
  /// How many of the tile's axes one row covers.
  std::size_t row_axes_ = 1;
};

}  // namespace tenslet::detail
