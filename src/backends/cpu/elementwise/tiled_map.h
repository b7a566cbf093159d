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
  /// The dtype in which the row kernel sees it. It is converted if the tensor has another.
  DType lane = DType::float32;
  /// Its index among the loop planner's strides, below `max_operands`. Operands with equal strides may share one.
  std::size_t slot = 0;
};

/// Presents operands of any layout and dtype to a row kernel as contiguous rows of their `lane` dtype. An operand that
/// is not already so is staged: copied tile by tile through a buffer in the cache. The first operand is the output,
/// which has slot 0 and which the others broadcast to.
class TiledMap {
 public:
  /// Gets a row of each operand, and their length.
  using RowBody = FunctionRef<void(void* const*, std::int64_t)>;

  /// A row of fewer than `shortest_row` elements is merged with the next axis.
  TiledMap(std::span<const MapOperand> operands, std::int64_t shortest_row);

  std::int64_t tile_count() const { return point_count(tiling_.grid); }
  /// The size of one tile of the operand with the largest dtype.
  std::int64_t tile_bytes() const { return tile_bytes_; }

  /// Runs over a range of tiles, on the calling thread.
  void run(std::int64_t begin, std::int64_t end, const KernelContext& context, RowBody body) const;

 private:
  /// One thread's view of an operand.
  struct Cursor {
    std::byte* tile = nullptr;
    /// A staged operand's buffer, and the tile that is in it. A broadcast operand's tile is seldom copied again.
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
